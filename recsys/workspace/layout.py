"""The names that a workspace keeps for itself. Anything else in its folder is the user's."""

import re
from pathlib import Path

from recsys.config.job import MLFLOW_ARTIFACTS, MLFLOW_DATABASE, Config
from recsys.storage import Place, children

IDENTITY = "workspace.json"
POINTER = "live.json"
SPARED = ".spared-runs.json"
RUNS = "runs"
LEASES = "leases"
LOGS = "logs"
CHECKED_INPUTS = "checked-inputs"
EVALUATIONS = "evaluations"
EVALUATION_CACHE = "evaluation-cache"
FRAMES = "frames"
"""The Python API's copies of DataFrames. They are inputs, so not among `OWN`."""

PRIVATE_FOLDERS = (LOGS, CHECKED_INPUTS, EVALUATIONS, EVALUATION_CACHE, MLFLOW_ARTIFACTS)
OWN = (IDENTITY, POINTER, SPARED, RUNS, MLFLOW_DATABASE, *PRIVATE_FOLDERS)
RUN_ID = re.compile(r"\d{8}-\d{6}-\w{5}")
REMOTE_LOGS = Path("crossloop-logs")


def run_folders(workspace: Place) -> list[Place]:
    """Oldest first."""
    return [each for each in children(workspace / RUNS) if RUN_ID.fullmatch(each.name)]


def log_folder(config: Config) -> Path:
    folder = config.workspace
    return (folder / LOGS if isinstance(folder, Path) else REMOTE_LOGS / config.name).absolute()
