"""One recommender's registered model: its owner, its versions and the alias `champion`."""

from collections.abc import Callable
from functools import partial

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from recsys.publish.registry.client import all_pages, unless

CHAMPION = "champion"
OWNER_TAG = "crossloop_workspace"
SERVING_STAGES = ("Staging", "Production")


def model_source(run: Run) -> str:
    return f"{run.info.artifact_uri}/model"


class Registry:
    """Its versions point at the files of tracked runs. `confirm` is called before each change.

    The job's versions may also be under `former_name`, from before the model was named apart.
    """

    def __init__(
        self, client: MlflowClient, name: str, former_name: str, confirm: Callable[[], None]
    ) -> None:
        self.client, self.name, self._confirm = client, name, confirm
        self._own_names = {name, former_name}

    def model(self) -> RegisteredModel | None:
        return unless(
            "RESOURCE_DOES_NOT_EXIST", partial(self.client.get_registered_model, self.name)
        )

    def champion(self) -> str | None:
        version = (model := self.model()) and model.aliases.get(CHAMPION)
        return str(version) if version else None

    def mark(self, owner: str) -> None:
        """Make the registered model if there is none, and tag it as that workspace's."""
        tags, model = {OWNER_TAG: owner} if owner else {}, self.model()
        self._confirm()
        if model is None:
            # A request is repeated if its answer was lost.
            create = partial(self.client.create_registered_model, self.name, tags)
            unless("RESOURCE_ALREADY_EXISTS", create)
        elif owner and model.tags.get(OWNER_TAG) != owner:
            self.client.set_registered_model_tag(self.name, OWNER_TAG, owner)

    def add(self, source: str, run_id: str, owner: str) -> str:
        self._confirm()
        tags = {OWNER_TAG: owner} if owner else {}
        return str(self.client.create_model_version(self.name, source, run_id, tags).version)

    def set_champion(self, version: str) -> None:
        self._confirm()
        self.client.set_registered_model_alias(self.name, CHAMPION, version)

    def versions_of(self, run_id: str) -> list[ModelVersion]:
        return [each for each in self._search(f"run_id = '{run_id}'") if each.name == self.name]

    def idle_versions(self, run: Run) -> list[ModelVersion] | None:
        """The job's own versions of the run. None if one is in use, or somebody has a copy."""
        # A search may leave out tags and aliases.
        found = [self.client.get_model_version(*key) for key in self._versions_using(run)]
        # Of untagged ones, the job made only one. Tagged ones may come from a repeated request.
        if len(found) > 1 and not all(OWNER_TAG in each.tags for each in found):
            return None
        is_idle = (
            self._is_own(each, run) and not (each.aliases or each.current_stage in SERVING_STAGES)
            for each in found
        )
        return found if all(is_idle) else None

    def delete(self, version: ModelVersion) -> None:
        self._confirm()
        delete = partial(self.client.delete_model_version, version.name, version.version)
        unless("RESOURCE_DOES_NOT_EXIST", delete)

    def _is_own(self, version: ModelVersion, run: Run) -> bool:
        return version.name in self._own_names and version.source == model_source(run)

    def _versions_using(self, run: Run) -> set[tuple[str, str]]:
        """Under any model's name. One made by hand may give only a path or another version."""
        run_id, files_of = run.info.run_id, self.client.get_model_version_download_uri
        found = [
            *self._search(f"run_id = '{run_id}'"),
            *self._search(f"source_path LIKE '%{run_id}%'"),
            *(
                copy
                for copy in self._search("source_path LIKE 'models:/%'")
                if not copy.run_id and run_id in files_of(copy.name, copy.version)
            ),
        ]
        return {(each.name, each.version) for each in found}

    def _search(self, condition: str) -> list[ModelVersion]:
        return all_pages(partial(self.client.search_model_versions, condition))


class UnityCatalog(Registry):
    """It searches only by a model's name. Each version has its own files, so a copy needs none."""

    def versions_of(self, run_id: str) -> list[ModelVersion]:
        found = self._search(f"name='{self.name}'") if self.model() else []
        return [each for each in found if each.run_id == run_id]

    def _is_own(self, version: ModelVersion, run: Run) -> bool:
        return not str(version.source).startswith("models:/")

    def _versions_using(self, run: Run) -> set[tuple[str, str]]:
        return {(self.name, each.version) for each in self.versions_of(run.info.run_id)}
