"""Delta tables: `deltalake` replays the log, and the Parquet reader reads the files that it names.

The log is fetched through fsspec, so that every store has one client and one set of credentials,
and so that whatever `deltalake` raises is a fault of the table and not of the store.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.section import digest
from recsys.errors import InputError
from recsys.folders import Folders, size_and_version
from recsys.storage import STORES, Place, located, remote_place

DELTA_LOG = "_delta_log"
_LOG_FILE = re.compile(r"(\d{20})\.(?:json|(checkpoint)(?:\.\d{10}\.(\d{10})|\.[\w-]{36})?\.\w+)")
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


@dataclass(frozen=True, eq=False)
class DeltaFile:
    """A live file, and what the log says of its rows."""

    place: Place
    size: int
    version: str
    partition: dict[str, str | None]
    schema: pa.Schema
    """The table's, without the partition columns."""
    column_mapping: str
    deleted: np.ndarray
    """Row numbers, from 1."""

    def stored_names(self, stored: pa.Schema, names: Iterable[str]) -> list[str]:
        """The file's own names of those of the table's columns that it has."""
        places = (self._place_of(self.schema.field(name), stored) for name in names)
        return [stored[at].name for at in places if at is not None]

    def live_rows(
        self, rows: pa.Array, numbers: np.ndarray, names: Iterable[str]
    ) -> tuple[pa.Array, np.ndarray]:
        """Stored rows as the table has them: under its names, and without the deleted ones."""
        rows = self._conformed(rows, pa.struct([self.schema.field(name) for name in names]))
        live = ~np.isin(numbers, self.deleted)
        return (rows, numbers) if live.all() else (rows.filter(pa.array(live)), numbers[live])

    def _place_of(self, field: pa.Field, stored: Sequence[pa.Field]) -> int | None:
        own = (field.metadata or {}) if self.column_mapping != "none" else {}
        ids = [(each.metadata or {}).get(b"PARQUET:field_id") for each in stored]
        if (
            self.column_mapping == "id"
            and any(ids)
            and (wanted := own.get(b"delta.columnMapping.id"))
        ):
            return ids.index(wanted) if wanted in ids else None
        name = own.get(b"delta.columnMapping.physicalName", b"").decode() or field.name
        return next((at for at, f in enumerate(stored) if f.name.lower() == name.lower()), None)

    def _conformed(self, values: pa.Array, kind: pa.DataType) -> pa.Array:
        """A column that was added after the file was written is empty in it."""
        if pa.types.is_struct(kind):
            stored, places = values.flatten(), [self._place_of(f, values.type) for f in kind]
            children = [
                pa.nulls(len(values), f.type) if at is None else self._conformed(stored[at], f.type)
                for f, at in zip(kind, places, strict=True)
            ]
            return pa.StructArray.from_arrays(
                children, [f.name for f in kind], mask=values.is_null()
            )
        if pa.types.is_list(kind):
            inner = self._conformed(values.values, kind.value_type)
            return pa.ListArray.from_arrays(values.offsets, inner, mask=values.is_null())
        if pa.types.is_timestamp(kind) and pa.types.is_timestamp(values.type):
            return values.cast(pa.timestamp(values.type.unit, kind.tz))  # INT96 has no zone
        return values


def live_files(table: Place, folders: Folders) -> list[DeltaFile]:
    """Of the newest version."""
    with TemporaryDirectory(prefix="crossloop-") as scratch:
        copy = Path(scratch).resolve()
        _fetch(table, copy, [f"{DELTA_LOG}/{name}" for name in _log_segment(table, folders)])
        return list(_replayed(table, copy))


def _log_segment(table: Place, folders: Folders) -> list[str]:
    """The last whole checkpoint, and the commits since."""
    entries = folders.entries(log := table / DELTA_LOG)
    files = [found for name in entries if (found := _LOG_FILE.fullmatch(name))]
    parts = Counter((found[1], int(found[3] or 1)) for found in files if found[2])
    first = max((at for (at, wanted), count in parts.items() if count >= wanted), default="")
    names = [found[0] for found in files if found[1] >= first]
    for name in names:
        if not size_and_version(log / name, entries[name])[0]:  # deltalake would pass over it
            raise _unreadable(table, f"{name} in its log is empty")
    sidecars = folders.entries(log / "_sidecars") if "_sidecars" in entries else ()
    is_older = re.compile(rf"\.|(?!{first})\d{{20}}\.").match
    return names + [f"_sidecars/{name}" for name in sidecars if not is_older(name)]


