"""Find an input's files."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial, reduce
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from recsys.errors import InputError
from recsys.folders import Entry, Folders, attempted, entry_of, is_folder, size_and_version
from recsys.ingest.files.delta import DELTA_LOG, DeltaFile, live_files
from recsys.ingest.files.table_formats import LiveFiles, real
from recsys.storage import Place

BOOKKEEPING = re.compile(
    r"\..*|_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_.*)|.*_\$folder\$"
    r"|lost\+found|_delta_log|__MACOSX|~\$.*"
    r"|_impala_insert_staging|_tmp\..*|__magic(_job-.*)?|.*\._COPYING_"  # still being written
)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_FEW_FOLDERS = 4
_Globs = set[tuple[str, ...]]
"""What the rest of a path may match, name by name. The empty one takes everything."""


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
    delta: DeltaFile | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.place}/{self.member}" if self.member else str(self.place)


def list_files(path: Place) -> list[File]:
    """The files of a file, folder or glob, without hidden, uncommitted or removed ones."""
    return sorted(attempted(path, partial(_list, path)), key=str)


def _list(path: Place) -> list[File]:
    # What exists is literal, even if its name holds [ or *.
    above = ((each, entry_of(each)) for each in (path, *path.parents))
    start, entry = next((pair for pair in above if pair[1]), (path, None))
    pattern, live = tuple(path.parts[len(start.parts) :]), LiveFiles(Folders())
    tables: dict[Place, _Globs] = {}
    found = dict([(start, entry)] if entry and not pattern else [])
    if is_folder(entry):
        is_literal = pattern and not re.search(r"[*?[]", "".join(pattern))
        found = {} if is_literal else dict(_walk(start, {pattern}, live, tables))
    files = [
        File(file, *size_and_version(file, about), partition_values(file.parent))
        for file, about in found.items()
        if live.holds(file)
    ]
    if entry and not (found or tables):  # a Delta table's partitions need not be folders
        live.holds(start.joinpath(*pattern, "part-"))
    for table in live.delta_tables - tables.keys():
        if table not in (real(start), *real(start).parents):
            raise InputError(f"{path} has a link into the Delta table {table}. Give its own path.")
        tables[table] = {(*map(glob.escape, real(start).parts[len(table.parts) :]), *pattern)}
    for table, globs in tables.items():
        files += _delta_files(table, globs, live.folders)
    if found and not files:
        raise InputError(f"{path} holds only files that are not committed, or were removed.")
    if not files:
        problem = "does not exist" if pattern or not entry else "holds no files"
        raise InputError(f"{path} {problem}. Check the path.")
    return files


def _walk(
    folder: Place, globs: _Globs, live: LiveFiles, tables: dict[Place, _Globs]
) -> Iterator[tuple[Place, Entry]]:
    """The files that match. Delta tables on the way go into `tables`."""
    entries = live.folders.entries(folder)
    if is_folder(entries.get(DELTA_LOG)):
        tables[real(folder)] = globs
        if () in globs:
            return
    elif () in globs:
        live.is_delta(folder)  # refuses a table of another format
    left = {name: _after(globs, name) for name in entries if not BOOKKEEPING.fullmatch(name)}
    below = [name for name, rest in left.items() if rest and is_folder(entries[name])]
    # The few folders that a glob picks may be huge beyond what it takes from them.
    if len(below) > _FEW_FOLDERS or all(() in left[name] for name in below):
        live.folders.read_ahead(folder, below)
    for name, rest in left.items():
        if rest and is_folder(entries[name]):
            yield from _walk(folder / name, rest, live, tables)
        elif () in rest:
            yield folder / name, entries[name]


def _after(globs: _Globs, name: str) -> _Globs:
    left: _Globs = set()
    for rest in globs:
        while rest[:1] == ("**",):
            left.add(rest)
            rest = rest[1:]
        if not rest or fnmatchcase(name, rest[0]):
            left.add(rest[1:])
    return left


def _delta_files(table: Place, globs: _Globs, folders: Folders) -> Iterator[File]:
    """A file matches by where it is, or by where a folder for each partition would put it."""

    def matches(names: Sequence[str]) -> bool:
        return () in reduce(_after, names, globs)

    shared = partition_values(table)
    for each in live_files(table, folders):
        partitions = [f"{key}={value or _NO_VALUE}" for key, value in each.partition.items()]
        if matches(each.place.parts[len(table.parts) :]) or matches([*partitions, each.place.name]):
            yield File(each.place, each.size, each.version, shared | each.partition, delta=each)


def partition_values(folder: Place | PurePath) -> dict[str, str | None]:
    """The columns that folders named key=value give to every row below them."""
    pairs = (part.rstrip("/").split("=", 1) for part in folder.parts if "=" in part)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}
