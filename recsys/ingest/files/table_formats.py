"""Recognise the files of table formats, in which only a log tells which rows are live."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from recsys.errors import InputError
from recsys.folders import Folders
from recsys.ingest.files.delta import DELTA_LOG
from recsys.storage import Place

_SINK_LOG = "_spark_metadata"
# A folder in the table's root -> the format, and a name in that folder where its own is too common.
_MARKERS = {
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
_DATA_FILE = re.compile(r"part-.*|[^.]*|.*\.(parquet|orc|avro)|deletion_vector_.*")
_DATABRICKS_MARKER = re.compile(r"_(started|committed)_(\d+)")
_DATABRICKS_WRITE = re.compile(r"-tid-(\d+)-")


def is_of_a_table(parts: Sequence[str]) -> bool:
    """Whether a file's path, within an archive, shows that a log decides which rows are live."""
    proofs = (_MARKERS[name][1] for name in parts[-2:-1] if name in _MARKERS)
    return (
        not {DELTA_LOG, _SINK_LOG, ".hoodie"}.isdisjoint(parts)
        or any(proof and proof.fullmatch(parts[-1]) for proof in proofs)
        or any(_ACID_NAME.fullmatch(part) or _DATABRICKS_MARKER.fullmatch(part) for part in parts)
    )


class LiveFiles:
    """Judges files by the folders above them. `delta_tables` gathers those that own any."""

    def __init__(self, folders: Folders) -> None:
        self.folders, self.delta_tables = folders, set[Place]()
        self.is_delta, self._sink_files = cache(self._is_delta), cache(self._read_sink)
        self._writes = cache(lambda each: _read_databricks_markers(each, folders.entries(each)))
        self._above = cache(lambda each: [each, *each.parents])

    def holds(self, file: Place) -> bool:
        """False for a file that is uncommitted, or a Delta table's. Other tables' are refused."""
        # A link may lead into a table, and a table's files may be links to a cache.
        return all(map(self._is_live, {real(file), real(file.parent) / file.name}))

    def _is_live(self, file: Place) -> bool:
        below = [file.name]
        for folder in self._above(file.parent):
            if _could_be_data(below):
                if self.is_delta(folder):
                    self.delta_tables.add(folder)
                    return False
                committed = self._sink_files(folder) if below[-1].startswith("part-") else None
                if committed is not None:
                    return below[-1] in committed
            below.insert(0, folder.name)
        if not (write := _DATABRICKS_WRITE.search(file.name)):
            return True
        # Databricks leaves overwritten and unfinished files in place until a vacuum.
        unfinished, removed = self._writes(file.parent)
        return write[1] not in unfinished and file.name not in removed

    def _is_delta(self, folder: Place) -> bool:
        """Whether it is a Delta table. Raises InputError for a table of another format."""
        if self.folders.has_folder(folder, DELTA_LOG):
            return True
        names = [folder.name, *self.folders.listed.get(folder, ())]
        found = "part of a Hive ACID table" if any(map(_ACID_NAME.fullmatch, names)) else None
        for marker, (name, proof) in _MARKERS.items():
            if not found and self.folders.has_folder(folder, marker):
                with suppress(PermissionError):
                    inside = self.folders.entries(folder / marker) if proof else ()
                    found = name if not proof or any(map(proof.fullmatch, inside)) else None
        if found:
            raise InputError(
                f"{folder} is {found}, whose files hold deleted and uncommitted rows. Register it "
                "in Spark's catalog and give its name as `table` instead of `path`, or export its "
                "rows to a folder outside it."
            )
        return False

    def _read_sink(self, folder: Place) -> set[str] | None:
        """The names of a streaming sink's committed files; None for any other folder."""
        if not self.folders.has_folder(folder, _SINK_LOG):
            return None
        return _read_sink_log(folder / _SINK_LOG, self.folders.entries(folder / _SINK_LOG))


def real(place: Place) -> Place:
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
