"""Stream the rows of a CSV file, strictly: nothing is padded, cut or swallowed."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow.compute as pc

from recsys.config.inputs import SPACES, Column, Input
from recsys.errors import InputError
from recsys.ingest.chunks import MAX_TEXT_LENGTH, BrokenRow, Chunk, Row, in_chunks, shown
from recsys.ingest.files import read_lines
from recsys.ingest.layout import Layout, column_names, split_rows
from recsys.ingest.names import locate
from recsys.ingest.stray_quotes import StrayQuotes
from recsys.storage import Place


def read_delimited(
    file: Place, spec: Input, layout: Layout, wanted: Sequence[Column]
) -> Iterator[Chunk]:
    positions: dict[Column, int] = {each: each for each in wanted if isinstance(each, int)}
    positions |= locate([c for c in wanted if c not in positions], column_names(layout), file)
    for chunk in in_chunks(_checked_rows(file, spec, layout), positions):
        chunk.cells = {name: pc.utf8_trim_whitespace(cell) for name, cell in chunk.cells.items()}
        chunk.point_is_decimal = layout.separator != ";"
        yield chunk


def _checked_rows(file: Place, spec: Input, layout: Layout) -> Iterator[Row | BrokenRow]:
    width = len(column_names(layout))
    # Spreadsheets pad rows with empty cells, but they pad all of them alike.
    padded_widths = {len(layout.header or []), layout.usual_width}
    last_line = spec.skip_lines + layout.first_row
    first_line = ""
    strays = StrayQuotes(" " if layout.separator == SPACES else layout.separator, width)

    def counted_lines() -> Iterator[str]:
        nonlocal last_line, first_line
        for line in islice(read_lines(file, spec), layout.first_row, None):
            last_line += 1
            if last_line == number:
                first_line = line
            yield line

    number = last_line + 1
    try:
        for row in split_rows(counted_lines(), layout.separator, spec):
            if last_line > number and not spec.quote:
                at = strays.swallowing_cell(row, first_line)
                if at is not None:
                    problem = _swallowing_problem(row[at], at, layout, last_line)
                    raise InputError(f"{file}, line {number}: {problem}")
            text = "".join(row)
            if not text or text.isspace() or row == layout.header:
                pass
            elif len(row) == width or (
                len(row) > width and len(row) in padded_widths and not "".join(row[width:]).strip()
            ):
                yield number, len(text) + len(row), row
            else:
                problem = _width_problem(len(row), width, layout)
                yield BrokenRow(number, problem, layout.separator.join(row))
            number = last_line + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: {_quoting_problem(error)}") from None


def _width_problem(found: int, width: int, layout: Layout) -> str:
    title = "" if layout.header else "; `skip_lines` passes over a title"
    return (
        f"the row has {found} cell{'s' * (found != 1)}, not {width}. A value that holds the "
        f"separator ({layout.separator!r}) or a line break needs quotes{title}."
    )


def _swallowing_problem(value: str, at: int, layout: Layout, last_line: int) -> str:
    name = dict(enumerate(layout.header or [])).get(at, f"column {at}")
    return (
        f"{name} {shown(value)} holds a line break and what look like whole rows, up to a quote "
        f"on line {last_line}. Set `quote: none` if the file's quotes are plain text, or "
        "`quote: '\"'` if this is one value."
    )


def _quoting_problem(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a value is over the limit of {MAX_TEXT_LENGTH:,} characters, or a quote is open."
    return (
        "a quote is not closed, or text follows the closing quote. Double any quote inside a "
        'quoted value, or set `escape: \\` if the file writes \\", or `quote: none` if its '
        "quotes are plain text."
    )
