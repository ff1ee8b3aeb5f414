"""Write rows to a file whose ending picks the format."""

import csv
import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys import columns as c
from recsys.config.job import Config
from recsys.errors import InputError
from recsys.workspace.overlap import check_destination, places_read

Batches = Iterable[pa.RecordBatch]
# Ids must come back exactly, so only prose is guarded.
_PROSE = (*c.TITLES.values(), c.REASON, c.SHELF)
_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"


def write_file(
    batches: Batches, schema: pa.Schema, destination: Path, config: Config, *also_read: Path
) -> int:
    """The destination is replaced only once the new file is whole. Returns how many rows it has."""
    sizes: list[int] = []

    def counted(batch: pa.RecordBatch) -> pa.RecordBatch:
        sizes.append(len(batch))
        return batch

    write = _WRITERS.get(destination.suffix.lower())
    if write is None:
        raise InputError(f"--to {destination}: the name must end in {', '.join(_WRITERS)}.")
    check_destination(destination, [*places_read(config), *also_read])
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as scratch:
            write(map(counted, batches), schema, Path(scratch) / "partial")
            (Path(scratch) / "partial").replace(destination)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"--to {destination}: {error.strerror}.") from None
    return sum(sizes)


def _write_csv(batches: Batches, schema: pa.Schema, file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(schema.names)
        for batch in batches:
            cells = [
                pc.replace_substring_regex(column, _FORMULA_START, r"'\1")
                if name in _PROSE
                else column
                for name, column in zip(schema.names, batch.columns, strict=True)
            ]
            writer.writerows(zip(*map(_csv_values, cells), strict=True))


def _csv_values(column: pa.Array) -> list[object]:
    """A cell with several values is a JSON array."""
    values = column.to_pylist()
    if not pa.types.is_list(column.type):
        return values
    return [None if each is None else json.dumps(each, ensure_ascii=False) for each in values]


def _write_json_lines(batches: Batches, schema: pa.Schema, file: Path) -> None:
    with file.open("w", encoding="utf-8") as stream:
        for batch in batches:
            rows = (json.dumps(row, default=str, ensure_ascii=False) for row in batch.to_pylist())
            stream.writelines(row + "\n" for row in rows)


def _write_parquet(batches: Batches, schema: pa.Schema, file: Path) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


_WRITERS: dict[str, Callable[[Batches, pa.Schema, Path], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
