"""Whose workspace a folder is."""

import secrets
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from recsys.config.job import MLFLOW_DATABASE, Config
from recsys.errors import ConfigError, require_format
from recsys.storage import Place, children, read_whole, remote_place, write_atomically
from recsys.workspace.layout import IDENTITY, OWN

FORMAT = 1


class Identity(BaseModel):
    format: int
    name: str = ""
    id: str = ""
    """Marks its tables and MLflow runs. It stays when the workspace moves; a copy gets its own."""
    folder: str = ""
    """Where it was last used."""


def read(config: Config) -> Identity | None:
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
    if read(config):
        return
    for each in children(config.workspace):
        unused = each.name == MLFLOW_DATABASE and config.mlflow.tracking_uri
        taken = each.name in OWN and not unused and (not each.is_dir() or children(each))
        if taken and not read(config):  # another command may have just made the workspace
            raise _not_ours(config, each.name)


def establish(config: Config, with_id: bool) -> None:
    """Only the holder of the run's lock gives an id, so that no two are given at once."""
    saved, here = read(config), str(config.workspace)
    wanted = saved or Identity(format=FORMAT, name=config.name)
    if with_id and wanted.folder != here:
        keeps_id = wanted.id and not _is_copy(wanted, config.workspace)
        own = wanted.id if keeps_id else secrets.token_hex(8)
        wanted = wanted.model_copy(update={"id": own, "folder": here})
    if wanted != saved:
        write_atomically(config.workspace / IDENTITY, wanted.model_dump_json(indent=1).encode())


def _is_copy(identity: Identity, folder: Place) -> bool:
    """The original is still where it was, and is not this folder by another path."""
    with suppress(OSError, ImportError, ValidationError):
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
