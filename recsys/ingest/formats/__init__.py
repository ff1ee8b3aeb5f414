"""One way to read a file of any format, with the columns that its folders' names add."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa

from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.ingest.checking import RowChecker
from recsys.ingest.chunks import Chunk, Part
from recsys.ingest.files import File
from recsys.ingest.formats.columnar import columnar_names, read_columnar
from recsys.ingest.formats.delimited import DelimitedReader
from recsys.ingest.formats.json_records import JsonReader
from recsys.ingest.formats.layout import column_names, find_layout
from recsys.ingest.formats.opening import format_of, read_blocks
from recsys.ingest.formats.workbook import with_dialect
from recsys.ingest.names import locate, matches

Piece = tuple[File, Part | None]


def first_names(files: Sequence[File], spec: Input) -> list[str]:
    """The columns of the first file that has any, which must include the mapped ones."""
    for file in files:
        if names := names_in(file, spec):
            if not (spec.columns.by_position() and names[0] == "_c0"):
                locate([column for _, column in spec.columns.mapped()], names, file)
            return names
    raise InputError(f"{spec.path} has no rows. Check `path` and `format`.")


def read_pieces(checker: RowChecker, pieces: Iterable[Piece]) -> Iterator[pa.RecordBatch]:
    """Checked rows. A file's first rows tell a later part whether days or months come first."""
    read = partial(read_chunks, spec=checker.spec, wanted=checker.wanted)
    return checker.check(
        (read(file, part=part), islice(read(file), bool(part and part.start)))
        for file, part in pieces
    )


def names_in(file: File, spec: Input) -> list[str]:
    """The file's columns; none if it is empty."""
    names = _own_names(file, spec)
    return names and names + [key for key in file.columns if not matches(key, names)]


def read_chunks(
    file: File, spec: Input, wanted: Sequence[Column], part: Part | None = None
) -> Iterator[Chunk]:
    """`part` is for Parquet, or for a file whose parts `count_lines` accepts."""
    constants = {
        column: list(file.columns.values())[found[0]]
        for column in wanted
        if (found := matches(column, list(file.columns)))
    }
    own_names = _own_names(file, spec) if constants else []
    constants = {name: value for name, value in constants.items() if not matches(name, own_names)}
    stored = [column for column in wanted if column not in constants]
    chunks: Iterator[Chunk] = iter([])
    match found_format := file.size and format_of(file, spec):
        case "json":
            chunks = JsonReader(file, spec).chunks(stored, part)
        case "csv" | "xlsx" if reader := _delimited(file, spec, found_format):
            chunks = reader.chunks(stored, part)
        case "parquet" | "orc" | "arrow":
            chunks = read_columnar(file, spec, stored, part)
    for chunk in chunks:
        for column, value in constants.items():
            chunk.cells[column] = pa.repeat(pa.scalar(value, pa.string()), len(chunk.numbers))
        yield chunk


def count_lines(file: File, spec: Input, part: Part) -> int | None:
    """Of a part of a text file. None if a row may go on past the end of its line."""
    is_json = format_of(file, spec) == "json"
    reader = None if is_json else _delimited(file, spec, "csv")
    if not (reader or (is_json and not JsonReader(file, spec).is_document)):
        return None
    count, skip = 0, reader.layout.first_row if reader and not part.start else 0
    unskipped = spec.model_copy(update={"skip_lines": 0}) if part.start else spec
    for block in read_blocks(file, unskipped, part, skip):
        if reader and not reader.has_a_row_per_line(block.content):
            return None
        count = block.first_line - 1 + block.content.count(b"\n")
    return count if count or part.start else None


def _delimited(file: File, spec: Input, found_format: str) -> DelimitedReader | None:
    spec = with_dialect(spec, found_format)
    mapped = [column for _, column in spec.columns.mapped()]
    stored = [column for column in mapped if not matches(column, list(file.columns))]
    layout = find_layout(file, spec, stored or mapped)
    return DelimitedReader(file, spec, layout, found_format == "xlsx") if layout else None


def _own_names(file: File, spec: Input) -> list[str]:
    match found_format := file.size and format_of(file, spec):
        case "json":
            return JsonReader(file, spec).names()
        case "csv" | "xlsx" if reader := _delimited(file, spec, found_format):
            return column_names(reader.layout)
        case "parquet" | "orc" | "arrow":
            return columnar_names(file, spec)
    return []
