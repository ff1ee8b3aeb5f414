"""The same order for everybody: what most users had, ever or lately."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.data.filters import NO_ITEM, ItemFilter, ItemOrder, pairs_matrix
from recsys.data.holdout import Holdout
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Events, Snapshot, Users
from recsys.models.base import Arrays, NoSettings, SettingsT, Start
from recsys.models.ranking.base import Basis, Ranker, TopK


def after_launch_day(data: Snapshot, events: Events | None = None) -> np.ndarray:
    """Per event: it came after its item's first day. A launch says little about what follows.

    `events` are some of the snapshot's, by default all.
    """
    events = data.users.events if events is None else events
    if not data.timeline.timed:
        return np.ones(len(events), bool)
    return events.time >= (data.timeline.day_of(data.catalogue.launch) + 1)[events.item]


def user_counts(data: Snapshot, counted: np.ndarray, group: ProcessGroup) -> np.ndarray:
    """(items,) how many users have a goal event among the `counted` ones."""
    events = data.users.events
    kept = counted & events.goal
    pairs = pairs_matrix(events.user[kept], events.item[kept], (data.n_users, data.n_items))
    return group.sum(np.bincount(pairs.indices, minlength=data.n_items)).astype(np.float32)


class PopularityRanker(Ranker[SettingsT]):
    serves_new_users = True
    trains_distributed = True
    counts: np.ndarray
    _order: ItemOrder | None

    def with_tie_break(self, popularity: np.ndarray) -> Self:
        other = copy(self)
        other._rank_by(self.counts, popularity)
        return other

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        self._order = self._order or ItemOrder.by(*self._keys)
        items = allowed.first_allowed(self._order, k)
        return TopK(items, self.score(users, items))

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        return np.where(items == NO_ITEM, np.float32(-np.inf), self.counts[items])

    def basis(self, users: Users) -> np.ndarray:
        return np.full(len(users), Basis.POPULAR)

    def state_dict(self) -> Arrays:
        return {"counts": self.counts}

    def load_state_dict(self, arrays: Arrays) -> None:
        self._rank_by(arrays["counts"])

    def _rank_by(self, counts: np.ndarray, *tie_break: np.ndarray) -> None:
        self.counts, self._keys = counts, (counts, *tie_break)
        self._order = None  # sorted when first needed


class Pop(PopularityRanker[NoSettings]):
    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        self._rank_by(user_counts(data, np.ones(len(data.users.events), bool), self.runtime.group))


@dataclass(frozen=True)
class TimePopSettings:
    intervals: int = 1
    count_launch_day: bool = True

    def __post_init__(self) -> None:
        if self.intervals < 1:
            raise ValueError("intervals must be at least 1")


class TimePop(PopularityRanker[TimePopSettings]):
    settings_type = TimePopSettings
    search_space = {"intervals": (1, 2, 4, 8, 26), "count_launch_day": (True, False)}
    needs = frozenset({"time"})
    keeps_papers_interval = True

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        counted = data.timeline.interval_of(data.users.events.time) < self.settings.intervals
        if not self.settings.count_launch_day:
            counted &= after_launch_day(data)
        self._rank_by(user_counts(data, counted, self.runtime.group))


def fallback_scores(data: Snapshot, group: ProcessGroup = SINGLE_PROCESS) -> np.ndarray:
    """(items,) for users a ranker cannot serve, and for ties: the last interval, then all time."""
    recent = data.users.events.time >= np.append(data.timeline.cutoffs, -np.inf)[1]
    ever = user_counts(data, np.ones(len(recent), bool), group)
    return user_counts(data, recent & after_launch_day(data), group) + ever / (
        ever.max(initial=0) + 1
    )


class Fallback(PopularityRanker[NoSettings]):
    """The fallback as a ranker of its own, which validation compares with."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        self._rank_by(fallback_scores(data, self.runtime.group))
