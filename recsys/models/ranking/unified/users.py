"""A block of users, with the views of their history that generators and features share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.filters import NO_ITEM
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Events, Snapshot, Timeline, Users
from recsys.kernels import kernel
from recsys.models.ranking.base import NEAR_ITEMS, NEAR_SHARE, NearItems, Reason
from recsys.models.ranking.unified.pairs import PairValues, best_of_rows, number_pairs, sum_by_pair

RECENT_EVENTS = 64
RECENT_HALF_LIVES = (np.inf, 6.0, 1.0)
LONE_INTERVAL_DAYS = 1.0
MAX_HALVINGS = 30
GOLDEN_RATIO = (1 + 5**0.5) / 2
MAX_WEIGHT = 1e6


def decay(age: np.ndarray, half_life: float) -> np.ndarray:
    """2 ** (-age / half_life), cut to 0 where tiny, since arithmetic on such floats is slow."""
    powers = np.multiply(age, -1 / half_life, dtype=np.float32)
    matters = powers > -MAX_HALVINGS
    np.exp2(np.maximum(powers, -MAX_HALVINGS, out=powers), out=powers)
    return np.multiply(powers, matters, out=powers)


@dataclass(frozen=True)
class UserEncoder:
    """Reads users as of one cut-off. `usual_weight` (1,) is the median weight of a liked event."""

    cutoffs: np.ndarray
    usual_weight: np.ndarray

    @classmethod
    def fit(cls, data: Snapshot, group: ProcessGroup) -> Self:
        weight = data.users.events.weight
        own = np.array([np.median(weight[weight > 0])] if weight.any() else [], np.float32)
        medians = group.gather(own)
        usual = np.array([np.median(medians) if len(medians) else 1], np.float32)
        return cls(data.timeline.cutoffs, usual)

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.cutoffs)

    @property
    def today(self) -> float:
        """The cut-off, in days since 1970."""
        return float(self.cutoffs[0])

    @property
    def days(self) -> float:
        """The mean length of an interval."""
        span = float(self.cutoffs[0] - self.cutoffs[-1])
        return span / (len(self.cutoffs) - 1) if span else LONE_INTERVAL_DAYS

    def ages(self, time: np.ndarray) -> np.ndarray:
        """Intervals from `time` to the cut-off; 0 for what came later."""
        ages = np.subtract(self.cutoffs[0], time, out=np.empty(len(time), np.float32), dtype=float)
        return np.divide(np.maximum(ages, 0, out=ages), np.float32(self.days), out=ages)

    def encode(self, users: Users) -> "UserFeatures":
        if isinstance(users, UserFeatures) and users.encoder is self:
            return users
        rows = (users.events, users.topics, users.terms)
        return UserFeatures(users.index, *rows, self, segments=users.segments)


@dataclass(frozen=True)
class UserFeatures(Users):
    """Each view is computed when it is first used. Those per event go with `liked`."""

    encoder: UserEncoder

    @cached_property
    def liked(self) -> Events:
        """The events that show interest, sorted by user and time."""
        shows = self.events.weight > 0
        return self.events if shows.all() else self.events.where(shows)

    @cached_property
    def interest(self) -> np.ndarray:
        """Per event: 1 for the usual weight, whatever its unit, and growing slowly from there."""
        usual = self.encoder.usual_weight
        return np.log2(1 + np.minimum(self.liked.weight, MAX_WEIGHT * usual) / usual)

    @cached_property
    def age(self) -> np.ndarray:
        """Per event, in intervals."""
        return self.encoder.ages(self.liked.time)

    @cached_property
    def n_events(self) -> np.ndarray:
        """(users,)"""
        return np.bincount(self.liked.user, minlength=len(self))

    @cached_property
    def later_events(self) -> np.ndarray:
        """Per event, how many of its user's events came strictly after it."""
        events = self.liked
        last_of_tie = np.flatnonzero((np.diff(events.time) != 0) | (np.diff(events.user) != 0))
        tie_ends = np.append(last_of_tie + 1, len(events))
        own_tie_end = np.repeat(tie_ends, np.diff(tie_ends, prepend=0))
        return (np.cumsum(self.n_events)[events.user] - own_tie_end).astype(np.float32)

    @cached_property
    def opens_visit(self) -> np.ndarray:
        """Per event: it is its user's first of a day."""
        day = self.encoder.timeline.day_of(self.liked.time)
        return (np.diff(self.liked.user, prepend=-1) != 0) | (np.diff(day, prepend=0) != 0)

    @cached_property
    def n_visits(self) -> np.ndarray:
        """(users,)"""
        return np.bincount(self.liked.user[self.opens_visit], minlength=len(self))

    @cached_property
    def later_visits(self) -> np.ndarray:
        """Per event, on how many days its user came after that day."""
        later = self.n_visits.cumsum()[self.liked.user] - self.opens_visit.cumsum()
        return later.astype(np.float32)

    @cached_property
    def since_previous(self) -> np.ndarray:
        """Per event, the intervals since its user last had its item; 0 only for the first time."""
        _, items, pair = self._pairs
        gaps = np.zeros(len(pair), np.float32)
        if len(items) < len(pair):
            _fill_gaps(gaps, pair, self.liked.time, np.full(len(items), np.nan))
        return gaps / np.float32(self.encoder.days)

    @cached_property
    def is_last_of_item(self) -> np.ndarray:
        """Per event: its user has not had its item since."""
        _, items, pair = self._pairs
        last = np.zeros(len(items), np.int64)
        np.maximum.at(last, pair, np.arange(len(pair)))
        return last[pair] == np.arange(len(pair))

    def per_item(self, *values: np.ndarray) -> PairValues:
        """Each of `values`, given per event, summed by user and item. The pairs are `history`'s."""
        starts, items, pair = self._pairs
        return PairValues(starts, items, sum_by_pair(pair, len(items), values))

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return number_pairs(self.liked.user, self.liked.item, len(self))

    @cached_property
    def history(self) -> PairValues:
        """One column: each user's summed interest in each of their items."""
        return self.per_item(self.interest)

    @cached_property
    def recent(self) -> PairValues:
        """The items of the last RECENT_EVENTS events, which bounds what a heavy user costs.

        A column of weights for each of RECENT_HALF_LIVES, which are in events. Each has length 1.
        """
        events, rows = self.liked, np.flatnonzero(self.later_events < RECENT_EVENTS)
        # Among events of one moment, which is all of them without time, the weightiest are kept.
        scatter = (events.item[rows] * GOLDEN_RATIO % 1).astype(np.float32)
        standing = decay(self.later_events[rows], 4) * (
            8 + np.tanh(self.interest[rows] + scatter / 100)
        )
        starts = np.searchsorted(events.user[rows], np.arange(len(self) + 1))
        kept = best_of_rows(starts, rows, standing, RECENT_EVENTS)
        rows = kept[kept != NO_ITEM]
        decays = np.column_stack([decay(self.later_events[rows], h) for h in RECENT_HALF_LIVES])
        weights = self.interest[rows, None] * decays
        pairs = PairValues.summed(events.user[rows], events.item[rows], weights, len(self))
        for column in pairs.values.T:
            np.log1p(column, out=column)
            column /= np.sqrt(np.bincount(pairs.rows, column**2) + 1e-12)[pairs.rows]
        return pairs

    def near_items(
        self,
        rows: np.ndarray,
        items: np.ndarray,
        similarity: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> list[Reason | None]:
        """For pairs (rows[i], items[i]): the user's recent items that the item is nearest to.

        `similarity` takes the items (pairs,) and the users' own (pairs, n), padded with NO_ITEM,
        and gives (pairs, n).
        """
        recent = self.recent
        starts, ends = recent.starts[rows, None], recent.starts[rows + 1, None]
        pairs = starts + np.arange((ends - starts).max(initial=1))
        pairs[pairs >= ends] = -1
        own = np.append(recent.items, np.int32(NO_ITEM))[pairs]
        weights = np.append(recent.values[:, :2].sum(axis=1), np.float32(0))[pairs]
        nearest, counts = _nearest(own, similarity(items, own) * weights * (own != items[:, None]))
        return [
            NearItems(item, tuple(near[:count])) if count else None
            for item, near, count in zip(
                items.tolist(), nearest.tolist(), counts.tolist(), strict=True
            )
        ]


@kernel(nogil=True)
def _fill_gaps(gaps: np.ndarray, pair: np.ndarray, time: np.ndarray, previous: np.ndarray) -> None:
    for event in range(len(pair)):
        own = np.uint32(pair[event])
        if not np.isnan(previous[own]):
            gaps[event] = max(time[event] - previous[own], 1e-3)
        previous[own] = time[event]


def _nearest(own: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's items with the largest terms, and how many of them are worth naming."""
    nearest, counts = np.zeros((len(own), NEAR_ITEMS), np.int32), np.zeros(len(own), np.int32)
    rows, least = np.arange(len(own)), NEAR_SHARE * terms.max(axis=1, initial=0).astype(float)
    for rank in range(NEAR_ITEMS):
        best = terms.argmax(axis=1)
        nearest[:, rank] = own[rows, best]
        counts += terms[rows, best] > least
        terms[rows, best] = 0
    return nearest, counts
