"""One recommender's MLflow experiment and registered model."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy.exc import SQLAlchemyError

from recsys.config.job import MLFLOW_ARTIFACTS, MLFLOW_DATABASE, Config
from recsys.errors import ConfigError, CrossloopError, without_passwords
from recsys.publish.registry.packaging import save_pyfunc
from recsys.storage import Place, file_sizes, share_file, url_of

CHAMPION = "champion"
MAX_PARAMETER_LENGTH = 6000
WORKSPACE_TAG = "workspace"
SERVING_STAGES = ("Staging", "Production")


def tracking_uri(config: Config) -> str:
    return config.mlflow.tracking_uri or config.default_tracking_uri


class Tracker:
    """Its runs are tagged with `workspace_id`. `confirm` is called before each change."""

    def __init__(
        self, config: Config, workspace_id: str = "", confirm: Callable[[], None] = lambda: None
    ) -> None:
        self.name, self._uri = config.name, tracking_uri(config)
        self._tags = {WORKSPACE_TAG: workspace_id} if workspace_id else {}
        self._confirm, self._own_store = confirm, not config.mlflow.tracking_uri
        with self._explained():
            self._client = MlflowClient(self._uri, self._uri)
            # A server stores artifacts itself; a bare database would use the current folder.
            own = quote(url_of(config.workspace / MLFLOW_ARTIFACTS), safe=":/")
            location = None if self._uri.startswith(("http", "databricks")) else own
            experiment = self._client.get_experiment_by_name(self.name)
            if experiment is None:
                self._experiment = self._client.create_experiment(self.name, location)
                return
        self._experiment = experiment.experiment_id
        if self._own_store and experiment.artifact_location != own:
            # Going on would write to, and prune, the files of the workspace at the old place.
            raise ConfigError(
                f"workspace: {config.workspace} was moved or copied, and its MLflow store still "
                f"points to {experiment.artifact_location}. Move it back, or delete "
                f"{MLFLOW_DATABASE} and {MLFLOW_ARTIFACTS} in it; the live run is then "
                "registered again."
            )

    @contextmanager
    def run(self, name: str, kind: str, parent: str | None = None) -> Iterator[str]:
        """Yields the MLflow run's id, and marks the run failed if the block raises."""
        tags = self._tags | {"kind": kind} | ({"mlflow.parentRunId": parent} if parent else {})
        self._confirm()
        with self._explained():
            run_id = self._client.create_run(self._experiment, tags=tags, run_name=name).info.run_id
            status = "FAILED"
            try:
                yield run_id
                status = "FINISHED"
            finally:
                self._client.set_terminated(run_id, status)

    def log(
        self,
        run_id: str,
        parameters: Mapping[str, Any],
        metrics: Mapping[str, float | list[float]],
    ) -> None:
        """Nested parameters get dotted names. A list of metric values is a curve."""
        now = int(time.time() * 1000)
        points = [
            Metric(_key(name), value, now, step)
            for name, values in metrics.items()
            for step, value in enumerate(values if isinstance(values, list) else [values])
        ]
        flat = [
            Param(_key(name), without_passwords(str(value))[:MAX_PARAMETER_LENGTH])
            for name, value in _flatten(parameters)
        ]
        self._confirm()
        self._client.log_batch(run_id, points, flat)

    def attach(self, run_id: str, file: Place, text: str | None = None) -> None:
        """`text` stands in for the file's own."""
        self._confirm()
        self._client.log_text(run_id, text or file.read_text("utf-8"), file.name)

    def register(self, run_id: str, model: Place) -> str:
        """Returns the new version."""
        # Beside the model, where it is pruned if the run is killed; /tmp is often small, too.
        beside = model.parent if isinstance(model, Path) else None
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as scratch:
            save_pyfunc(model, Path(scratch) / "pyfunc")
            self._confirm()
            self._client.log_artifacts(run_id, str(Path(scratch) / "pyfunc"), "model")
        self._confirm()
        if not self._registered():
            self._client.create_registered_model(self.name)
        source = _model_source(self._client.get_run(run_id))
        if self._own_store and isinstance(model, Path):
            _link_shared(model, Path(local_file_uri_to_path(source), "data", model.name))
        return str(self._client.create_model_version(self.name, source, run_id).version)

    def champion(self) -> str | None:
        with self._explained():
            if not self._registered():
                return None
            version = self._client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if version is None else str(version)

    def versions_of(self, run_id: str) -> list[str]:
        with self._explained():
            found = self._versions(f"run_id = '{run_id}'")
        return [str(each.version) for each in found if each.name == self.name]

    def set_champion(self, version: str) -> None:
        self._confirm()
        with self._explained():
            self._client.set_registered_model_alias(self.name, CHAMPION, version)

    def own_runs(self, workspace_id: str) -> set[str]:
        """The names of the nightly runs that this workspace is known to have made."""
        tags = (workspace_id, None) if self._own_store else (workspace_id,)
        with self._explained():
            runs = self._runs("tags.kind = 'nightly'")
        return {run.info.run_name for run in runs if run.data.tags.get(WORKSPACE_TAG) in tags}

    def remembers(self, name: str, workspace_id: str, untagged: bool = False) -> bool:
        """Whether this workspace made a run of that name, and has pruned it since.

        On a shared server, an untagged run that still has its model may be another workspace's.
        `untagged` asks for a run of 0.1.0, which tagged none.
        """
        with self._explained():
            return any(
                self._own_store
                or WORKSPACE_TAG in run.data.tags
                or not self.versions_of(run.info.run_id)
                for run in self._runs_named(name, workspace_id)
                if not (untagged and WORKSPACE_TAG in run.data.tags)
            )

    def forget(self, name: str, workspace_id: str = "") -> bool:
        """Delete the files and model versions of the runs of that name. False if any is in use.

        A nightly run that was killed while it registered has several.
        """
        with self._explained():
            gone = [self._forget(run) for run in self._runs_named(name, workspace_id)]
        return all(gone)

    def _forget(self, run: Run) -> bool:
        versions = self._versions_using(run)
        # The job registers a run once. Any other version is somebody's copy.
        if len(versions) > 1 or not all(self._is_idle(version, run) for version in versions):
            return False
        self._confirm()
        for version in versions:
            self._client.delete_model_version(self.name, version.version)
        get_artifact_repository(run.info.artifact_uri, self._uri).delete_artifacts()
        return True

    def _is_idle(self, version: ModelVersion, run: Run) -> bool:
        """The job's own version of the run, without an alias or a stage."""
        return (
            (version.name, version.source) == (self.name, _model_source(run))
            and version.current_stage not in SERVING_STAGES
            and not self._client.get_model_version(self.name, version.version).aliases
        )

    def _versions_using(self, run: Run) -> list[ModelVersion]:
        """Under any model's name. One made by hand may give only a path or another version."""
        run_id, files_of = run.info.run_id, self._client.get_model_version_download_uri
        found = [
            *self._versions(f"run_id = '{run_id}'"),
            *self._versions(f"source_path LIKE '%{run_id}%'"),
            *(
                copy
                for copy in self._versions("source_path LIKE 'models:/%'")
                if not copy.run_id and run_id in files_of(copy.name, copy.version)
            ),
        ]
        return list({(each.name, each.version): each for each in found}.values())

    def _runs_named(self, name: str, workspace_id: str) -> list[Run]:
        """Without another workspace's: a copy of this one has runs of the same names."""
        return [
            run
            for run in self._runs(f"run_name = '{name}'")
            if not workspace_id or run.data.tags.get(WORKSPACE_TAG) in (workspace_id, None)
        ]

    def _runs(self, condition: str) -> list[Run]:
        """Also those deleted in MLflow's UI, which keeps their files."""
        return _all(partial(self._client.search_runs, [self._experiment], condition, ViewType.ALL))

    def _versions(self, condition: str) -> list[ModelVersion]:
        return _all(partial(self._client.search_model_versions, condition))

    def _registered(self) -> bool:
        return bool(self._client.search_registered_models(f"name = '{self.name}'"))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise CrossloopError(f"MLflow at {self._uri} failed: {cause}") from None


def _model_source(run: Run) -> str:
    return f"{run.info.artifact_uri}/model"


def _link_shared(model: Path, copy: Path) -> None:
    """The files that a refresh shares with its night need take no more room here either."""
    for name in file_sizes(model):
        if (model / name).stat().st_nlink > 1:
            (copy / name).unlink()
            share_file(model / name, copy / name)


def _all(search: Callable[..., Any]) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)
