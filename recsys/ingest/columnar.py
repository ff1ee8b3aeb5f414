"""Read Parquet, ORC and Arrow files with pyarrow, which takes nanosecond times and unsigned ids."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from os import SEEK_END
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

from recsys.config.inputs import Column, Input
from recsys.ingest.chunks import CHUNK_BYTES, Chunk, Part
from recsys.ingest.files import File
from recsys.ingest.nested import Path, dotted, leaves, paths_of, unnested, within_lists
from recsys.ingest.opening import Opened, opened
from recsys.storage import is_local

CHUNK_ROWS = 250_000
Batches = Iterator[tuple[int, pa.RecordBatch]]
"""Each with the number of rows before it."""


def columnar_names(file: File, spec: Input) -> list[str]:
    with opened(file, spec) as found:
        return dotted(list(leaves(file.delta.schema if file.delta else _open(found)[1])))


def read_columnar(
    file: File, spec: Input, wanted: Sequence[Column], part: Part | None
) -> Iterator[Chunk]:
    with opened(file, spec) as found, ExitStack() as stack:
        if found.format == "orc" and not is_local(file.place):
            # pyarrow 14 aborts the process if a request fails within a stripe.
            shutil.copyfileobj(found.stream, copy := stack.enter_context(TemporaryFile()))
            found = found._replace(stream=copy)
        reader, schema = _open(found)
        every = list(leaves(file.delta.schema if file.delta else schema))
        paths, instants = paths_of(wanted, every, file), set()
        tops = sorted({path[0] for path in paths.values()})
        if file.delta:
            names = file.delta.stored_names(schema, tops)
            batches = _row_groups(reader, names, part or Part(0, file.size), file.size)
        elif found.format == "parquet":
            stored = _stored(reader, every, set(paths.values()))
            instants = {path for path, columns in stored.items() if _is_instant(columns[0])}
            names = [column.path for columns in stored.values() for column in columns]
            batches = _row_groups(reader, names, part or Part(0, file.size), file.size)
        else:
            batches = _stripes(reader, tops)
        for before, batch in batches:
            rows, numbers = batch.to_struct_array(), before + 1 + np.arange(len(batch))
            if file.delta:
                rows, numbers = file.delta.live_rows(rows, numbers, tops)
            chunk = unnested(f"{file}, row", rows, numbers, paths, spec.columns)
            for column in (column for column, path in paths.items() if path in instants):
                chunk.cells[column] = within_lists(_in_utc, chunk.cells[column])
            yield chunk


def _open(found: Opened) -> tuple[object, pa.Schema]:
    if found.format == "parquet":
        parquet = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us", buffer_size=2**20)
        try:
            reader = parquet(found.stream)
        except pa.ArrowInvalid as error:
            if "Unrecognized type" not in str(error):
                raise
            reader = parquet(found.stream, metadata=_footer_without_arrow_types(found.stream))
        return reader, reader.schema_arrow
    reader = (pyarrow.orc.ORCFile if found.format == "orc" else pa.ipc.open_file)(found.stream)
    return reader, reader.schema


def _footer_without_arrow_types(stream: BinaryIO) -> pq.FileMetaData:
    """delta-rs and Polars note types there, such as string views, that an old pyarrow lacks."""
    stream.seek(-8, SEEK_END)
    stream.seek(-8 - int.from_bytes(stream.read(4), "little"), SEEK_END)
    footer = stream.read().replace(b"ARROW:schema", b"ARROW:unread")
    return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


def _stored(
    parquet: pq.ParquetFile, every: list[Path], wanted: set[Path]
) -> dict[Path, list[pq.ColumnSchema]]:
    """Parquet's own paths have more steps: writers name the levels of a list as they like."""

    def holds(stored: list[str], path: Path) -> bool:
        steps = iter(stored)
        return stored[0] == path[0] and all(step in steps for step in path)

    columns = list(zip(parquet.reader.column_paths, parquet.schema, strict=True))
    if len(columns) == len(every):  # no map, which takes several
        return {
            path: [pair[1]] for path, pair in zip(every, columns, strict=True) if path in wanted
        }
    return {path: [column for steps, column in columns if holds(steps, path)] for path in wanted}


def _row_groups(parquet: pq.ParquetFile, names: list[str], part: Part, size: int) -> Batches:
    groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
    starts = accumulate((group.num_rows for group in groups), initial=0)
    for at, (group, before) in enumerate(zip(groups, starts, strict=False)):
        if group.num_rows and part.start <= at * size // len(groups) < part.end:
            rows = min(CHUNK_ROWS, 1 + group.num_rows * CHUNK_BYTES // (1 + group.total_byte_size))
            for batch in parquet.iter_batches(rows, [at], names, use_threads=False):
                yield before, batch
                before += len(batch)


def _stripes(
    reader: pyarrow.orc.ORCFile | pa.ipc.RecordBatchFileReader, names: list[str]
) -> Batches:
    before, is_orc = 0, isinstance(reader, pyarrow.orc.ORCFile)
    for at in range(reader.nstripes if is_orc else reader.num_record_batches):
        stripe = reader.read_stripe(at, names) if is_orc else reader.get_batch(at)
        for start in range(0, len(stripe), CHUNK_ROWS):
            yield before + start, stripe.slice(start, CHUNK_ROWS)
        before += len(stripe)


def _is_instant(column: pq.ColumnSchema) -> bool:
    """INT96 and the old TIMESTAMP_MILLIS and _MICROS are UTC, but pyarrow gives them no zone."""
    kind = column.logical_type
    return column.physical_type == "INT96" or (
        kind.type == "TIMESTAMP" and json.loads(kind.to_json())["isAdjustedToUTC"]
    )


def _in_utc(times: pa.Array) -> pa.Array:
    is_time = pa.types.is_timestamp(times.type)
    return times.cast(pa.timestamp(times.type.unit, "UTC")) if is_time else times
