"""Find an input's files."""

import glob
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from recsys.errors import InputError
from recsys.ingest.table_formats import LiveFiles
from recsys.storage import Place, version_of

_BOOKKEEPING = re.compile(
    r"\..*|_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_.*)|.*_\$folder\$"
    r"|_impala_insert_staging|_tmp\..*|__magic(_job-.*)?|.*\._COPYING_"  # still being written
)


@dataclass(frozen=True)
class File:
    """One file of an input, as its listing describes it."""

    place: Place
    size: int
    """In bytes, as stored."""
    version: Any
    """Changes whenever the content does."""
    columns: Mapping[str, str | None] = field(hash=False)
    """Partition values, which every row of the file has."""
    member: str | None = None
    """Its name within the archive at `place`."""

    def __str__(self) -> str:
        return f"{self.place}/{self.member}" if self.member else str(self.place)


def list_files(path: Place) -> list[File]:
    """The files of a file, folder or glob, without hidden or uncommitted ones and markers."""
    matches = [path] if path.exists() else _matches(path)
    live = LiveFiles(path)
    try:
        found = sorted({file for match in matches for file in _walk(match, live)}, key=str)
        files = [file for file in found if live.holds(file)]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}.") from None
    if found and not files:
        raise InputError(f"{path} holds only files that their writer has not committed.")
    if not files:
        problem = "holds no files" if matches else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    return [File(f, f.stat().st_size, version_of(f), partition_values(f)) for f in files]


def _matches(pattern: Place) -> list[Place]:
    # The folders that exist are literal, even if their names hold [ or *.
    root = next((parent for parent in pattern.parents if parent.exists()), None)
    if root is None:
        return []
    relative = str(pattern).removeprefix(str(root)).lstrip("/")
    if isinstance(root, Path):  # Path.glob would not follow links to folders
        found = glob.glob(relative, root_dir=root, recursive=True)  # noqa: PTH207
    else:
        found = [str(match).removeprefix(str(root)).lstrip("/") for match in root.glob(relative)]
    return [root / each for each in found if not any(map(_BOOKKEEPING.fullmatch, each.split("/")))]


def _walk(path: Place, live: LiveFiles) -> list[Place]:
    if not path.is_dir():
        path.stat()  # fails for a link to nothing
        return [path]
    children: list[Any] = list(path.iterdir())
    live.listings[path] = {child.name for child in children}
    live.refuse_table(path)
    children = [child for child in children if not _BOOKKEEPING.fullmatch(child.name)]
    return [file for child in children for file in _walk(child, live)]


def partition_values(file: Place) -> dict[str, str | None]:
    """The columns that folders named key=value give to every row of a file."""
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }
