"""Tell a quoted value with line breaks from whole rows between two quotes that are plain text."""

import re
from dataclasses import dataclass
from functools import cached_property

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_NUMBER_OR_TIME = re.compile(r"\s*[+-]?\d[\d.,:/ TZ+-]*")
_WITH_A_DIGIT = re.compile(r".*\d.*")


@dataclass
class StrayQuotes:
    """Judges the rows of one file that span several lines."""

    separator: str
    width: int
    writer_quotes: bool = False
    """An earlier value was rightly quoted, so that a few lines like rows are chance."""

    def swallowing_cell(self, row: list[str], first_line: str) -> int | None:
        """The position of the value that seems to hold other rows."""
        at = next((at for at, cell in enumerate(row) if _LINE_BREAK.search(cell)), None)
        if at is None:
            return None
        first, *others = self._unquoted(row)
        others = [line for line in others if "".join(line).strip()]
        spaced = f"{self.separator} " in first_line.partition('"')[0]
        rows = [line for line in others if self._is_row(line, first, at, spaced)]
        count, share = (2, 0.75) if self.writer_quotes and self.separator != "\t" else (1, 0.5)
        enough = max(count + (len(first) != self.width), share * len(others))
        if len(rows) >= enough:
            return at
        self.writer_quotes = True
        return None

    @cached_property
    def _bare_separator(self) -> re.Pattern[str]:
        """Not before a space or a line's end, and not within 1,000."""
        thousands = r"(?!(?<=\d,)\d{3}\b)" if self.width == 2 else ""
        return re.compile(re.escape(self.separator) + r"(?=\S)" + thousands)

    def _unquoted(self, row: list[str]) -> list[list[str]]:
        """The cells of each line, if the quotes round its line breaks were plain text."""
        lines: list[list[str]] = [[]]
        for cell in row:
            start, *rest = _LINE_BREAK.split(cell)
            lines[-1] += start.split(self.separator) if rest else [cell]
            lines += [piece.split(self.separator) for piece in rest]
        return lines

    def _is_row(self, line: list[str], first: list[str], quoted: int, spaced: bool) -> bool:
        """Prose has commas too, but with a space after them, and not with digits in step."""
        if len(line) != self.width or self.separator == "\t":
            return len(line) == self.width
        if not spaced and not self._bare_separator.search(self.separator.join(line)):
            return False
        if quoted and " " in line[0].strip() and " " not in first[0].strip():
            return False  # words, where the row above starts with an id
        pairs = [pair for at, pair in enumerate(zip(first, line, strict=False)) if at != quoted]
        for shape in (_NUMBER_OR_TIME, _WITH_A_DIGIT):
            if in_step := [
                shape.fullmatch(cell) for above, cell in pairs if shape.fullmatch(above)
            ]:
                return any(in_step)
        return True
