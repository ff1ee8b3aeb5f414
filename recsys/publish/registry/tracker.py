"""One recommender's MLflow experiment and registered model."""

import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow.entities import Experiment, Metric, Param, Run, ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from recsys.config.job import MLFLOW_ARTIFACTS, MLFLOW_DATABASE, Config
from recsys.errors import ConfigError, without_passwords
from recsys.publish.registry.client import TrackerError, all_pages, call, connect, unless
from recsys.publish.registry.destination import destination
from recsys.publish.registry.versions import OWNER_TAG, Registry, UnityCatalog, model_source
from recsys.storage import Place, file_sizes, share_file, url_of

MAX_PARAMETER_BYTES = 6000
MAX_KEY_LENGTH = 240  # of MLflow's 250, which leaves room for a number
WORKSPACE_TAG = "workspace"


class Tracker:
    """Its runs and its model are tagged with `workspace_id`.

    `confirm` is called before each change. `has_run` says whether the workspace holds the run with
    that id.
    """

    def __init__(
        self,
        config: Config,
        workspace_id: str = "",
        confirm: Callable[[], None] = lambda: None,
        has_run: Callable[[str], bool] = lambda run_id: False,
    ) -> None:
        self._to = to = destination(config)
        self._id, self._confirm, self._has_run = workspace_id, confirm, has_run
        self._own_store = not config.mlflow.tracking_uri
        self._client = connect(to.tracking_uri, to.tracking_uri, to.tracking_uri)
        kind = UnityCatalog if to.in_unity_catalog else Registry
        client = connect(to.tracking_uri, to.registry_uri, to.registry_uri)
        self._registry = kind(client, to.model, config.name, confirm)
        self._registries = [self._registry]
        if to.registry_uri != to.tracking_uri and not to.tracking_uri.startswith("databricks"):
            # Versions from before the registry was set apart use the same files.
            self._registries.append(Registry(self._client, to.model, config.name, confirm))
        own = quote(url_of(config.workspace / MLFLOW_ARTIFACTS), safe=":/")
        self._experiment = self._open_experiment(own)
        if self._own_store and self._experiment.artifact_location != own:
            # Going on would write to, and prune, the files of the workspace at the old place.
            raise ConfigError(
                f"workspace: {config.workspace} was moved or copied, and its MLflow store still "
                f"points to {self._experiment.artifact_location}. Move it back, or delete "
                f"{MLFLOW_DATABASE} and {MLFLOW_ARTIFACTS} in it; the live run is then "
                "registered again."
            )

    def check(self) -> None:
        """Refuses what would otherwise fail only after the night's work."""
        if self._experiment.lifecycle_stage == "deleted":
            raise ConfigError(
                f"mlflow.experiment: '{self._to.experiment}' was deleted in MLflow. Restore it "
                f"with `mlflow experiments restore -x {self._experiment.experiment_id}`, or name "
                "another."
            )
        self._require_files_in_reach()
        self._require_own_model()

    @contextmanager
    def run(self, name: str, kind: str, parent: str | None = None) -> Iterator[str]:
        """Yields the MLflow run's id, and marks the run failed if the block raises."""
        tags = {WORKSPACE_TAG: self._id, "kind": kind, "mlflow.parentRunId": parent}
        self._confirm()
        run_id = self._client.create_run(
            self._experiment.experiment_id,
            tags={key: value for key, value in tags.items() if value},
            run_name=name,
        ).info.run_id
        try:
            yield run_id
        except BaseException:
            with suppress(TrackerError):
                self._client.set_terminated(run_id, "FAILED")
            raise
        self._client.set_terminated(run_id, "FINISHED")

    def log(
        self,
        run_id: str,
        parameters: Mapping[str, Any],
        metrics: Mapping[str, float | list[float]],
    ) -> None:
        """Nested parameters get dotted names. A list of metric values is a curve."""
        now = int(time.time() * 1000)
        points = [
            Metric(key, value, now, step)
            for key, values in _with_keys(metrics.items())
            for step, value in enumerate(values if isinstance(values, list) else [values])
        ]
        flat = [Param(key, _text(value)) for key, value in _with_keys(_flatten(parameters))]
        self._confirm()
        self._client.log_batch(run_id, points, flat)

    def attach(self, run_id: str, file: Place, text: str | None = None) -> None:
        """`text` stands in for the file's own."""
        self._confirm()
        self._client.log_text(run_id, text or file.read_text("utf-8"), file.name)

    def register(self, run_id: str, model: Place) -> str:
        """Returns the new version."""
        from recsys.publish.registry.packaging import save_pyfunc  # slow, and `status` needs none

        self._claim_model()
        # Beside the model, where it is pruned if the run is killed; /tmp is often small, too.
        beside = model.parent if isinstance(model, Path) else None
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as scratch:
            save_pyfunc(model, packaged := Path(scratch) / "pyfunc")
            if self._to.in_unity_catalog:
                # It takes a copy. One among the run's files could not be deleted on Databricks.
                return self._registry.add(str(packaged), run_id, self._id)
            self._confirm()
            self._client.log_artifacts(run_id, str(packaged), "model")
        source = model_source(self._client.get_run(run_id))
        if self._own_store and isinstance(model, Path):
            _link_shared(model, Path(local_file_uri_to_path(source), "data", model.name))
        return self._registry.add(source, run_id, self._id)

    def champion(self) -> str | None:
        return self._registry.champion()

    def versions_of(self, run_id: str) -> list[str]:
        return [str(each.version) for each in self._registry.versions_of(run_id)]

    def set_champion(self, version: str) -> None:
        self._claim_model()
        self._registry.set_champion(version)

    def own_runs(self, workspace_id: str) -> set[str]:
        """The names of the nightly runs that this workspace is known to have made."""
        tags = (workspace_id, None) if self._own_store else (workspace_id,)
        runs = self._runs("tags.kind = 'nightly'")
        return {run.info.run_name for run in runs if run.data.tags.get(WORKSPACE_TAG) in tags}

    def remembers(self, name: str, workspace_id: str, untagged: bool = False) -> bool:
        """Whether this workspace made a run of that name, and has pruned it since.

        On a shared server, an untagged run that still has its model may be another workspace's.
        `untagged` asks for a run of 0.1.0, which tagged none.
        """
        return any(
            self._own_store
            or WORKSPACE_TAG in run.data.tags
            or not any(each.versions_of(run.info.run_id) for each in self._registries)
            for run in self._runs_named(name, workspace_id)
            if not (untagged and WORKSPACE_TAG in run.data.tags)
        )

    def forget(self, name: str, workspace_id: str = "") -> bool:
        """Delete the files and model versions of the runs of that name. False if any is in use.

        A nightly run that was killed while it registered has several.
        """
        gone = [self._forget(run) for run in self._runs_named(name, workspace_id)]
        return all(gone)

    def _forget(self, run: Run) -> bool:
        idle = {registry: registry.idle_versions(run) for registry in self._registries}
        if None in idle.values():
            return False
        for registry, versions in idle.items():
            for version in versions or ():
                registry.delete(version)
        if not (uri := self._to.tracking_uri).startswith("databricks"):  # it has only the report
            self._confirm()
            call(
                uri, lambda: get_artifact_repository(run.info.artifact_uri, uri).delete_artifacts()
            )
        return True

    def _open_experiment(self, own_location: str) -> Experiment:
        name = self._to.experiment
        if found := self._client.get_experiment_by_name(name):
            return found
        # A server stores artifacts itself; a bare database would use the current folder.
        location = (
            None if self._to.tracking_uri.startswith(("http", "databricks")) else own_location
        )
        unless("RESOURCE_ALREADY_EXISTS", partial(self._client.create_experiment, name, location))
        if found := self._client.get_experiment_by_name(name):
            return found
        raise TrackerError(f"MLflow at {self._to.tracking_uri} hides the experiment '{name}'.")

    def _require_files_in_reach(self) -> None:
        """A server registers local files, and those that a server hands out, only for its runs."""
        uri, location = self._to.registry_uri, self._experiment.artifact_location
        if uri == self._to.tracking_uri or not uri.startswith("http"):
            return
        if is_local_uri(location) or "mlflow-artifacts" in location.split("/")[0]:
            there = connect(uri, uri, uri).get_experiment_by_name(self._to.experiment)
            if not there or there.creation_time != self._experiment.creation_time:
                raise ConfigError(
                    f"mlflow.registry_uri: the server {uri} takes no model from {location} of "
                    "another tracker. Track on that server too, or keep the experiment's "
                    "artifacts in a store that both can reach, such as S3."
                )

    def _claim_model(self) -> None:
        self._require_own_model()
        self._registry.mark(self._id)

    def _require_own_model(self) -> None:
        """One without a tag is anybody's until it has a champion, as under 0.1.0."""
        to = self._to
        is_private = self._own_store and to.registry_uri == to.tracking_uri
        if not (model := self._registry.model()) or is_private or not self._id:
            return
        owner = model.tags.get(OWNER_TAG)
        if owner == self._id or (owner is None and self._made_champion()):
            return
        raise ConfigError(
            f"mlflow.model: '{to.model}' at {to.registry_uri} belongs to another workspace, whose "
            "champion this one would replace. Set mlflow.model to another name. To take it over, "
            f"set its tag {OWNER_TAG} to {self._id} in MLflow."
        )

    def _made_champion(self) -> bool:
        """Or there is none."""
        if not (version := self.champion()):
            return True
        run_id = self._registry.client.get_model_version(self._to.model, version).run_id
        run = run_id and unless("RESOURCE_DOES_NOT_EXIST", partial(self._client.get_run, run_id))
        if not run:
            return False
        tag = run.data.tags.get(WORKSPACE_TAG)
        return tag == self._id if tag else self._has_run(run.info.run_name)

    def _runs_named(self, name: str, workspace_id: str) -> list[Run]:
        """Without another workspace's: a copy of this one has runs of the same names."""
        return [
            run
            for run in self._runs(f"tags.`mlflow.runName` = '{name}'")
            if not workspace_id or run.data.tags.get(WORKSPACE_TAG) in (workspace_id, None)
        ]

    def _runs(self, condition: str) -> list[Run]:
        """Also those deleted in MLflow's UI, which keeps their files."""
        experiments = [self._experiment.experiment_id]
        return all_pages(partial(self._client.search_runs, experiments, condition, ViewType.ALL))


def _link_shared(model: Path, copy: Path) -> None:
    """The files that a refresh shares with its night need take no more room here either."""
    for name in file_sizes(model):
        if (model / name).stat().st_nlink > 1:
            (copy / name).unlink()
            share_file(model / name, copy / name)


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _with_keys(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Keys that MLflow takes, no two alike even to a database that ignores case."""
    taken: set[str] = set()
    for name, value in named:
        spelt = re.sub(r"[^\w\x00-\x7f]", lambda odd: f"U{ord(odd[0]):04X}", name)
        key = plain = re.sub(r"[^\w.\- ]|^\.", "_", spelt)[:MAX_KEY_LENGTH].rstrip() or "_"
        number = 1
        while key.casefold() in taken:
            key = f"{plain}_{(number := number + 1)}"
        taken.add(key.casefold())
        yield key, value


def _text(value: Any) -> str:
    text = without_passwords(str(value)).replace("\0", " ")  # PostgreSQL cannot hold NUL
    return text.encode(errors="replace")[:MAX_PARAMETER_BYTES].decode(errors="ignore")
