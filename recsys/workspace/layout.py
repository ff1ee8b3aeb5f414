"""What makes a folder a workspace: the names that it keeps for itself, and whose it is.

Anything else in the folder is the user's.
"""

import re
import secrets
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from recsys.config.job import MLFLOW_ARTIFACTS, MLFLOW_DATABASE, Config
from recsys.errors import ConfigError, require_format
from recsys.storage import Place, children, read_whole, remote_place, uri_of, write_atomically

FORMAT = 1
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
LIST_LOG = "list-log"
LIST_LOG_MARK = ".crossloop-list-log"
"""0.1.0 left the log's name to users, so only a folder with this file in it is ours."""

PRIVATE_FOLDERS = (LOGS, CHECKED_INPUTS, EVALUATIONS, EVALUATION_CACHE, MLFLOW_ARTIFACTS)
OWN = (IDENTITY, POINTER, SPARED, RUNS, MLFLOW_DATABASE, *PRIVATE_FOLDERS)
RUN_ID = re.compile(r"\d{8}-\d{6}-\w{5}")
_LIST_LOG_NAME = re.compile(rf"{LIST_LOG}(-\d+)?")
REMOTE_LOGS = Path("crossloop-logs")


def run_folders(workspace: Place) -> list[Place]:
    """Oldest first."""
    return [each for each in children(workspace / RUNS) if RUN_ID.fullmatch(each.name)]


def list_log_folder(workspace: Place) -> Place:
    """Where the log of published lists is, or else would be: list-log, list-log-2 and so on."""
    taken = [each for each in children(workspace) if each.name.startswith(LIST_LOG)]
    names = (f"{LIST_LOG}-{number}" if number > 1 else LIST_LOG for number in count(1))
    free = (workspace / name for name in names if workspace / name not in taken)
    ours = (each for each in taken if _LIST_LOG_NAME.fullmatch(each.name) and is_list_log(each))
    return next(ours, None) or next(free)


def is_list_log(folder: Place) -> bool:
    with suppress(PermissionError):  # a folder that is closed to this account
        return (folder / LIST_LOG_MARK).exists()
    return False


def log_folder(config: Config) -> Path:
    folder = config.workspace
    return (folder / LOGS if isinstance(folder, Path) else REMOTE_LOGS / config.name).absolute()


class Identity(BaseModel):
    format: int
    name: str = ""
    id: str = ""
    """Marks its tables and MLflow runs. It stays when the workspace moves; a copy gets its own."""
    folder: str = ""
    """Where it was last used."""


def read_identity(config: Config) -> Identity | None:
    """Refuses the workspace of another name, or of a newer release."""
    if (saved := read_whole(config.workspace / IDENTITY)) is None:
        return None
    try:
        found = Identity.model_validate_json(saved)
    except ValidationError:
        raise _not_ours(config, IDENTITY) from None
    require_format(found.format, FORMAT, f"The workspace {config.workspace}")
    if found.name != config.name:
        raise ConfigError(
            f"workspace: {config.workspace} belongs to '{found.name}', not "
            f"'{config.name}'. Give each name a workspace of its own."
        )
    return found


def refuse_others_files(config: Config) -> None:
    """A folder that is not yet a workspace may hold nothing that one would replace or delete."""
    if read_identity(config):
        return
    for each in children(config.workspace):
        unused = each.name == MLFLOW_DATABASE and config.mlflow.tracking_uri
        taken = each.name in OWN and not unused and (not each.is_dir() or children(each))
        if taken and not read_identity(config):  # another command may have just made the workspace
            raise _not_ours(config, each.name)


def establish_identity(config: Config, with_id: bool) -> None:
    """Only the holder of the run's lock gives an id, so that no two are given at once."""
    saved, here = read_identity(config), uri_of(config.workspace)
    wanted = saved or Identity(format=FORMAT, name=config.name)
    if with_id and wanted.folder != here:
        keeps_id = wanted.id and not _is_copy(wanted, config.workspace)
        own = wanted.id if keeps_id else secrets.token_hex(8)
        wanted = wanted.model_copy(update={"id": own, "folder": here})
    if wanted != saved:
        write_atomically(config.workspace / IDENTITY, wanted.model_dump_json(indent=1).encode())


def _is_copy(identity: Identity, folder: Place) -> bool:
    """The original is still where it was, and is not this folder by another path."""
    with suppress(OSError, ValueError):
        before = (remote_place if "://" in identity.folder else Path)(identity.folder)
        original = Identity.model_validate_json((before / IDENTITY).read_bytes())
        same = isinstance(before, Path) and isinstance(folder, Path) and before.samefile(folder)
        return original.id == identity.id and not same
    return False


def _not_ours(config: Config, name: str) -> ConfigError:
    return ConfigError(
        f"workspace: {config.workspace / name} was not made by this recommender, which would "
        "replace or delete it. Set workspace to a folder of its own."
    )
