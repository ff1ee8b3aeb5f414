"""One recommender's MLflow experiment and registered model."""

import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy.exc import SQLAlchemyError

from recsys.config.job import Config
from recsys.errors import ConfigError, CrossloopError, without_passwords
from recsys.registry.packaging import save_pyfunc
from recsys.storage import Place, copy_tree, url_of

CHAMPION = "champion"
DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"
MAX_PARAMETER_LENGTH = 6000


def tracking_uri(config: Config) -> str:
    return config.mlflow.tracking_uri or f"sqlite:///{config.workspace / DATABASE}"


class Tracker:
    def __init__(self, config: Config) -> None:
        self.name, self._uri = config.name, tracking_uri(config)
        with self._explained():
            self._client = MlflowClient(self._uri, self._uri)
            # A server stores artifacts itself; a bare database would use the current folder.
            own = quote(url_of(config.workspace / ARTIFACTS), safe=":/")
            location = None if self._uri.startswith(("http", "databricks")) else own
            experiment = self._client.get_experiment_by_name(self.name)
            if experiment is None:
                self._experiment = self._client.create_experiment(self.name, location)
                return
        self._experiment = experiment.experiment_id
        if not config.mlflow.tracking_uri and experiment.artifact_location != own:
            # Going on would write to, and prune, the files of the workspace at the old place.
            raise ConfigError(
                f"workspace: {config.workspace} was moved or copied, and its MLflow store still "
                f"points to {experiment.artifact_location}. Move it back, or delete {DATABASE} "
                f"and {ARTIFACTS} in it; the live run is then registered again."
            )

    @contextmanager
    def run(self, name: str, kind: str, parent: str | None = None) -> Iterator[str]:
        """Yields the MLflow run's id, and marks the run failed if the block raises."""
        tags = {"kind": kind} | ({"mlflow.parentRunId": parent} if parent else {})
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
        self._client.log_batch(run_id, points, flat)

    def attach(self, run_id: str, file: Place) -> None:
        self._client.log_text(run_id, file.read_text("utf-8"), file.name)

    def register(self, run_id: str, model: Place) -> str:
        """Returns the new version."""
        # Beside the model, where it is pruned if the run is killed; /tmp is often small, too.
        beside = model.parent if isinstance(model, Path) else None
        with tempfile.TemporaryDirectory(prefix=".", dir=beside) as scratch:
            if not isinstance(model, Path):
                copy_tree(model, Path(scratch) / "model")
                model = Path(scratch) / "model"
            save_pyfunc(model, Path(scratch) / "pyfunc")
            self._client.log_artifacts(run_id, str(Path(scratch) / "pyfunc"), "model")
        if not self._registered():
            self._client.create_registered_model(self.name)
        source = f"{self._client.get_run(run_id).info.artifact_uri}/model"
        return str(self._client.create_model_version(self.name, source, run_id).version)

    def champion(self) -> str | None:
        with self._explained():
            if not self._registered():
                return None
            version = self._client.get_registered_model(self.name).aliases.get(CHAMPION)
        return None if version is None else str(version)

    def versions_of(self, run_id: str) -> list[str]:
        with self._explained():
            found = self._client.search_model_versions(f"run_id = '{run_id}'")
        return [str(each.version) for each in found if each.name == self.name]

    def set_champion(self, version: str) -> None:
        with self._explained():
            self._client.set_registered_model_alias(self.name, CHAMPION, version)

    def forget(self, name: str) -> None:
        """Delete the files and model versions of the runs of that name, unless one has an alias.

        A nightly run that was killed while it registered has several.
        """
        with self._explained():
            for run in self._client.search_runs([self._experiment], f"run_name = '{name}'"):
                versions = self.versions_of(run.info.run_id)
                if any(self._client.get_model_version(self.name, v).aliases for v in versions):
                    continue
                for version in versions:
                    self._client.delete_model_version(self.name, version)
                get_artifact_repository(run.info.artifact_uri, self._uri).delete_artifacts()

    def _registered(self) -> bool:
        return bool(self._client.search_registered_models(f"name = '{self.name}'"))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise CrossloopError(f"MLflow at {self._uri} failed: {cause}") from None


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)
