"""From an attribute's cells, each a list of texts, to the labels and numbers that models read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

MIN_NUMERIC_SHARE = 0.9
MIN_SHARED_SHARE = 0.1
SAMPLED_CELLS = 2000
MIN_USERS = 20
MAX_USER_VALUES = 2000
MAX_VALUES_OF_ONE_USER = 20
BINS = 8
MAX_NUMBER = 1e15
EMPTY_MARKS = ["", "null", "na", "n/a", "#n/a", "none", "nat", "\\n"]

POINT, COMMA, ISO_DATE = ".", ",", "%Y-%m-%d"
_DAY_FIRST = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y")
_DATES = (ISO_DATE, "%Y/%m/%d", "%m/%d/%Y", *_DAY_FIRST, "%m-%d-%Y", "%B %d, %Y", "%d %B %Y")
_NO_NUMBER = pa.array([*EMPTY_MARKS, "nan", "-", "?"])
_CURRENCY_OR_SPACE = r"[\p{Sc}%\s\p{Zs}'’]|^(USD|EUR|GBP|CHF)|(USD|EUR|GBP|CHF)$"
_NUMBER = (
    r"^-?((0|[1-9]\d*|[1-9]\d{0,2}([%s]\d{2,3})*[%s]\d{3})([%s]\d*)?|[%s]\d+)([eE][+-]?\d\d?)?$"
)
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d).*)?$"
_FURTHEST_DAY = 100_000


def notations(decimal: str | None = None, time_format: str | None = None) -> list[str]:
    """The ways to write a number under an input's settings: decimal marks, then date patterns."""
    stated: Sequence[str] = _DAY_FIRST if time_format == "day-first" else ()
    if time_format and "%" in time_format:
        stated = [re.sub(r"[T ,]*%[HI].*", "", time_format)]
    return [*([decimal] if decimal else [POINT, COMMA]), *stated, *_DATES]


def as_numbers(texts: pa.Array, notation: str) -> np.ndarray:
    """Float64, NaN where a text is not in that notation. A date gives days since 1970.

    Digits with a leading zero are a code, such as a postcode, and no number.
    """
    if notation not in (POINT, COMMA):
        return _as_days(texts, notation)
    grouping = COMMA if notation == POINT else POINT
    digits = pc.replace_substring_regex(texts, _CURRENCY_OR_SPACE, "")
    fits = pc.match_substring_regex(digits, _NUMBER % (grouping, grouping, notation, notation))
    digits = pc.replace_substring(pc.if_else(fits, digits, "nan"), grouping, "")
    numbers = np.asarray(pc.replace_substring(digits, notation, POINT).cast(pa.float64()))
    return np.where(np.abs(numbers) < MAX_NUMBER, numbers, np.nan)


def _as_days(texts: pa.Array, pattern: str) -> np.ndarray:
    """Zones are ignored. 9999-12-31 stands for never, and is held to a day that is merely far."""
    parts = pc.extract_regex(texts, _DAY_AND_CLOCK)
    day = pc.struct_field(parts, "day")
    if "%Y" in pattern:  # which would take the version 1.2.3 for a day in the year 3
        day = pc.if_else(pc.match_substring_regex(day, r"\d{4}"), day, None)
    seconds = pc.strptime(day, pattern, "s", error_is_null=True).cast(pa.int64())
    hour, minute = (
        np.asarray(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()))
        for name in ("hour", "minute")
    )
    days = seconds.to_numpy(zero_copy_only=False) / 86_400 + (hour + minute / 60) / 24
    return days.clip(-_FURTHEST_DAY, _FURTHEST_DAY)


class Reading(NamedTuple):
    """What an attribute's values turned out to be. It may be both or neither.

    labels     those that enough rows share, sorted
    notation   how its numbers are written, or None if it has none
    """

    labels: pa.Array
    notation: str | None


