"""Read Parquet with pyarrow, which unlike Spark takes nanosecond times and unsigned ids."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.config.inputs import Column
from recsys.errors import InputError
from recsys.ingest.chunks import CHUNK_CHARACTERS, CHUNK_ROWS, Chunk
from recsys.ingest.names import locate
from recsys.storage import Place


@contextmanager
def _opened(file: Place) -> Iterator[pq.ParquetFile]:
    try:
        with file.open("rb") as stream:
            yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=2**20)
    except (OSError, pa.ArrowException) as error:
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(f"{file} cannot be read as Parquet: {reason}.") from None


def _flattened(table: pa.Table) -> pa.Table:
    """Structs give dotted names."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _names(parquet: pq.ParquetFile) -> list[str]:
    return _flattened(parquet.schema_arrow.empty_table()).column_names


def _is_instant(column: pq.ColumnSchema) -> bool:
    """INT96 and the old TIMESTAMP_MILLIS and _MICROS are UTC, but pyarrow gives them no zone."""
    kind = column.logical_type
    return column.physical_type == "INT96" or (
        kind.type == "TIMESTAMP" and json.loads(kind.to_json())["isAdjustedToUTC"]
    )


def parquet_names(file: Place) -> list[str]:
    with _opened(file) as parquet:
        return _names(parquet)


def read_parquet(file: Place, wanted: Sequence[Column], part: int, parts: int) -> Iterator[Chunk]:
    """Row groups part, part + parts, and so on."""
    with _opened(file) as parquet:
        names = _names(parquet)
        found = {column: names[at] for column, at in locate(wanted, names, file).items()}
        instants = {column.path for column in parquet.schema if _is_instant(column)}
        first = 1
        for group in range(parquet.num_row_groups):
            size = parquet.metadata.row_group(group)
            if group % parts != part or not size.num_rows:
                first += size.num_rows
                continue
            rows = min(CHUNK_ROWS, 1 + size.num_rows * CHUNK_CHARACTERS // size.total_byte_size)
            for batch in parquet.iter_batches(rows, [group], sorted(set(found.values())), False):
                table = _flattened(pa.Table.from_batches([batch]))
                cells = {column: table[name].chunk(0) for column, name in found.items()}
                for column in (column for column, name in found.items() if name in instants):
                    cells[column] = cells[column].cast(pa.timestamp(cells[column].type.unit, "UTC"))
                yield Chunk(cells, range(first, first + len(batch)))
                first += len(batch)
