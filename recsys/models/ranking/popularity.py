"""The same order for everybody: what most users had, ever or lately."""

from copy import copy
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter, ItemOrder, event_pairs
from recsys.data.holdout import Holdout
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup, totals_by
from recsys.data.snapshot import Events, Snapshot, Users
from recsys.models.base import Arrays, NoSettings, SettingsT, Start
from recsys.models.ranking.base import Basis, Ranker, TopK

MAX_HALVINGS = 20
TOP = 10
TRIED_CUTOFFS, COUNTED_INTERVALS, MAX_TRIED_EVENTS = 4, 16, 200_000
CLEAR_SHARE, CLEAR_LEAD, CLEAR_GAIN = 0.75, 1.1, 3.0
"""Another way to count must beat the usual one at most cut-offs, by a tenth, and by a few users."""
TIE_BREAK = 0.01
ONE_SECOND = 1 / 86_400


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
    pairs = event_pairs(events, counted & events.goal, (data.n_users, data.n_items))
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


class Recency(NamedTuple):
    """A way to count what is popular now. `half_life` is in intervals."""

    half_life: float
    count_launch_day: bool

    def weights(self, data: Snapshot, events: Events, now: float) -> np.ndarray:
        """Per goal event before `now`, and 0 for the others."""
        cutoffs = data.timeline.cutoffs
        interval = cutoffs[0] - cutoffs[1] if len(cutoffs) > 1 else 1
        halvings = ((now - events.time) / (self.half_life * interval)).astype(np.float32)
        counted = events.goal & (halvings > 0) & (halvings < MAX_HALVINGS)
        if not self.count_launch_day:
            counted &= after_launch_day(data, events)
        return np.exp2(-halvings, out=np.zeros_like(halvings), where=counted)


USUAL_RECENCY = Recency(1, False)
RECENCIES = [USUAL_RECENCY, *map(Recency._make, product((1 / 96, 1 / 8, 4), (False, True)))]


def best_recency(data: Snapshot, group: ProcessGroup = SINGLE_PROCESS) -> Recency:
    """The one whose top ten would have had the best NDCG at the last cut-offs, if clearly so.

    News lives for hours and is read on its first day, while a bill's first day misleads.
    """
    events, cutoffs = data.users.events, data.timeline.cutoffs[: TRIED_CUTOFFS + 1]
    since = np.append(data.timeline.cutoffs, -np.inf)[:COUNTED_INTERVALS][-1]
    kept = events.goal & (events.time >= since)
    stride = 1 + group.count(kept.sum()) // MAX_TRIED_EVENTS
    events = events.where(kept & (data.users.index % stride == 0)[events.user])
    discounts, gains = 1 / np.log2(np.arange(TOP) + 2), np.zeros((len(RECENCIES), len(cutoffs) - 1))
    for back, (end, now) in enumerate(pairwise(cutoffs)):
        available = data.catalogue.available(now)
        later = events.where((now <= events.time) & (events.time < end) & available[events.item])
        ideal = discounts.cumsum().take(np.bincount(later.user) - 1, mode="clip")
        demand = _item_sums(data, later.item, 1 / ideal[later.user], group)
        for place, recency in enumerate(RECENCIES):
            counts = _item_sums(data, events.item, recency.weights(data, events, now), group)
            items = np.flatnonzero(available & (counts > 0))
            if len(items) > TOP:  # sorting a whole catalogue is slow
                items = items[counts[items] >= np.partition(counts[items], -TOP)[-TOP]]
            top = items[np.argsort(-counts[items], kind="stable")[:TOP]]
            gains[place, back] = demand[top] @ discounts[: len(top)]
    totals = gains.sum(axis=1)
    mostly_wins = (gains > gains[0]).sum(axis=1) >= CLEAR_SHARE * gains.shape[1]
    is_clear = mostly_wins & (totals > CLEAR_LEAD * totals[0] + CLEAR_GAIN)
    return RECENCIES[(totals * is_clear).argmax()]


def fallback_scores(data: Snapshot, group: ProcessGroup = SINGLE_PROCESS) -> np.ndarray:
    """(items,) for users a ranker cannot serve, and for ties: popular now, then of all time."""
    events = data.users.events
    ever = user_counts(data, np.ones(len(events), bool), group)
    if not data.timeline.timed:
        return ever
    # From the newest event, or a run some hours after it would find that all has faded.
    newest = group.max(events.time.max(initial=-np.inf, where=events.goal, keepdims=True))[0]
    weights = best_recency(data, group).weights(data, events, newest + ONE_SECOND)
    rows = np.flatnonzero(weights)
    cells, shape = (events.user[rows], events.item[rows]), (data.n_users, data.n_items)
    pairs = sparse.csr_array((weights[rows], cells), shape)
    lately = _item_sums(data, pairs.indices, np.minimum(pairs.data, 1), group)  # a user once
    return (lately + TIE_BREAK * ever / (ever.max(initial=0) + 1)).astype(np.float32)


def _item_sums(
    data: Snapshot, items: np.ndarray, values: np.ndarray, group: ProcessGroup
) -> np.ndarray:
    return group.sum(totals_by(items, values, data.n_items)).astype(np.float32)


class Fallback(PopularityRanker[NoSettings]):
    """The fallback as a ranker of its own, which validation compares with."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        self._rank_by(fallback_scores(data, self.runtime.group))
