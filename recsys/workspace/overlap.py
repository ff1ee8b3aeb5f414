"""Never write where an input is read from: it would be lost, or read back the next night."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath

from recsys.config.job import MLFLOW_ARTIFACTS, MLFLOW_DATABASE, Config, catalog_name
from recsys.errors import ConfigError, InputError
from recsys.storage import Place
from recsys.workspace import layout

_RUN = f"{layout.RUNS}/20000101-000000-00000"
_PART = "part-00000-0-c000.snappy.parquet"
# A file of each kind that a workspace will hold, to try a glob on.
_TYPICAL_FILES = (
    layout.POINTER,
    MLFLOW_DATABASE,
    f"{_RUN}/run.json",
    f"{_RUN}/report.html",
    f"{_RUN}/model/items.parquet",
    f"{_RUN}/model/users.parquet",
    f"{_RUN}/inputs/interactions/{_PART}",
    f"{_RUN}/tables/recommendations/{_PART}",
    f"{layout.EVALUATIONS}/20000101-000000-000/results.csv",
    f"{MLFLOW_ARTIFACTS}/0/artifacts/model/requirements.txt",
)
_TYPICAL_LOGGED = ("log.json", "users.parquet", "20000101-000000-00000/part-0.parquet")
_ALL_BELOW = "**"


def places_read(config: Config) -> list[Place]:
    """Each file, folder and glob that any command reads."""
    places = [given.path for given in config.all_inputs]
    places += [_folder_of(given.table, config) for given in config.all_inputs if given.table]
    return list(filter(None, [*places, config.evaluation.new_users.path, config.file]))


def check_destination(file: Path, inputs: Iterable[Place]) -> None:
    """For a file that the user names with --to."""
    # Replacing a link changes the folder that it is in; writing through it changes its target.
    files = [file.parent.resolve() / file.name, _real(file)]
    if found := _reader_of(files, inputs):
        raise InputError(
            f"--to {file}: the input {found} is read from there. Choose another place."
        )
    if workspace := next(filter(None, map(_workspace_holding, files)), None):
        raise InputError(
            f"--to {file}: the workspace {workspace} keeps its own files there. "
            "Choose another place."
        )


def check_workspace(config: Config) -> None:
    """For all that a command which locks the workspace may write or delete."""
    inputs, folder = places_read(config), config.workspace
    files = [folder / name for name in _TYPICAL_FILES]
    files.append(layout.log_folder(config) / "spark-2000-01-01.log")
    own = [folder / name for name in layout.OWN]
    found = _reader_of(map(_real, files), inputs, [_real(each) for each in own])
    if found := found or _reader_of_list_log(config, inputs):
        raise ConfigError(
            f"workspace: the input {found} overlaps the files that {folder} writes and deletes. "
            "Move the workspace, or the input."
        )
    urls = [("publish", sink.url) for sink in config.publish]
    urls.append(("mlflow.registry_uri", config.mlflow.registry_uri))
    for key, url in [*urls, ("mlflow.tracking_uri", config.mlflow.tracking_uri)]:
        sqlite = re.match(r"sqlite[\w+]*:///(?:file:)?([^?]+)", url or "")
        if sqlite and (found := _reader_of([_real(Path(sqlite[1]))], inputs)):
            raise ConfigError(
                f"{key}: {sqlite[1]} is where the input {found} is read from. Choose another place."
            )


def _reader_of_list_log(config: Config, inputs: list[Place]) -> Place | None:
    """The log's name depends on what is there. A store is asked only if the usual one overlaps."""

    def reader_of(log: Place) -> Place | None:
        return _reader_of((_real(log / name) for name in _TYPICAL_LOGGED), inputs, [_real(log)])

    folder = config.workspace
    if config.keep_lists and (isinstance(folder, Path) or reader_of(folder / layout.LIST_LOG)):
        return reader_of(layout.list_log_folder(folder))
    return None


def _folder_of(table: str, config: Config) -> Path:
    """Where a table's files are, as far as its name tells."""
    if direct := re.fullmatch(r"\w+\.`(?:file:(?://)?)?(.*/.*)`", table):
        return Path(direct[1]).absolute()
    warehouse = config.spark.get("spark.sql.warehouse.dir", "spark-warehouse")
    *_, database, name = catalog_name(table)
    below = "" if database == "default" else f"{database}.db"
    return Path(re.sub(r"^file:(//)?", "", warehouse), below, name).absolute()


def _workspace_holding(file: Place) -> Place | None:
    for part in (file, *file.parents):
        is_own = part.name in layout.OWN or layout.is_list_log(part)
        if is_own and (part.parent / layout.IDENTITY).exists():
            return part.parent
    return None


def _reader_of(
    files: Iterable[Place], inputs: Iterable[Place], folders: Sequence[Place] = ()
) -> Place | None:
    """An input that would read one of the files if it were there, or reads within a folder."""
    files = list(files)
    for given in inputs:
        wanted, closed = _on_store_of(given, files), _on_store_of(given, folders)
        reached = chain([_pure(given)], _reach(given, wanted, closed)) if wanted else ()
        if any(each in wanted or _is_within(each, closed) for each in reached):
            return given
    return None


def _reach(given: Place, unwritten: list[PurePath], closed: list[PurePath]) -> Iterator[PurePath]:
    """The real paths that an input would read, were the `unwritten` files there too.

    Plain files are many, and matter only in a `closed` folder. At a URI there are no links to
    follow, so nothing is listed.
    """
    local = isinstance(given, Path)
    start, pattern = _literal_start(given)
    waiting, seen = [(start, (*pattern, _ALL_BELOW))], set()
    while waiting:
        path, rest = state = waiting.pop()
        if state in seen:  # links can form a loop
            continue
        seen.add(state)
        if rest == (_ALL_BELOW,):
            yield path
        elif rest[0] == _ALL_BELOW:
            waiting.append((path, rest[1:]))
        below = dict(_entries(path, _is_within(path, closed))) if local else {}
        for file in unwritten:
            if file != path and file.is_relative_to(path):
                name = file.parts[len(path.parts)]
                below.setdefault(name, path / name)
        for name, child in below.items():
            if name == rest[0] or (fnmatchcase(name, rest[0]) and not name.startswith(".")):
                waiting.append((child, rest if rest[0] == _ALL_BELOW else rest[1:]))


def _literal_start(given: Place) -> tuple[PurePath, tuple[str, ...]]:
    """The part that exists is no pattern, even if it holds [ or *."""
    if isinstance(given, Path):
        start = next(part for part in (given, *given.parents) if os.path.lexists(part))
        return Path(os.path.realpath(start)), given.relative_to(start).parts
    return PurePosixPath("/"), _pure(given).parts[1:]


def _entries(folder: PurePath, with_files: bool) -> Iterator[tuple[str, PurePath]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield entry.name, Path(os.path.realpath(entry))
            elif with_files or entry.is_dir():
                yield entry.name, Path(entry)


def _is_within(path: PurePath, folders: list[PurePath]) -> bool:
    return any(map(path.is_relative_to, folders))


def _on_store_of(given: Place, places: Iterable[Place]) -> list[PurePath]:
    def store(place: Place) -> str:
        return "" if isinstance(place, Path) else str(place).partition("://")[0]

    return [_pure(place) for place in places if store(place) == store(given)]


def _pure(place: Place) -> PurePath:
    if isinstance(place, Path):
        return place
    return PurePosixPath("/", place.path)


def _real(place: Place) -> Place:
    return Path(os.path.realpath(place)) if isinstance(place, Path) else place
