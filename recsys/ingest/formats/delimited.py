"""Read a CSV file strictly: nothing is padded, cut or swallowed.

pyarrow reads a block of text that has a tidy row on each line. It knows no line numbers and
forgives stray quotes, so Python's csv reads any other block.
"""

import codecs
import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import eq

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys.config.inputs import SPACES, Column, Input
from recsys.errors import InputError
from recsys.ingest.chunks import MAX_ROW_LENGTH, BrokenRow, Chunk, Part, shown
from recsys.ingest.files import File
from recsys.ingest.formats.layout import Layout, column_names, split_rows
from recsys.ingest.formats.opening import Block, read_blocks, too_long
from recsys.ingest.formats.stray_quotes import StrayQuotes
from recsys.ingest.formats.workbook import LINE_BREAK
from recsys.ingest.names import locate

_RULER = re.compile(r"--[-+]*")
_STAND_IN = b"\x1e"  # for a separator of several characters


class DelimitedReader:
    def __init__(self, file: File, spec: Input, layout: Layout, is_sheet: bool = False) -> None:
        self.file, self.spec, self.layout, self.is_sheet = file, spec, layout, is_sheet
        self.separator = " " if layout.separator == SPACES else layout.separator
        self.quote = "" if spec.quote == "none" or len(self.separator) > 1 else spec.quote or '"'
        # A sheet may have notes beside its table.
        self.width = len(layout.header if is_sheet and layout.header else column_names(layout))
        self.strays = StrayQuotes(self.separator, self.width)

    def chunks(self, wanted: Sequence[Column], part: Part | None) -> Iterator[Chunk]:
        at: dict[Column, int] = {each: each for each in wanted if isinstance(each, int)}
        at |= locate([c for c in wanted if c not in at], column_names(self.layout), self.file)
        positions = sorted(set(at.values())) or [0]
        blocks = read_blocks(self.file, self.spec, part, self.layout.first_row)
        for block in blocks:
            chunk = self._tidy(block, positions) or self._row_by_row(block, blocks, positions)
            chunk.cells = {column: chunk.cells[position] for column, position in at.items()}
            yield chunk

    def has_a_row_per_line(self, content: bytes) -> bool:
        """No quote is left open, or followed by text, and no line ending is escaped."""
        if not any(mark and mark.encode() in content for mark in (self.quote, self.spec.escape)):
            return True
        q, s = (f"\\x{{{ord(each[0]):x}}}" for each in (self.quote or "\n", self.separator))
        escape, escaped = (r"\\", r"|\\.") if self.spec.escape else ("", "")
        quoted = rf"{q}(?:[^{q}\n{escape}]|{q}{q}{escaped})*{q}|" if self.quote else ""
        bare = rf"(?:[^{q}{s} \n{escape}]{escaped})(?:[^{s}\n{escape}]{escaped})*"
        return _matches(content, rf"^(?: *(?:{quoted}{bare})?(?:[{s}\n]|$))*$")

    def _tidy(self, block: Block, positions: list[int]) -> Chunk | None:
        content, separator = block.content.rstrip(b"\n"), self.separator.encode()
        after_spaces = separator + b" " in content or b"\n " in content or content[:1] == b" "
        if (
            self.layout.separator == SPACES
            or not self.separator.isascii()
            or content.startswith(codecs.BOM_UTF8)
            or (self.quote and after_spaces and _matches(content, self._quote_after_spaces))
            or not self.has_a_row_per_line(content)
            or _matches(content, self._heading_start)
            or (len(separator) > 1 and (_STAND_IN in content or self.spec.escape))
        ):
            return None
        if len(separator) > 1:
            content, separator = content.replace(separator, _STAND_IN), _STAND_IN
        padding = range(self.width, self.layout.usual_width)
        names = list(map(str, range(self.width + len(padding))))
        read = [names[at] for at in (*positions, *padding)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator.decode(),
                    quote_char=self.quote or False,
                    escape_char=self.spec.escape or False,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(read, pa.string()), include_columns=read
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = {int(name): table[name].combine_chunks() for name in read}
        chunk = self._chunk(cells, block.first_line + np.arange(len(table)))
        blank = (pc.equal(chunk.cells[at], "") for at in positions)
        overlong = (pc.not_equal(chunk.cells[at], "") for at in padding)
        untidy = reduce(pc.or_, overlong, reduce(pc.and_, blank))
        return None if pc.any(untidy).as_py() else chunk

    @property
    def _heading_start(self) -> str:
        """What any line that `_is_heading` starts with."""
        first = [re.escape(_bare(name)) for name in (self.layout.header or [])[:1]]
        padding, end = r"[\x{feff}\t\v \"']*", f"\\x{{{ord(self.separator[0]):x}}}"
        return rf"(?im)^{padding}(?:{'|'.join([*first, _RULER.pattern])}){padding}(?:{end}|$)"

    def _is_heading(self, row: list[str]) -> bool:
        """A repeat of the header, as where files were joined, or the dashes under one."""
        header = self.layout.header or []
        if row[0].lstrip().startswith("--"):
            return all(_RULER.fullmatch(cell.strip()) for cell in row)
        return len(row) == len(header) and all(map(eq, map(_bare, row), map(_bare, header)))

    @property
    def _quote_after_spaces(self) -> str:
        return rf"(?:^|[\n\x{{{ord(self.separator):x}}}]) +{self.quote}"

    def _row_by_row(self, block: Block, later: Iterator[Block], positions: list[int]) -> Chunk:
        """A row that the block leaves open goes on in the `later` ones."""
        layout, width = self.layout, self.width
        # Spreadsheets pad rows with empty cells, but they pad all of them alike.
        padded_widths = {len(layout.header or []), layout.usual_width}
        number, rows, numbers, broken = block.first_line, [], [], []
        for row, lines in self._rows(block, later):
            if len(lines) > 1 and not self.spec.quote:
                self._refuse_swallowed_rows(row, lines, number)
            if not "".join(row).strip() or self._is_heading(row):
                pass
            elif len(row) == width or (
                len(row) > width and len(row) in padded_widths and not "".join(row[width:]).strip()
            ):
                rows.append(tuple(row))  # the garbage collector would keep walking lists
                numbers.append(number)
            else:
                broken.append(BrokenRow(number, self._misfit(row), "".join(lines).rstrip("\n")))
            number += len(lines)
        cells = {at: pa.array([row[at] for row in rows], pa.string()) for at in positions}
        return self._chunk(cells, np.array(numbers, np.int64), broken)

    def _rows(self, block: Block, later: Iterator[Block]) -> Iterator[tuple[list[str], list[str]]]:
        """Each row's cells, and its lines."""
        waiting, taken = deque(block.content.splitlines(keepends=True)), list[str]()
        number, length = block.first_line, 0

        def lines() -> Iterator[str]:
            nonlocal length
            while waiting or taken:
                if not waiting:
                    if not (more := next(later, None)):
                        return
                    waiting.extend(more.content.splitlines(keepends=True))
                taken.append(waiting.popleft().decode())
                if (length := length + len(taken[-1])) > MAX_ROW_LENGTH + 1:
                    raise too_long(self.file, "line", number)
                yield taken[-1]

        try:
            for row in split_rows(lines(), self.layout.separator, self.spec):
                yield row, taken
                number, taken, length = number + len(taken), [], 0
        except csv.Error:
            raise InputError(
                f"{self.file}, line {number}: a quote is not closed, or text follows the closing "
                "quote. Double any quote inside a quoted value, or set `escape: \\` if the file "
                'writes \\", or `quote: none` if its quotes are plain text.'
            ) from None

    def _chunk(
        self, cells: dict[int, pa.Array], numbers: np.ndarray, broken: Sequence[BrokenRow] = ()
    ) -> Chunk:
        if self.is_sheet:
            cells = {at: pc.replace_substring(each, LINE_BREAK, "\n") for at, each in cells.items()}
        origin = f"{self.file}, {'row' if self.is_sheet else 'line'}"
        trimmed: dict[Column, pa.Array] = {at: pc.utf8_trim_whitespace(cells[at]) for at in cells}
        return Chunk(origin, trimmed, numbers, broken, self.separator != ";")

    def _misfit(self, row: list[str]) -> str:
        title = "" if self.layout.header else "; `skip_lines` passes over a title"
        return (
            f"the row has {len(row)} cell{'s' * (len(row) != 1)}, not {self.width}. A value that "
            f"holds the separator ({self.layout.separator!r}) or a line break needs quotes{title}."
        )

    def _refuse_swallowed_rows(self, row: list[str], lines: list[str], number: int) -> None:
        if (at := self.strays.swallowing_cell(row, lines[0])) is not None:
            name = dict(enumerate(self.layout.header or [])).get(at, f"column {at}")
            raise InputError(
                f"{self.file}, line {number}: {name} {shown(row[at])} holds a line break and what "
                f"look like whole rows, up to a quote on line {number + len(lines) - 1}. Set "
                "`quote: none` if the file's quotes are plain text, or `quote: '\"'` if this is "
                "one value."
            )


def _bare(name: str) -> str:
    return name.strip("\ufeff\t\v \"'").lower()


def _matches(content: bytes, pattern: str) -> bool:
    """By RE2, whose time is linear in the text."""
    return pc.match_substring_regex(pa.scalar(content).cast(pa.string()), pattern).as_py()