def _fetch(table: Place, copy: Path, names: Collection[str]) -> None:
    for name in names:
        if ".." in name.split("/") or name.startswith("/"):
            raise _unreadable(table, f"its log names {name}")
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
    sources = [located(table / name)[1] for name in names]
    try:
        if sources:
            located(table)[0].get(sources, [str(copy / name) for name in names])
    except FileNotFoundError:
        missing = (name for name in names if not (table / name).exists())
        raise _unreadable(table, f"{next(missing, 'a file')} is missing") from None


def _replayed(table: Place, copy: Path) -> Iterator[DeltaFile]:
    from deltalake import DeltaTable

    with _refusing(table, copy):
        log = DeltaTable(copy)
        about, schema = log.metadata(), pa.schema(log.schema().to_arrow())
        adds = pa.table(log.get_add_actions())
    mapping = about.configuration.get("delta.columnMapping.mode", "none").lower()
    has_vectors = "deletion_vector" in adds.column_names
    vectors = adds["deletion_vector"].to_pylist() if has_vectors else [None] * len(adds)
    _fetch(table, copy, set(filter(None, (_vector_file(table, each) for each in vectors))))
    with _refusing(table, copy):
        deleted = dict(_deleted_rows(log, copy)) if any(vectors) else {}
        partitions = (
            {
                name: pc.struct_field(adds["partition"], [at]).cast(pa.string()).to_pylist()
                for at, name in enumerate(f.name for f in adds["partition"].type)
            }
            if about.partition_columns and len(adds)
            else {}
        )
    stored = pa.schema(each for each in schema if each.name not in about.partition_columns)
    shape = digest(json.dumps(json.loads(log.schema().to_json()), sort_keys=True), mapping)
    facts = adds.select(["path", "size_bytes", "modification_time"]).to_pylist()
    for at, (add, vector) in enumerate(zip(facts, vectors, strict=True)):
        partition = {name: values[at] for name, values in partitions.items()}
        gone = deleted.get(unquote(add["path"]), np.empty(0, int))
        if len(gone) != (vector["cardinality"] if vector else 0):
            raise _unreadable(table, f"the deletion vector of {add['path']} differs from its log")
        place, version = _place(table, add["path"]), digest(add, partition, vector, shape)
        yield DeltaFile(place, add["size_bytes"], version, partition, stored, mapping, gone)


def _deleted_rows(log: Any, copy: Path) -> Iterator[tuple[str, np.ndarray]]:
    for batch in map(pa.record_batch, log.deletion_vectors()):
        for path, kept in zip(
            batch["filepath"].to_pylist(), batch["selection_vector"], strict=True
        ):
            gone = 1 + np.flatnonzero(~kept.values.to_numpy(False))
            yield unquote(path).removeprefix(f"file://{copy}/"), gone


def _vector_file(table: Place, vector: dict[str, Any] | None) -> str | None:
    """Its path is a folder's name and then a UUID in Z85. A small one is in the log itself."""
    if not vector or vector["storageType"] == "i":
        return None
    if vector["storageType"] != "u":
        raise _unreadable(table, "it is a shallow clone, with deletion vectors of another table")
    folder, text = vector["pathOrInlineDv"][:-20], vector["pathOrInlineDv"][-20:]
    words = (
        reduce(lambda n, c: 85 * n + _Z85.find(c), text[at : at + 5], 0) for at in (0, 5, 10, 15)
    )
    name = UUID(bytes=b"".join((word % 2**32).to_bytes(4) for word in words))
    return f"{folder}/deletion_vector_{name}.bin".lstrip("/")


def _place(table: Place, uri: str) -> Place:
    """A shallow clone names its files in full."""
    scheme = re.match(r"(\w+):/", uri)
    if not scheme:
        return table / unquote(uri)
    if scheme[1] == "file":
        return Path(re.sub("^file:/+", "/", unquote(uri)))
    if scheme[1] not in STORES:
        raise _unreadable(table, f"its files are at {scheme[0]}/")
    return remote_place(unquote(uri))


@contextmanager
def _refusing(table: Place, copy: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].replace(str(copy), str(table))
        raise _unreadable(table, cause.rpartition("Kernel error: ")[2][:300].rstrip(". ")) from None


def _unreadable(table: Place, cause: str) -> InputError:
    return InputError(
        f"{table} is a Delta table that cannot be read: {cause}. Restore its log, or name it in "
        "Spark's catalog and give that as `table` instead of `path`."
    )
