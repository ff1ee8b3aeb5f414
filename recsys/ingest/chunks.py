"""What every file format's reader hands on: a bounded run of rows, column by column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from recsys.config.inputs import Column

MAX_TEXT_LENGTH = 1_000_000
CHUNK_ROWS = 50_000
CHUNK_CHARACTERS = 8_000_000
LIST_SEPARATOR = "\x1f"
"""Joins the values of a JSON or Parquet list, so that every cell is one text."""


class BrokenRow(NamedTuple):
    """A row that could not be cut into cells."""

    number: int
    problem: str
    record: str


@dataclass
class Chunk:
    cells: dict[Column, pa.Array]
    numbers: Sequence[int]
    """Each row's line in a text file or row in a Parquet file, from 1."""
    broken: list[BrokenRow] = field(default_factory=list)
    point_is_decimal: bool = True
    """False where 1.234 may well mean 1234, as in a file with semicolons."""


Row = tuple[int, int, Sequence[str | None]]
"""A row's number, its length in characters, and its cells."""


def in_chunks(rows: Iterable[Row | BrokenRow], positions: Mapping[Column, int]) -> Iterator[Chunk]:
    cells: list[Sequence[str | None]] = []
    numbers: list[int] = []
    broken: list[BrokenRow] = []
    characters = 0

    def chunk() -> Chunk:
        columns = {
            column: pa.array([row[position] for row in cells], pa.string())
            for column, position in positions.items()
        }
        return Chunk(columns, numbers, broken)

    for row in rows:
        if isinstance(row, BrokenRow):
            broken.append(row)
            characters += len(row.record) + len(row.problem)
        else:
            numbers.append(row[0])
            characters += row[1]
            cells.append(tuple(row[2]))  # the garbage collector would keep walking lists
        if len(numbers) == CHUNK_ROWS or characters > CHUNK_CHARACTERS:
            yield chunk()
            cells, numbers, broken, characters = [], [], [], 0
    if numbers or broken:
        yield chunk()


def shown(value: object, limit: int = 60) -> str:
    """A value as a message quotes it: short, and on one line."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")
