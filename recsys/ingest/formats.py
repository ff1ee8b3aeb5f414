"""One way to read a file of any format, with the columns that its folders' names add."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from recsys.config.inputs import Column, Input
from recsys.ingest.chunks import Chunk
from recsys.ingest.delimited import read_delimited
from recsys.ingest.files import format_of, partition_values
from recsys.ingest.json_lines import json_names, read_json_lines
from recsys.ingest.layout import Layout, column_names, find_layout
from recsys.ingest.names import matches
from recsys.ingest.parquet import parquet_names, read_parquet
from recsys.storage import Place


def _layout(file: Place, spec: Input) -> Layout | None:
    folders = list(partition_values(file))
    mapped = [column for _, column in spec.columns.mapped()]
    return find_layout(file, spec, [c for c in mapped if not matches(c, folders)] or mapped)


def _own_names(file: Place, spec: Input) -> list[str]:
    match format_of(file, spec):
        case "parquet":
            return parquet_names(file) if file.stat().st_size else []
        case "jsonl":
            return json_names(file, spec)
        case _:
            layout = _layout(file, spec)
            return column_names(layout) if layout else []


def names_in(file: Place, spec: Input) -> list[str]:
    """The file's columns; none if it is empty."""
    names = _own_names(file, spec)
    return names and names + [key for key in partition_values(file) if not matches(key, names)]


def read_chunks(
    file: Place, spec: Input, wanted: Sequence[Column], part: int = 0, parts: int = 1
) -> Iterator[Chunk]:
    """Only Parquet can be read in several parts."""
    folders = partition_values(file)
    own_names = _own_names(file, spec) if folders else []
    constants = {
        column: list(folders.values())[found[0]]
        for column in wanted
        if (found := matches(column, list(folders))) and not matches(column, own_names)
    }
    stored = [column for column in wanted if column not in constants]
    chunks: Iterator[Chunk] = iter([])
    match format_of(file, spec):
        case "parquet" if file.stat().st_size:
            chunks = read_parquet(file, stored, part, parts)
        case "jsonl":
            chunks = read_json_lines(file, spec, stored)
        case "csv" if layout := _layout(file, spec):
            chunks = read_delimited(file, spec, layout, stored)
    for chunk in chunks:
        for column, value in constants.items():
            chunk.cells[column] = pa.repeat(pa.scalar(value, pa.string()), len(chunk.numbers))
        yield chunk
