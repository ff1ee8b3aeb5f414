"""Find how a delimited file is written before any of its columns is known."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from recsys.config.inputs import SPACES, Input
from recsys.ingest.formats.layout import (
    SAMPLE_LINES,
    Layout,
    layout_with_header,
    layouts_without_header,
    sample_rows,
)
from recsys.proposal.words import kinds_in

Block = list[str]
"""Consecutive lines. Any but a file's first may start inside a quoted value."""
_RESTARTS = 20
_HAS_DIGITS = re.compile(r"(?i)(?!(_c|col|column) ?\d+$).*\d")


def find_dialect(blocks: Sequence[Block], spec: Input) -> tuple[Layout, dict[str, Any]]:
    """The layout, and the settings without which the file would not be read as it is meant."""

    def reading(settings: dict[str, Any]) -> tuple[Layout, dict[str, Any]]:
        layout = _layout(blocks[0], spec.model_copy(update=settings))
        return layout, {"separator": layout.separator} | settings

    def rows(found: tuple[Layout, dict[str, Any]]) -> int:
        return len(rows_of(blocks, found[0], spec.model_copy(update=found[1])))

    literal = reading({"quote": "none"})
    if spec.quote is None and _has_plain_quotes(blocks, literal[0]):
        return literal
    if any('\\"' in line for block in blocks for line in block):
        return max(reading({}), reading({"escape": "\\"}), key=rows)
    return reading({})


def rows_of(blocks: Sequence[Block], layout: Layout, spec: Input) -> list[list[str]]:
    """The rows that have a cell for each column."""
    widths = {len(layout.header or []), layout.usual_width}
    rows: list[list[str]] = []
    for at, block in enumerate(blocks):
        for start in range(_RESTARTS) if at else [layout.first_row]:
            found = sample_rows(block[start:], layout.separator, spec)
            if not at or (found and all(len(row) in widths for row in found[:3])):
                rows += [row for row in found if len(row) in widths and row != layout.header]
                break
    return rows


def _is_header(cells: Sequence[str]) -> bool:
    """Two cells are the names of known things, and none is a number or a date."""
    if any(re.fullmatch(r"\s*\d[\d.,:/ TZ+-]*", cell) for cell in cells):
        return False
    return sum(not re.search(r"[\d@]", cell) and bool(kinds_in(cell)) for cell in cells[:200]) > 1


def _layout(lines: Block, spec: Input) -> Layout:
    lines = lines[:SAMPLE_LINES]
    # No score is enough, so that the widest such line wins, and not a title above it.
    layout = layout_with_header(lines, spec, lambda cells: int(_is_header(cells)), 2)
    if layout and (layout.separator != SPACES or layout.usual_width == len(layout.header or [])):
        return layout
    layout = layouts_without_header(lines, spec, 2)[0]
    rows = sample_rows(lines, layout.separator, spec)
    rows = [row for row in rows if len(row) == layout.usual_width and sum(map(bool, row)) > 1]
    # A first row without digits, above rows with them, is a header in any language.
    digits = [any(map(_HAS_DIGITS.match, row)) for row in rows]
    if len(rows) > 1 and not digits[0] and all(digits[1:]):
        return layout_with_header(lines, spec, lambda cells: int(cells == rows[0]), 1) or layout
    title = next((at for at, line in enumerate(lines) if layout.separator in line), 0)
    return replace(layout, first_row=title)


def _has_plain_quotes(blocks: Sequence[Block], layout: Layout) -> bool:
    """Every line is a whole row, and a cell starts with a quote that does not enclose it."""
    separator = layout.separator
    if len(separator) > 1:
        return False
    lines = [line for block in blocks for line in block if not line.isspace()]
    del lines[: sum(not line.isspace() for line in blocks[0][: layout.first_row])]
    cells = (cell for line in lines if '"' in line for cell in line.split(separator))
    width = len(layout.header or []) or layout.usual_width
    return all(line.count(separator) == width - 1 for line in lines) and any(
        cell.startswith('"') and not re.fullmatch(r'"([^"]|""|\\")*"\s*', cell) for cell in cells
    )
