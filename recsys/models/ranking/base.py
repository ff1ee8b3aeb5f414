"""The interface of a model that orders items for a user."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, Self

import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Model, SettingsT

# More than a reason names, since some may share a title.
NEAR_ITEMS = 4
# An item that adds less than this share of what the nearest adds is no reason.
NEAR_SHARE = 0.25


class Basis(IntEnum):
    """What a list rests on."""

    POPULAR = 0
    SOURCE = 1
    HISTORY = 2


@dataclass(frozen=True)
class NearItems:
    """The `listed` item is near these other items of the user's own, the nearest first."""

    listed: int
    items: tuple[int, ...]


@dataclass(frozen=True)
class Repeat:
    """The user has shown interest in this very item before."""


@dataclass(frozen=True)
class SourceActivity:
    """The item fits what the user does on a source network, on this topic if one stands out.

    `item_terms` has the numbers of the words in the item's text.
    """

    domain: int
    topic: int | None = None
    item_terms: np.ndarray | tuple[()] = field(default=(), compare=False)


@dataclass(frozen=True)
class Rising:
    """The item scored for its recent growth, whoever the user is."""


@dataclass(frozen=True)
class Popular:
    """The item scored for its count, whoever the user is."""


Reason = NearItems | Repeat | SourceActivity | Rising | Popular


class Ranker(Model[SettingsT], ABC):
    serves_new_users: ClassVar[bool] = False
    """Whether it can rank for a user with no target history."""

    needs: ClassVar[frozenset[str]] = frozenset()
    """What the data must have, out of "time", "sources" and "topics"."""

    stops_by_validation: ClassVar[bool] = False
    """Whether `fit` uses the holdout, so that backtests must give it one too."""

    @abstractmethod
    def fit(self, data: Snapshot, holdout: Holdout | None = None) -> None:
        """Learn from `data`. A holdout has what came next, and `data` is then its `past`."""

    def refit(self, data: Snapshot) -> None:
        """After fitting on a holdout's past, catch up with the whole data."""
        self.curves.clear()
        self.fit(data)

    def refitted(self, data: Snapshot) -> Self:
        """A copy that knows users and items from `data` alone. This ranker stays as it is."""
        other = type(self)(self.settings, self.runtime)
        other.fit(data)
        return other

    @abstractmethod
    def score(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        """(users, items) float32 for one block of users, as of the date of the data last seen.

        Only cells where `allowed` (users, items) is true are read, and only in rows whose basis
        the ranker can serve. Those cells are finite, and do not depend on who else is in the block.
        """

    def basis(self, users: Users) -> np.ndarray:
        """A Basis per user. Unless `serves_new_users`, POPULAR hands the user to the fallback."""
        known = users.has_history & (users.index >= 0)
        return np.where(known, Basis.HISTORY, Basis.POPULAR)

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]] | None:
        """A reason for each cell of `items` (users, n), if the model can tell. -1 pads a row."""
        return None
