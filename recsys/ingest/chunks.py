"""What every file format's reader takes and hands on: a part of a file, and runs of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys.config.inputs import Column

MAX_TEXT_LENGTH = 1_000_000
MAX_ROW_LENGTH = 16 * MAX_TEXT_LENGTH
CHUNK_BYTES = 8_000_000
LIST_SEPARATOR = "\x1f"
"""Joins the values of a JSON or Parquet list, so that every cell is one text."""


class Part(NamedTuple):
    """The lines or row groups that start within a range of a file's bytes."""

    start: int
    end: int
    lines_before: int = 0


class BrokenRow(NamedTuple):
    """A row that could not be cut into cells."""

    number: int
    problem: str
    record: str


@dataclass
class Chunk:
    origin: str
    """Ends with the word for its rows, as in `ratings.csv, line`."""
    cells: dict[Column, pa.Array]
    numbers: np.ndarray
    """Each row's line, row or record in its file, from 1."""
    broken: Sequence[BrokenRow] = ()
    point_is_decimal: bool = True
    """False where 1.234 may well mean 1234, as in a file with semicolons."""


def place(origin: str, number: int | None) -> str:
    return f"{origin} {number}" if number else origin


def shown(value: object, limit: int = 60) -> str:
    """A value as a message quotes it: short, and on one line."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")
