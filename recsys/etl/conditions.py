"""Which items meet a rule's conditions on their attributes."""

import operator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.inputs import Items
from recsys.config.period import day_number
from recsys.config.rules import LAUNCH, Condition
from recsys.config.section import unknown_name
from recsys.data.attribute_values import (
    COMMA,
    MIN_NUMERIC_SHARE,
    POINT,
    Cells,
    as_numbers,
    notations,
)
from recsys.data.index import attribute_column
from recsys.errors import InputError

Value = str | bool | int | float
_TESTS = {
    "below": operator.lt,
    "at_most": operator.le,
    "above": operator.gt,
    "at_least": operator.ge,
}
_TRUTH = {True: ["true", "yes", "y", "t", "on", "1"], False: ["false", "no", "n", "f", "off", "0"]}
_VALUES_TO_SUGGEST = 1000


class ConditionReader:
    """`notes` gains a sentence for a named value that no item has, and for unreadable ones."""

    def __init__(self, items: pa.Table, given: Items | None, moment: date, notes: list[str]):
        self._items, self._given, self._moment, self._notes = items, given, moment, notes

    def meets(self, key: str, name: str, condition: Condition) -> np.ndarray:
        """(items,) bool. `key` says where the condition on the attribute `name` stands."""
        if attribute_column(name) not in self._items.column_names:
            launch = self._items[LAUNCH].to_numpy()
            return self._in_bounds(launch, condition) & np.isfinite(launch)
        cells = Cells.of(self._items[attribute_column(name)])
        meets = np.ones(cells.n_rows, bool)
        if condition.one_of:
            meets &= cells.rows_with(self._named(key, cells, condition.one_of))
        if condition.none_of:
            meets &= ~cells.rows_with(self._named(key, cells, condition.none_of))
        if condition.bounds or condition.within:
            numbers = self._numbers(key, cells, condition.is_on_dates)
            meets &= cells.rows_with(self._in_bounds(numbers, condition))
        return meets

    def _in_bounds(self, numbers: np.ndarray, condition: Condition) -> np.ndarray:
        """A time counts as its date."""
        numbers = np.floor(numbers) if condition.is_on_dates else numbers
        passes = ~np.isnan(numbers)
        for name, bound in condition.bounds.items():
            passes &= _TESTS[name](numbers, day_number(bound) if isinstance(bound, date) else bound)
        if condition.within:
            passes &= numbers >= day_number(condition.within.before(self._moment)) // 1
            passes &= numbers <= day_number(self._moment)
        return passes

    def _named(self, key: str, cells: Cells, values: list[Value]) -> np.ndarray:
        """(distinct,) bool. Case does not matter, or `not: acme` would let Acme through."""
        texts, named = pc.utf8_lower(cells.distinct), np.zeros(len(cells.distinct), bool)
        for value in values:
            spellings = _TRUTH[value] if isinstance(value, bool) else [str(value).strip()]
            found = np.asarray(pc.is_in(texts, pc.utf8_lower(pa.array(spellings))))
            if type(value) in (int, float):
                mark = (self._given and self._given.decimal) or POINT
                found = found | (as_numbers(texts, mark) == value)
            if not found.any():
                known = cells.distinct[:_VALUES_TO_SUGGEST].to_pylist()
                hint = unknown_name("value", value, known).partition("; did you mean")[2]
                self._notes.append(
                    f"{key}: no item has the value '{value}'" + (f"; is it{hint}" if hint else ".")
                )
            named |= found
        return named

    def _numbers(self, key: str, cells: Cells, as_dates: bool) -> np.ndarray:
        """(distinct,). It does not guess, which could list a forbidden item."""
        assert self._given is not None
        filled, stated = ~cells.is_empty, self._given.time_format
        ways = [
            each
            for each in notations(self._given.decimal, stated)
            if (each not in (POINT, COMMA)) == as_dates
        ]
        readings = [as_numbers(cells.distinct, each) for each in ways]
        fits = [np.isfinite(each[cells.codes]).sum() for each in readings]
        best = readings[int(np.argmax(fits))]
        kind, setting = ("date", "time_format") if as_dates else ("number", "decimal")
        if len(unread := np.flatnonzero((filled & np.isnan(best))[cells.codes])):
            example = cells.distinct[int(cells.codes[unread[0]])]
            if max(fits) < MIN_NUMERIC_SHARE * (max(fits) + len(unread)):
                raise InputError(f"{key} needs a {kind}, but items have values like '{example}'.")
            self._notes.append(
                f"{key}: {len(unread):,} of the values, such as '{example}', fail as no {kind}."
            )
        for other, fit in zip(readings, fits, strict=True):
            differs = np.isfinite(best) & (best != other)
            if fit == max(fits) and differs.any() and not (as_dates and stated):
                raise InputError(
                    f"{key}: the {kind} '{cells.distinct[int(differs.argmax())]}' can be read in "
                    f"two ways. Set inputs.items.{setting}."
                )
        return best
