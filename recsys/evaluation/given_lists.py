"""The lists of a system that the team already runs, read from a file."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from recsys.columns import AS_OF, ITEM, RANK, SCORE, USER
from recsys.errors import InputError
from recsys.inputs import read_pairs
from recsys.recommender.index import Index


@dataclass(frozen=True)
class GivenLists:
    """`rows` has user, item and perhaps as_of, best first by rank, score, or the file's order."""

    path: Path
    rows: pd.DataFrame

    @classmethod
    def read(cls, path: Path) -> Self:
        rows = read_pairs(path).to_pandas().rename(columns=lambda name: name.strip().lower())
        if order := next((name for name in (RANK, SCORE) if name in rows), None):
            rows[order] = _parsed(path, rows[order], pd.to_numeric(rows[order], errors="coerce"))
            rows = rows.sort_values(order, ascending=order == RANK, kind="stable")
        if AS_OF in rows:
            days = pd.to_datetime(rows[AS_OF].str[:10], format="%Y-%m-%d", errors="coerce")
            rows[AS_OF] = _parsed(path, rows[AS_OF], days).dt.date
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


def scores_from(lists: pd.DataFrame, users: np.ndarray, n_items: int) -> np.ndarray:
    """(users, items) that order each list as given, and are -inf off it. `users` is sorted."""
    rows = lists[lists[USER].isin(users)]
    scores = np.full((len(users), n_items), -np.inf, np.float32)
    scores[np.searchsorted(users, rows[USER]), rows[ITEM]] = -rows.groupby(USER).cumcount()
    return scores


def _parsed(path: Path, texts: pd.Series, values: pd.Series) -> pd.Series:
    if values.isna().any():
        expected = "a date such as 2025-01-31" if texts.name == AS_OF else "a number such as 2.5"
        raise InputError(
            f"{path}: {texts.name} '{texts[values.isna()].iloc[0]}' is not {expected}."
        )
    return values
