"""Recognise the files of table formats, in which only a log tells which rows are live."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from recsys.errors import InputError
from recsys.storage import Place

_SINK_LOG = "_spark_metadata"
# A folder in the table's root -> the format, and a name in that folder where its own is too common.
_MARKERS = {
    "_delta_log": ("a Delta table", None),
    ".hoodie": ("a Hudi table", None),
    "metadata": (
        "an Iceberg table",
        re.compile(
            r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text|snap-.*\.avro"
        ),
    ),
    "snapshot": ("a Paimon table", re.compile(r"snapshot-\d+")),
}
_ACID_NAME = re.compile(r"(base|(delete_)?delta)_0\d{6}(_v?\d+)*|_orc_acid_version")
_DATA_FOLDER = re.compile(r".*=.*|_.*|(meta)?data|bucket-\d+")
_DATA_FILE = re.compile(r"part-.*|[^.]*|.*\.(parquet|orc|avro)")
_DATABRICKS_MARKER = re.compile(r"_(started|committed)_(\d+)")
_DATABRICKS_WRITE = re.compile(r"-tid-(\d+)-")


class LiveFiles:
    """Looks at each folder once, since on an object store every look is a request."""

    def __init__(self, path: Place) -> None:
        self._above = set(_real(path).parents)
        """These may be huge, or not ours to list, so they are asked for one name at a time."""
        self.listings: dict[Place, Collection[str]] = {}
        self._formats: dict[Place, str | None] = {}
        self._sinks: dict[Place, set[str] | None] = {}
        self._writes: dict[Place, tuple[set[str], set[str]]] = {}

    def refuse_table(self, folder: Place) -> None:
        if folder not in self._formats:
            self._formats[folder] = self._format(folder)
        if found := self._formats[folder]:
            raise InputError(
                f"{folder} is {found}, whose files hold deleted and uncommitted rows. Register it "
                "in Spark's catalog and give its name as `table` instead of `path`, or export its "
                "rows to a folder outside it."
            )

    def holds(self, file: Place) -> bool:
        """False for a file that its writer has not committed. A table's file is refused."""
        # A link may lead into a table, and a table's files may be links to a cache.
        return all(map(self._is_live, {_real(file), _real(file.parent) / file.name}))

    def _is_live(self, file: Place) -> bool:
        below = [file.name]
        for folder in file.parents:
            if _could_be_data(below):
                self.refuse_table(folder)
                committed = self._sink_files(folder) if file.name.startswith("part-") else None
                if committed is not None:
                    return file.name in committed
            below.insert(0, folder.name)
        return self._committed_by_databricks(file)

    def _has(self, folder: Place, name: str) -> bool:
        if folder not in self._above:
            return name in self._names(folder)
        with suppress(PermissionError):  # access may be limited to the input's own folder
            return (folder / name).exists()
        return False

    def _names(self, folder: Place) -> Collection[str]:
        if folder not in self.listings:
            self.listings[folder] = ()
            with suppress(PermissionError, NotADirectoryError):
                self.listings[folder] = {child.name for child in folder.iterdir()}
        return self.listings[folder]

    def _format(self, folder: Place) -> str | None:
        if any(map(_ACID_NAME.fullmatch, [folder.name, *self.listings.get(folder, ())])):
            return "part of a Hive ACID table"
        for marker, (name, proof) in _MARKERS.items():
            if self._has(folder, marker) and (
                not proof or any(map(proof.fullmatch, self._names(folder / marker)))
            ):
                return name
        return None

    def _sink_files(self, folder: Place) -> set[str] | None:
        """The names of a streaming sink's committed files; None for any other folder."""
        if folder not in self._sinks:
            is_sink = self._has(folder, _SINK_LOG)
            log = folder / _SINK_LOG
            self._sinks[folder] = _read_sink_log(log, self._names(log)) if is_sink else None
        return self._sinks[folder]

    def _committed_by_databricks(self, file: Place) -> bool:
        """Databricks leaves overwritten and unfinished files in place until a vacuum."""
        write, folder = _DATABRICKS_WRITE.search(file.name), file.parent
        if not write:
            return True
        if folder not in self._writes:
            self._writes[folder] = _read_databricks_markers(folder, self._names(folder))
        unfinished, removed = self._writes[folder]
        return write[1] not in unfinished and file.name not in removed


def _real(place: Place) -> Place:
    return place.resolve() if isinstance(place, Path) else place


def _could_be_data(below: Sequence[str]) -> bool:
    """`below` leads from a table's root to a file. A table does not own exports/items.csv."""
    return bool(
        len(below) == 1 or _DATA_FOLDER.fullmatch(below[0]) or _DATA_FILE.fullmatch(below[-1])
    )


def _read_sink_log(log: Place, names: Collection[str]) -> set[str]:
    batches = {int(n.split(".")[0]): n for n in names if re.fullmatch(r"\d+(\.compact)?", n)}
    # A compacted batch repeats all those before it.
    first = max((batch for batch, name in batches.items() if "compact" in name), default=0)
    files = [log / name for batch, name in batches.items() if batch >= first]
    try:
        entries = [
            json.loads(line) for file in files for line in file.read_bytes().splitlines()[1:]
        ]
        return {unquote(entry["path"].rpartition("/")[2]) for entry in entries}
    except (ValueError, KeyError, TypeError):
        raise _damaged(log) from None


def _read_databricks_markers(folder: Place, names: Collection[str]) -> tuple[set[str], set[str]]:
    """The writes that have not ended, and the files that later writes replaced."""
    markers = [found for name in names if (found := _DATABRICKS_MARKER.fullmatch(name))]
    unfinished = {found[2] for found in markers if f"_committed_{found[2]}" not in names}
    try:
        commits = [
            json.loads((folder / name).read_bytes() or "{}")
            for name in names
            if name.startswith("_committed_")
        ]
    except ValueError:
        raise _damaged(folder / "_committed_*") from None
    return unfinished, {name for commit in commits for name in commit.get("removed", ())}


def _damaged(log: Place) -> InputError:
    return InputError(
        f"{log} should list the committed files, but cannot be read. Restore it, or export the "
        "rows to another folder."
    )
