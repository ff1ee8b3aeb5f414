"""What the sampled values of a column look like, and how columns depend on each other."""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.config.inputs import DAY_FIRST, MONTH_FIRST, SPREADSHEET, Column
from recsys.ingest.chunks import LIST_SEPARATOR
from recsys.ingest.times import TimeParser
from recsys.ingest.values import AmbiguousError, formula_values, parse_numbers

ENOUGH_ROWS = 20
"""Fewer rows may be all alike, or all different, by chance."""
MOST = 0.95
_LOOKED_AT = 200
_NOBODY = re.compile(
    r"(?i)null|none|nan|n/a|\\N|undefined|unknown|\(not set\)|\(none\)|guest|anonymous|gast|-1?"
)
_TIME_PATTERNS = ("%m %d, %Y", "%d-%b-%y", "%d-%b-%y %H:%M", "%d-%b-%y %H:%M:%S", "%d %b %y")
_SHAPES = {
    "email": r"[^@\s]+@[^@\s]+\.\w+",
    "isbn": r"B0[0-9A-Z]{8}|0\d{8}[\dX]|\d{9}X|97[89]\d{10}",
    "order": r"#\d+",
}


class Profile:
    """One column of the sample. `text` is NaN where a cell is empty."""

    def __init__(self, column: Column, cells: pa.Array) -> None:
        self.column = column
        self.name = column if isinstance(column, str) else ""
        self._cells = cells

    @cached_property
    def _shown(self) -> pa.Array:
        return formula_values(self._cells)

    @property
    def has_formulas(self) -> bool:
        return not self._shown.equals(self._cells)

    @cached_property
    def text(self) -> pd.Series:
        return self._shown.to_pandas()

    @cached_property
    def counts(self) -> pd.Series:
        return self.text.value_counts()

    @cached_property
    def placeholders(self) -> list[str]:
        """Values that stand for no id at all."""
        return [value for value in self.counts.index[:_LOOKED_AT] if _NOBODY.fullmatch(value)]

    @cached_property
    def ids(self) -> pd.Series:
        return self.text.mask(self.text.isin(self.placeholders))

    @cached_property
    def filled(self) -> float:
        return float(self.ids.notna().mean()) if len(self.ids) else 0.0

    @cached_property
    def examples(self) -> list[str]:
        """Distinct values from all over the sample."""
        distinct = self.ids.dropna().unique()
        return list(distinct[:: 1 + len(distinct) // _LOOKED_AT])

    def mostly(self, pattern: str, share: float = MOST) -> bool:
        found = [bool(re.fullmatch(pattern, value)) for value in self.examples]
        return bool(found) and sum(found) >= share * len(found)

    @cached_property
    def implied_name(self) -> str:
        """A name that the values give themselves, as user_001 and kim@example.com do."""
        for name, shape in _SHAPES.items():
            if self.mostly(shape, 0.6):
                return name
        prefixes = {re.split(r"[\W\d_]", value)[0].lower() for value in self.examples}
        return f"{prefixes.pop()} id" if len(prefixes) == 1 and self.mostly(r"\S*\d\S*") else ""

    @cached_property
    def is_unique(self) -> bool:
        return ENOUGH_ROWS <= self.ids.count() == self.ids.nunique()

    @property
    def has_lists(self) -> bool:
        return any(LIST_SEPARATOR in value for value in self.examples)

    @cached_property
    def could_be_id(self) -> bool:
        """It holds no dates, fractions, flags, lists, prose or row numbers."""
        if not self.examples or self.has_lists:
            return False
        if self.is_unique and self.mostly(r"\d{1,15}", 1):
            steps = pd.to_numeric(self.ids.dropna(), errors="coerce").diff().abs()
            if (steps == 1).mean() > 0.8:
                return False
        return not (
            self.mostly(r"[-$€£]?\d{1,6}[.,](?!0+$)\d{1,4}", 0.3)
            or self.mostly(r"(?is)true|false|yes|[{\[].*[}\]]|.{200,}|\d\d?:\d\d(:\d\d)?", 0.5)
            or (not self.mostly(r"[\d.]+", 0.5) and bool(self.time_formats))
        )

    def numbers(self, decimal: str | None) -> pd.Series:
        """NaN where a cell is no number. Raises AmbiguousError if that takes a `decimal`."""
        return parse_numbers(self._shown, decimal, False).values.to_pandas().astype(float)

    @cached_property
    def any_numbers(self) -> pd.Series:
        """The numbers under either decimal mark; none unless most of the values are numbers."""
        if not self.mostly(r"[-+−]?[\d.,' ]+|NA", 0.8):
            return pd.Series(np.nan, self.text.index)
        return self.numbers(".").fillna(self.numbers(","))

    @cached_property
    def time_formats(self) -> list[str | None]:
        """Each `time_format` under which the values are times. None is no setting."""
        if not self.mostly(r"(?=.*\d).{5,45}"):
            return []
        parser = TimeParser(None, "UTC")
        if self._are_times(parser):
            return [parser.order]  # stated, since a sorted file's first rows may not show it
        if self.mostly(r"[34]\d{4}([.,]\d+)?"):
            return [SPREADSHEET]
        orders = [DAY_FIRST] if self.mostly(r"\d+\.\d+\.\d.*") else [DAY_FIRST, MONTH_FIRST]
        formats = orders if self.mostly(r"\d\d?[-/.] ?\d\d?[-/.].*") else _TIME_PATTERNS
        return [each for each in formats if self._are_times(TimeParser(each, "UTC"))]

    def _are_times(self, parser: TimeParser) -> bool:
        with suppress(AmbiguousError):
            times = parser.parse(pa.array(self.examples, pa.string())).values.to_pandas()
            # Few logs of epoch numbers begin before 1995, while many ids would.
            earliest = 7.9e14 if self.mostly(r"[\d.]+") else -np.inf
            return bool(
                times.between(earliest, (pd.Timestamp.now().value / 1e3) + 3e14).mean() >= MOST
            )
        return False


def determines(keys: pd.Series, values: pd.Series) -> bool | None:
    """Whether rows with the same key have the same value. None if no key comes twice."""
    pairs = pd.DataFrame({"key": keys, "value": values}).dropna()
    repeated = pairs[pairs["key"].duplicated(keep=False)]
    if repeated.empty:
        return None
    return bool((repeated.drop_duplicates()["key"].value_counts() == 1).mean() >= MOST)
