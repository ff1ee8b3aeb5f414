"""The lists of a system that is already running, read from a file."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import AS_OF, ITEM, RANK, SCORE, USER
from recsys.data.filters import ItemFilter
from recsys.data.holdout import Holdout
from recsys.data.index import Index
from recsys.data.snapshot import Snapshot, Users, rows_of_users
from recsys.errors import InputError
from recsys.ingest import read_pairs
from recsys.ingest.names import matches
from recsys.ingest.times import TimeParser
from recsys.ingest.values import AmbiguousError, Parsed, parse_numbers
from recsys.models.base import NoSettings, Start
from recsys.models.ranking.base import Ranker, TopK


@dataclass(frozen=True)
class GivenLists:
    """`rows` has user, item and perhaps as_of, best first by rank, score, or the file's order."""

    path: Path
    rows: pd.DataFrame

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_pairs(path)
        rows = table.select([USER, ITEM]).to_pandas()
        for name, parse in _PARSERS.items():
            if found := matches(name, table.column_names):
                rows[name] = _parsed(path, name, table.column(found[0]).combine_chunks(), parse)
        if order := next((name for name in (RANK, SCORE) if name in rows), None):
            rows = rows.sort_values(order, ascending=order == RANK, kind="stable")
        if AS_OF in rows:
            rows[AS_OF] = pd.to_datetime(rows[AS_OF], unit="us").dt.date
        return cls(path, rows)

    @property
    def label(self) -> str:
        return f"lists in {self.path.name}"

    @property
    def dates(self) -> list[date]:
        return sorted(set(self.rows[AS_OF])) if AS_OF in self.rows else []

    def numbered(self, index: Index) -> pd.DataFrame:
        """(user, item) in numbers, best first, for the index's date."""
        rows = self.rows[self.rows[AS_OF] == index.as_of] if self.dates else self.rows
        if not len(rows):
            raise InputError(f"{self.path} has no list with as_of {index.as_of}, a tested date.")
        numbers = {USER: index.user_numbers(rows[USER]), ITEM: index.item_numbers(rows[ITEM])}
        known = pd.DataFrame(numbers).query("user >= 0 and item >= 0").drop_duplicates()
        if not len(known):
            raise InputError(f"{self.path}: no row has a user and an item that the inputs have.")
        return known


class GivenRanker(Ranker[NoSettings]):
    """Gives each user what is allowed of their list, so its lists can be short."""

    serves_new_users = True

    def __init__(self, lists: pd.DataFrame) -> None:
        """`lists` comes from `GivenLists.numbered`."""
        super().__init__()
        rows = lists.sort_values(USER, kind="stable")
        self._user, self._item = rows[USER].to_numpy(), rows[ITEM].to_numpy()
        self._score = -rows.groupby(USER).cumcount().to_numpy()

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        """There is nothing to learn."""

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        given, user = rows_of_users(self._user, users.index)
        kept = allowed.allows(user, self._item[given])
        given, user = given[kept], user[kept]
        place = np.arange(len(user)) - np.searchsorted(user, user)
        top, given, cells = (
            TopK.empty(len(users), k),
            given[place < k],
            (user[place < k], place[place < k]),
        )
        top.items[cells], top.scores[cells] = self._item[given], self._score[given]
        return top

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        raise NotImplementedError("Given lists say nothing about the items that they leave out.")


def _numbers(cells: pa.Array) -> Parsed:
    return parse_numbers(cells, None, point_is_decimal=True)


def _days(cells: pa.Array) -> Parsed:
    """An ISO time keeps the day that it was written with, whatever its zone."""
    dates = pc.replace_substring_regex(cells, r"^(\d{4}-\d\d-\d\d)[T ].*", r"\1")
    return TimeParser(None, "UTC").parse(dates)


_PARSERS = {RANK: _numbers, SCORE: _numbers, AS_OF: _days}


def _parsed(
    path: Path, name: str, cells: pa.Array, parse: Callable[[pa.Array], Parsed]
) -> np.ndarray:
    try:
        parsed = parse(cells)
        wrong = cells.filter(
            pc.or_(parsed.values.is_null(), parsed.problems.is_valid())
        ).to_pylist()
    except AmbiguousError as error:
        wrong = [error.value]
    if wrong:
        expected = "a date such as 2025-01-31" if name == AS_OF else "a number such as 2.5"
        raise InputError(f"{path}: {name} '{wrong[0]}' is not {expected}.")
    return parsed.values.to_numpy()
