"""Find the separator and header of a CSV file or one of its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from recsys.config.inputs import SPACES, Column, Input
from recsys.errors import InputError
from recsys.ingest.chunks import MAX_ROW_LENGTH, MAX_TEXT_LENGTH
from recsys.ingest.files import File
from recsys.ingest.formats.opening import read_blocks
from recsys.ingest.names import are_usual_names, locate, matches

SAMPLE_LINES = 100
# Rarest in ordinary text first, so that 1;2;3,5 is cut at the semicolons.
SEPARATORS = ("\t", "::", ";", "|", ",", SPACES)
_HEADER_FIX = (
    "Check the header, `separator` and `format`; a file without a header takes positions from 0."
)


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str] | None
    first_row: int
    """How many lines the title and header take."""
    usual_width: int
    """The number of cells in most of the first rows."""


def sample_lines(file: File, spec: Input) -> list[str]:
    """Fewer than SAMPLE_LINES if they are very long."""
    with closing(read_blocks(file, spec, size=2**16)) as blocks:
        lines = (line for block in blocks for line in block.content.splitlines(keepends=True))
        sample, length = [], 0
        for line in islice(lines, SAMPLE_LINES):
            sample.append(line.decode())
            if (length := length + len(line)) > MAX_TEXT_LENGTH:
                break
        return sample


def split_rows(lines: Iterable[str], separator: str, spec: Input) -> Iterator[list[str]]:
    if separator == SPACES:
        lines, separator = (line.strip() + "\n" for line in lines), " "
    if len(separator) > 1:
        return (line.rstrip("\r\n").split(separator) for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_LENGTH))
    return csv.reader(
        lines,
        delimiter=separator,
        quotechar=None if spec.quote == "none" else spec.quote or '"',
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
    lines: Sequence[str], spec: Input, score: Callable[[list[str]], int], enough: int
) -> Layout | None:
    """The header is the first line that scores enough, or else highest. Above it is a title."""
    best, best_rank = None, (0, False, 0)
    for index, line in enumerate(lines):
        # A quoted name may hold line breaks.
        ends = (end for end in range(index + 2, index + 6) if lines[end - 1 : end])
        closing_ends = (end for end in ends if not "".join(lines[index:end]).count('"') % 2)
        is_open = spec.quote != "none" and line.count('"') % 2 and re.search(r'(^|\W)"[^"]*$', line)
        end = next(closing_ends, index + 1) if is_open else index + 1
        for separator in [spec.separator] if spec.separator else reversed(SEPARATORS):
            for header in sample_rows(lines[index:end], separator, spec)[:1]:
                # A title can hold the names as words, so spaces are the last resort.
                rank = (score(header), separator != SPACES, len(header))
                if rank[0] and rank > best_rank:
                    best, best_rank = (
                        (separator, header, index + 1 + "".join(header).count("\n")),
                        rank,
                    )
        if best_rank[0] >= enough and (best_rank[1] or spec.separator):
            break
    if best is None:
        return None
    return Layout(*best, _usual_width(sample_rows(lines[best[2] :], best[0], spec)))


def layouts_without_header(lines: Sequence[str], spec: Input, least_width: int) -> list[Layout]:
    """Those whose separator cuts most lines into the same number of cells, the likeliest first."""
    ranked = []
    for separator in [spec.separator] if spec.separator else SEPARATORS:
        rows = sample_rows(lines, separator, spec)
        width = _usual_width(rows)
        rank = (width >= least_width, sum(len(row) == width for row in rows))
        # Spaces may also stand inside a lone id, or round the real separator.
        only_padding = separator == SPACES and (
            least_width == 1 or any(cell in SEPARATORS[:-1] for row in rows for cell in row)
        )
        if spec.separator or (width > 1 and not only_padding):
            ranked.append((rank, Layout(separator, None, 0, width)))
    best = max((rank for rank, _ in ranked), default=None)
    return [layout for rank, layout in ranked if rank == best] or [Layout(",", None, 0, 1)]


def find_layout(file: File, spec: Input, wanted: Sequence[Column]) -> Layout | None:
    """None for a file without text."""
    lines = sample_lines(file, spec)
    if len(lines) < SAMPLE_LINES and not "".join(lines).strip():
        return None
    if spec.columns.by_position():
        return _positional_layout(file, lines, spec)

    def named(row: list[str]) -> int:
        return sum(bool(matches(name, row)) for name in wanted)

    layout = layout_with_header(lines, spec, named, len(wanted))
    if layout is None:
        # No line names a wanted column; the first one tells the user what the file has.
        separator = layouts_without_header(lines, spec, 2)[0].separator
        layout = Layout(separator, next(iter(sample_rows(lines, separator, spec)), []), 1, 0)
        try:
            locate(wanted, layout.header or [], file)
        except InputError as error:
            raise InputError(f"{error} {_HEADER_FIX}") from None
    locate(wanted, layout.header or [], file)
    return layout


def _positional_layout(file: File, lines: Sequence[str], spec: Input) -> Layout:
    last = max(int(column) for _, column in spec.columns.mapped())
    layout, *rivals = layouts_without_header(lines, spec, last + 1)
    if layout.usual_width <= last:
        raise InputError(
            f"{file} has no column at position {last}: its rows have {layout.usual_width} cells, "
            "counted from 0. Check `columns`, `separator` and `quote`."
        )
    for rival in rivals:
        if rival.usual_width > layout.usual_width:
            raise InputError(
                f"{file} could be separated by {layout.separator!r} or by {rival.separator!r}. "
                "Set `separator`."
            )
    first_row = next(iter(sample_rows(lines, layout.separator, spec)), [])
    if are_usual_names(first_row) and not any(cell.strip().isdigit() for cell in first_row):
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