@dataclass(frozen=True)
class Cells:
    """One attribute: row `rows[i]` has the value `distinct[codes[i]]`. `rows` is sorted."""

    n_rows: int
    rows: np.ndarray
    codes: np.ndarray
    distinct: pa.Array

    @classmethod
    def of(cls, lists: pa.Array | pa.ChunkedArray) -> Self:
        lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
        spelt = pc.list_flatten(lists).dictionary_encode()
        # pandas writes 7 as 7.0 once a value is missing.
        same = pc.replace_substring_regex(spelt.dictionary, r"^(-?\d+)\.0$", r"\1")
        same = same.dictionary_encode()
        codes = np.asarray(same.indices)[np.asarray(spelt.indices)]
        return cls(len(lists), rows_of_values(lists), codes, same.dictionary)

    def read(self, candidates: Sequence[str], min_rows: int, most: int | None = None) -> Reading:
        """Keeps the `most` commonest labels that `min_rows` rows have, unless few rows have one.

        Whole numbers may be codes as well as quantities, so they are labels too.
        """
        notation = self._notation(candidates)
        counts = np.bincount(self.codes, minlength=len(self.distinct))
        if notation:
            numbers = self._numbers(notation)
            are_codes = notation in (POINT, COMMA) and not (numbers % 1 > 0).any()
            counts = counts * (are_codes & ~self.is_empty)
        kept = np.flatnonzero(counts >= min_rows)
        if counts[kept].sum() < MIN_SHARED_SHARE * counts.sum():
            kept = kept[:0]
        kept = kept[np.argsort(-counts[kept], kind="stable")[:most]]
        return Reading(self.distinct.take(kept).sort(), notation)

    def labelled(self, labels: pa.Array) -> sparse.csr_array:
        """(rows, labels) float32 ones."""
        place = np.asarray(pc.index_in(self.distinct, labels).fill_null(-1))[self.codes]
        cells = (self.rows[place >= 0], place[place >= 0])
        return _ones(*cells, (self.n_rows, len(labels)))

    def rows_with(self, marked: np.ndarray) -> np.ndarray:
        """(rows,) bool: they have one of the `marked` (distinct,) values."""
        return np.bincount(self.rows[marked[self.codes]], minlength=self.n_rows) > 0

    def numbers(self, notation: str) -> np.ndarray:
        """(rows,) float64, NaN where missing."""
        found = np.full(self.n_rows, np.nan)
        found[self.rows] = self._numbers(notation)[self.codes]
        return found

    def _numbers(self, notation: str) -> np.ndarray:
        if notation not in self._parsed:
            self._parsed[notation] = as_numbers(self.distinct, notation)
        return self._parsed[notation]

    @cached_property
    def _parsed(self) -> dict[str, np.ndarray]:
        return {}

    @cached_property
    def is_empty(self) -> np.ndarray:
        return np.asarray(pc.is_in(pc.ascii_lower(self.distinct), _NO_NUMBER))

    def _notation(self, candidates: Sequence[str]) -> str | None:
        """The first that fits most values, if it fits nearly all, and no row has several."""
        filled = self.codes[~self.is_empty[self.codes]]
        if not len(filled) or not np.diff(self.rows).all():
            return None
        sample = self.distinct.take(filled[:: -(-len(filled) // SAMPLED_CELLS)])
        shares = [np.isfinite(as_numbers(sample, each)).mean() for each in candidates]
        return candidates[int(np.argmax(shares))] if max(shares) >= MIN_NUMERIC_SHARE else None


@dataclass(frozen=True)
class Segmentation:
    """One way to group users by the attribute `name`: by `labels`, or by ranges of numbers."""

    name: str
    labels: list[str]
    notation: str | None
    edges: list[float]

    @classmethod
    def fit(cls, name: str, cells: Cells, candidates: Sequence[str]) -> Iterator[Self]:
        """None, one or both of the two kinds."""
        labels, notation = cells.read(candidates, MIN_USERS, MAX_USER_VALUES)
        if len(labels):
            yield cls(name, labels.to_pylist(), None, [])
        if notation and not (len(labels) and len(cells.distinct) <= BINS):
            numbers = cells.numbers(notation)
            numbers = numbers[np.isfinite(numbers)]
            if (n_bins := min(BINS, len(numbers) // MIN_USERS)) > 1:
                edges = np.unique(np.quantile(numbers, np.arange(1, n_bins) / n_bins))
                yield cls(name, [], notation, edges.tolist())

    def __len__(self) -> int:
        return len(self.edges) + 1 if self.notation else len(self.labels)

    def segments(self, cells: Cells) -> pa.ListArray:
        """For each row, the numbers of the segments that it is in."""
        if self.notation:
            # A request has Python's numbers and dates, whatever the users file has.
            plain = cells.numbers(POINT if self.notation in (POINT, COMMA) else ISO_DATE)
            numbers = np.where(np.isnan(own := cells.numbers(self.notation)), plain, own)
            rows = np.flatnonzero(np.isfinite(numbers))
            # A value that most users have, such as 0, is the last of its bin.
            bins = np.searchsorted(self.edges, numbers[rows], side="left")
            found = _ones(rows, bins, (cells.n_rows, len(self)))
        else:
            found = cells.labelled(self._labels)
        lists = pa.ListArray.from_arrays(found.indptr, found.indices.astype(np.int16))
        return pc.list_slice(lists, 0, MAX_VALUES_OF_ONE_USER)

    @cached_property
    def _labels(self) -> pa.Array:
        return pa.array(self.labels, pa.string())


def rows_of_values(lists: pa.ListArray) -> np.ndarray:
    """The row of each value of the flattened lists."""
    sizes = np.asarray(pc.list_value_length(lists).fill_null(0))
    return np.repeat(np.arange(len(lists), dtype=np.int32), sizes)


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    cells = (rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False))
    return sparse.csr_array((np.ones(len(rows), bool), cells), shape).astype(np.float32)
