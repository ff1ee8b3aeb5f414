"""Read CSV and its relatives strictly: find the separator and header, then stream the rows."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow.compute as pc

from recsys.config.inputs import SPACES, Column, Input
from recsys.errors import InputError
from recsys.inputs.chunks import MAX_TEXT_LENGTH, BrokenRow, Chunk, Row, in_chunks
from recsys.inputs.files import read_lines
from recsys.inputs.names import guess_columns, locate, matches

SAMPLE_LINES = 100
# Rarest in ordinary text first, so that 1;2;3,5 is cut at the semicolons.
SEPARATORS = ("\t", "::", ";", "|", ",", SPACES)


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    first_row: int
    """How many lines the title and header take."""
    usual_width: int
    """The number of cells in most of the first rows."""


def sample_lines(file: Path, spec: Input) -> list[str]:
    with closing(read_lines(file, spec)) as lines:
        return list(islice(lines, SAMPLE_LINES))


def split_rows(lines: Iterable[str], separator: str, spec: Input) -> Iterator[list[str]]:
    if separator == SPACES:
        lines, separator = (line.strip() + "\n" for line in lines), " "
    if len(separator) > 1:
        return (line.rstrip("\r\n").split(separator) for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_TEXT_LENGTH))
    return csv.reader(
        lines,
        delimiter=separator,
        quotechar=None if spec.quote == "none" else spec.quote,
        quoting=csv.QUOTE_NONE if spec.quote == "none" else csv.QUOTE_MINIMAL,
        escapechar=spec.escape,
        skipinitialspace=True,
        strict=True,
    )


def sample_rows(lines: Sequence[str], separator: str, spec: Input) -> list[list[str]]:
    """The rows that are not empty, up to the first that is cut off or broken."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(row for row in split_rows(lines, separator, spec) if "".join(row).strip())
    return rows


def _usual_width(rows: Sequence[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def layout_with_header(
    lines: Sequence[str], spec: Input, score: Callable[[list[str]], int]
) -> Layout | None:
    """The header is the first line that scores highest; a title may stand above it."""
    best, best_rank = None, (0, False, 0, 0)
    for index, line in enumerate(lines):
        for separator in [spec.separator] if spec.separator else reversed(SEPARATORS):
            for header in sample_rows([line], separator, spec):
                # A title can hold the names as words, so spaces are the last resort.
                rank = (score(header), separator != SPACES, -index, len(header))
                if rank[0] and rank > best_rank:
                    best, best_rank = (separator, header, index + 1), rank
    if best is None:
        return None
    return Layout(*best, _usual_width(sample_rows(lines[best[2] :], best[0], spec)))


def layout_without_header(lines: Sequence[str], spec: Input, least_width: int) -> Layout:
    """The separator is the one that cuts most lines into the same number of cells."""
    best, best_rank = Layout(",", None, 0, 1), (False, False, 0)
    for separator in [spec.separator] if spec.separator else SEPARATORS:
        rows = sample_rows(lines, separator, spec)
        width = _usual_width(rows)
        steady = sum(len(row) == width for row in rows)
        rank = (width >= least_width, separator != SPACES, steady)
        if spec.separator or (width > 1 and rank > best_rank):
            best, best_rank = Layout(separator, None, 0, width), rank
    return best


def find_layout(file: Path, spec: Input, wanted: Sequence[Column]) -> Layout | None:
    """None for a file without text."""
    lines = sample_lines(file, spec)
    if len(lines) < SAMPLE_LINES and not "".join(lines).strip():
        return None
    if spec.columns.by_position():
        return _positional_layout(file, lines, spec)
    layout = layout_with_header(lines, spec, lambda row: sum(bool(matches(n, row)) for n in wanted))
    if layout and layout.header and all(matches(name, layout.header) for name in wanted):
        return layout
    separator = (layout or layout_without_header(lines, spec, 2)).separator
    header = layout.header if layout else next(iter(sample_rows(lines, separator, spec)), None)
    try:
        locate(wanted, header or [], file)
    except InputError as error:
        fix = "Check `columns` and `separator`; a file without a header takes positions from 0."
        raise InputError(f"{error} {fix}") from None
    return layout


def _positional_layout(file: Path, lines: Sequence[str], spec: Input) -> Layout:
    last = max(int(column) for _, column in spec.columns.mapped())
    layout = layout_without_header(lines, spec, last + 1)
    if layout.usual_width <= last:
        raise InputError(
            f"{file} has no column at position {last}: its rows have {layout.usual_width}, "
            "counted from 0. Check `columns`, `separator` and `quote`."
        )
    first_row = next(iter(sample_rows(lines, layout.separator, spec)), [])
    if len(guess_columns(first_row)) > 1 and not any(cell.strip().isdigit() for cell in first_row):
        raise InputError(
            f"{file} starts with a header ({', '.join(first_row[:4])}). Give `columns` by name, "
            "or set `skip_lines`."
        )
    return layout


def column_names(layout: Layout) -> list[str]:
    """Without a header, the columns are _c0, _c1 and so on, as in Spark."""
    if layout.header is None:
        return [f"_c{position}" for position in range(layout.usual_width)]
    last_named = max(index for index, name in enumerate(layout.header) if name.strip())
    return [name.strip() for name in layout.header[: last_named + 1]]


def read_delimited(
    file: Path, spec: Input, layout: Layout, wanted: Sequence[Column]
) -> Iterator[Chunk]:
    positions: dict[Column, int] = {each: each for each in wanted if isinstance(each, int)}
    positions |= locate([c for c in wanted if c not in positions], column_names(layout), file)
    for chunk in in_chunks(_checked_rows(file, spec, layout), positions):
        chunk.cells = {name: pc.utf8_trim_whitespace(cell) for name, cell in chunk.cells.items()}
        chunk.point_is_decimal = layout.separator != ";"
        yield chunk


def _checked_rows(file: Path, spec: Input, layout: Layout) -> Iterator[Row | BrokenRow]:
    width = len(column_names(layout))
    # Spreadsheets pad rows with empty cells, but they pad all of them alike.
    padded_widths = {len(layout.header or []), layout.usual_width}
    last_line = spec.skip_lines + layout.first_row

    def counted_lines() -> Iterator[str]:
        nonlocal last_line
        for line in islice(read_lines(file, spec), layout.first_row, None):
            last_line += 1
            yield line

    number = last_line + 1
    try:
        for row in split_rows(counted_lines(), layout.separator, spec):
            text = "".join(row)
            if not text or text.isspace() or row == layout.header:
                pass
            elif len(row) == width or (
                len(row) > width and len(row) in padded_widths and not "".join(row[width:]).strip()
            ):
                yield number, len(text) + len(row), row
            else:
                problem = (
                    f"the row has {len(row)} cells, not {width}. Put quotes round a value that "
                    "holds the separator or a line break, and check `separator`."
                )
                yield BrokenRow(number, problem, layout.separator.join(row))
            number = last_line + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: {_quoting_problem(error)}") from None


def _quoting_problem(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a value is over the limit of {MAX_TEXT_LENGTH:,} characters, or a quote is open."
    return (
        "a quote is not closed, or text follows the closing quote. Double any quote inside a "
        'quoted value, or set `escape: \\` if the file writes \\", or `quote: none` if its '
        "quotes are plain text."
    )
