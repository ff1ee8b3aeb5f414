"""Read Parquet, ORC and Arrow files with pyarrow, which takes nanosecond times and unsigned ids."""

import faulthandler
import json
import multiprocessing
import os
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc
import pyarrow.parquet as pq

from recsys.config.inputs import Column, Input
from recsys.ingest.chunks import CHUNK_BYTES, Chunk, Part
from recsys.ingest.files import File
from recsys.ingest.formats.opening import Opened, opened
from recsys.ingest.nested import Path, dotted, field_at, leaves, paths_of, unnested, within_lists
from recsys.ingest.times import INSTANT

CHUNK_ROWS = 250_000
# In ORC, Spark writes an instant as its clock shows it, and a local time as a number.
_SPARKS_TYPE = b"spark.sql.catalyst.type"
_SPARKS_TIMES = {b"timestamp": INSTANT, b"timestamp_ntz": pa.timestamp("us")}
Batches = Iterator[tuple[int, pa.RecordBatch]]
"""Each with the number of rows before it."""


def columnar_names(file: File, spec: Input) -> list[str]:
    with opened(file, spec) as found:
        return dotted(_leaves(file.delta.schema if file.delta else _open(found)[1], spec))


def read_columnar(
    file: File, spec: Input, wanted: Sequence[Column], part: Part | None
) -> Iterator[Chunk]:
    with opened(file, spec) as found:
        reader, schema = _open(found)
        paths = paths_of(wanted, _leaves(file.delta.schema if file.delta else schema, spec), file)
        tops, part = sorted({path[0] for path in paths.values()}), part or Part(0, file.size)
        types: dict[Path, pa.DataType] = {}
        if file.delta:
            batches = _row_groups(reader, file.delta.stored_names(schema, tops), part, file.size)
        elif found.format == "parquet":
            stored = {path: _stored(reader, path) for path in paths.values()}
            names = [column.path for columns in stored.values() for column in columns]
            types = {path: INSTANT for path in stored if _is_instant(stored[path][-1])}
            batches = _row_groups(reader, list(dict.fromkeys(names)), part, file.size)
        elif found.format == "orc":
            noted = {path: field_at(schema, path).metadata or {} for path in paths.values()}
            kinds = {
                path: _SPARKS_TIMES.get(each.get(_SPARKS_TYPE, b"")) for path, each in noted.items()
            }
            types = {path: kind for path, kind in kinds.items() if kind}
            batches = _stripes(found.stream, tops)
        else:
            batches = _record_batches(reader)
        for before, batch in batches:
            rows, numbers = batch.to_struct_array(), before + 1 + np.arange(len(batch))
            if file.delta:
                rows, numbers = file.delta.live_rows(rows, numbers, tops)
            chunk = unnested(f"{file}, row", rows, numbers, paths, spec.columns)
            for column, path in paths.items():
                if path in types:
                    as_time = partial(pc.cast, target_type=types[path], safe=False)
                    chunk.cells[column] = within_lists(as_time, chunk.cells[column])
            yield chunk


def _leaves(schema: pa.Schema, spec: Input) -> list[Path]:
    return list(leaves(schema, list({column: None for _, column in spec.columns.mapped()})))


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
    stream.seek(-8, os.SEEK_END)
    stream.seek(-8 - int.from_bytes(stream.read(4), "little"), os.SEEK_END)
    footer = stream.read().replace(b"ARROW:schema", b"ARROW:unread")
    return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


def _stored(parquet: pq.ParquetFile, path: Path) -> list[pq.ColumnSchema]:
    """Parquet's own paths have more steps, for the levels of a list, and a map has two columns."""
    is_key = pa.types.is_map(field_at(parquet.schema_arrow, path).type)

    def holds(stored: list[str]) -> bool:
        steps = iter(stored)
        return stored[0] == path[0] and all(step in steps for step in path[: len(path) - is_key])

    found = [(len(own), at) for at, own in enumerate(parquet.reader.column_paths) if holds(own)]
    return [parquet.schema.column(at) for _, at in (found if is_key else [min(found)])]


def _row_groups(parquet: pq.ParquetFile, names: list[str], part: Part, size: int) -> Batches:
    groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
    starts = accumulate((group.num_rows for group in groups), initial=0)
    for at, (group, before) in enumerate(zip(groups, starts, strict=False)):
        if group.num_rows and part.start <= at * size // len(groups) < part.end:
            rows = min(CHUNK_ROWS, 1 + group.num_rows * CHUNK_BYTES // (1 + group.total_byte_size))
            for batch in parquet.iter_batches(rows, [at], names, use_threads=False):
                yield before, batch
                before += len(batch)


def _record_batches(reader: pa.ipc.RecordBatchFileReader) -> Batches:
    before = 0
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        for start in range(0, len(batch), CHUNK_ROWS):
            yield before + start, batch.slice(start, CHUNK_ROWS)
        before += len(batch)


def _stripes(stream: BinaryIO, names: list[str]) -> Batches:
    """A child turns a copy into an Arrow file, since pyarrow 14 aborts on a stripe that fails."""

    def convert() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        faulthandler.disable()
        orc = pyarrow.orc.ORCFile(copy)
        stripes = (orc.read_stripe(at, names) for at in range(orc.nstripes))
        first = next(stripes, pa.record_batch([]))
        with pa.ipc.new_file(converted, first.schema) as writer:
            for stripe in chain([first], stripes):
                writer.write_batch(stripe)
        converted.flush()

    with TemporaryFile() as copy, TemporaryFile() as converted:
        stream.seek(0)
        shutil.copyfileobj(stream, copy)
        copy.flush()
        child = multiprocessing.get_context("fork").Process(target=convert)
        child.start()
        child.join()
        if child.exitcode:
            raise OSError("a stripe is damaged")
        yield from _record_batches(pa.ipc.open_file(converted))


def _is_instant(column: pq.ColumnSchema) -> bool:
    """INT96 and the old TIMESTAMP_MILLIS and _MICROS are UTC, but pyarrow gives them no zone."""
    kind = column.logical_type
    return column.physical_type == "INT96" or (
        kind.type == "TIMESTAMP" and json.loads(kind.to_json())["isAdjustedToUTC"]
    )
