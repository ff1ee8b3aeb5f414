"""Where a recommender's runs and models go, and the set-ups of MLflow that cannot hold them."""

import os
from dataclasses import dataclass

from recsys.config.job import Config
from recsys.errors import ConfigError

UNITY_CATALOG = "databricks-uc"
OF_THE_TRACKER = "tracking"
"""As `mlflow.registry_uri`: the tracker's own registry, whatever the environment says."""


@dataclass(frozen=True)
class Destination:
    tracking_uri: str
    registry_uri: str
    experiment: str
    model: str

    @property
    def in_unity_catalog(self) -> bool:
        return _scheme(self.registry_uri) == UNITY_CATALOG


def tracking_uri(config: Config) -> str:
    return config.mlflow.tracking_uri or config.default_tracking_uri


def destination(config: Config) -> Destination:
    """Asks no server. Refuses what is sure to fail, in a line for each cause."""
    given, tracking = config.mlflow, tracking_uri(config)
    on_databricks = _scheme(tracking) == "databricks"
    default = tracking.replace("databricks", UNITY_CATALOG, 1) if on_databricks else tracking
    registry = given.registry_uri or os.environ.get("MLFLOW_REGISTRY_URI") or default
    registry = default if registry == OF_THE_TRACKER else registry
    key = "mlflow.registry_uri" if given.registry_uri else "MLFLOW_REGISTRY_URI"
    experiment, model = given.experiment or config.name, given.model or config.name
    problems = []
    if on_databricks and not experiment.startswith("/"):
        problems.append(
            "mlflow.experiment: Databricks needs a path in its workspace, such as "
            f"/Users/you@example.com/{config.name}."
        )
    if _scheme(registry) in ("databricks", "uc"):
        problems.append(
            f"{key}: the registry {registry} has no aliases, so it cannot mark the live model. "
            f"Use {UNITY_CATALOG} or an MLflow server."
        )
    elif _scheme(registry) == UNITY_CATALOG:
        model = model.lower()  # as Unity Catalog stores it
        if len(parts := model.split(".")) != 3 or not all(parts) or " " in model:
            problems.append("mlflow.model: Unity Catalog needs a name like catalog.schema.model.")
    elif on_databricks:
        problems.append(
            f"{key}: Databricks cannot delete a run's files, so old models would keep their "
            f"users' histories for good. Use {UNITY_CATALOG}, which holds the files itself."
        )
    elif registry.startswith("http") and config.tracks_in_workspace:
        problems.append(
            f"{key}: the server {registry} cannot reach models that are tracked in the workspace. "
            "Set mlflow.tracking_uri to it too."
        )
    if problems and registry != default:
        problems[-1] += f" To use no other registry, set mlflow.registry_uri to {OF_THE_TRACKER}."
    if problems:
        raise ConfigError("\n".join(problems))
    return Destination(tracking, registry, experiment, model)


def _scheme(uri: str) -> str:
    return uri.partition(":")[0]
