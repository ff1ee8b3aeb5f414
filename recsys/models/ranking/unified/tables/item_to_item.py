"""Each item's nearest items: by the users whom they share, and by what followed what."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM
from recsys.data.neighbours import RANKING_CUT, jaccard_rows
from recsys.data.snapshot import Events
from recsys.kernels import kernel
from recsys.models.lanes import prefetch
from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.sparse_rows import best_columns
from recsys.models.ranking.unified.users import UserFeatures

MAX_GATHERED_EVENTS = 20_000_000
FOLLOWERS = 64
SPAN = 8
BACKWARDS = 0.5
GAP_SCALE, GAP_FLOOR = 0.1, 0.2
AGE_SCALE, AGE_FLOOR = 4.0, 0.15
PRIOR_WEIGHT = 1.0
EVENTS_AT_ONCE = 1 << 17
AHEAD = 4
_BY_STEPS = 1 / np.sqrt(np.arange(1, SPAN + 1))


@dataclass(frozen=True)
class ItemTable(Component):
    """`table` (items, items) has a bounded number of values in each row.

    Read only the rows of the users' own items. A past cut-off fills no others.
    """

    table: sparse.csr_array

    @remembered
    def scores(self, users: UserFeatures) -> PairValues:
        """The rows of each user's recent items, summed: a column per weighting of those items."""
        return users.recent.through(self.table)

    def similarity(self, items: np.ndarray, own: np.ndarray) -> np.ndarray:
        """(pairs, n): the value for each of `items` (pairs,) in the rows of `own` (pairs, n)."""
        found, (pair, place) = np.zeros(own.shape, np.float32), np.nonzero(own != NO_ITEM)
        found[pair, place] = self.table[own[pair, place], items[pair]]
        return found


class JaccardTable(ItemTable):
    """Spark's table. That has seen the future of a past cut-off, which gets one of its own."""

    @classmethod
    def fits_apart(cls, context: Context) -> bool:
        """Waiting for Spark is left to the thread that can be interrupted."""
        return context.data.neighbours is None

    @classmethod
    def fit(cls, context: Context) -> Self:
        data, shape = context.data, (context.data.n_items,) * 2
        if data.neighbours is not None:
            found = data.neighbours()
        else:
            events = _of_all_workers(context, data.users.events.standing())
            # Spark counts low ratings too, but not returns or the rows from before `history`.
            counts = events.time >= context.first_time
            users = np.arange(events.user.max(initial=0) + 2, dtype=np.int32)
            starts = np.searchsorted(events.user, users).astype(np.int32)
            parts = (counts, events.item.copy(), starts)
            user_items = sparse.csr_array(parts, (len(users) - 1, data.n_items))
            user_items.eliminate_zeros()
            found = jaccard_rows(user_items, _asked(context), *RANKING_CUT)
        parts = (found.similarity, found.neighbour, found.starts.astype(np.int32))
        return cls(sparse.csr_array(parts, shape))


class FollowTable(ItemTable):
    """Row i: each item's share of the events near those of i in users' histories.

    An event counts for more if it came after i's, few events and little time apart, and lately.
    """

    needs = frozenset({"time"})

    @classmethod
    def fits_apart(cls, context: Context) -> bool:
        return True

    @classmethod
    def fit(cls, context: Context) -> Self:
        events, n_items = _of_all_workers(context, context.liked()), context.data.n_items
        asked = np.zeros(n_items, bool)
        asked[_asked(context)] = True
        starts = np.append(0, np.bincount(events.item, minlength=n_items) * asked).cumsum()
        places = np.empty(starts[-1], np.int32)
        _place_by_item(events.item, asked, starts[:-1].copy(), places)
        first = np.unique(np.searchsorted(starts[:-1], np.arange(0, len(places), EVENTS_AT_ONCE)))
        columns = (places, events.user, events.item, events.time)
        timing, blocks = (context.encoder.today, context.encoder.days), []
        for start, end in pairwise([0, *first[1:], n_items]):
            own = starts[start : end + 1]
            room = np.minimum(2 * SPAN * np.diff(own), n_items).sum() + 1
            parts = (np.empty(room, np.float32), np.empty(room, np.int32), np.zeros(len(own), "i4"))
            _shares_nearby(own, *columns, *timing, np.zeros(n_items, np.float32), *parts)
            blocks.append(best_columns(sparse.csr_array(parts, (end - start, n_items)), FOLLOWERS))
        return cls(sparse.vstack(blocks, format="csr"))


def _asked(context: Context) -> np.ndarray:
    return np.arange(context.data.n_items) if context.asked is None else context.asked


def _of_all_workers(context: Context, events: Events) -> Events:
    """With users numbered anew. Of more than MAX_GATHERED_EVENTS, a sample of the users."""
    group = context.group
    if group.size == 1:
        return events
    share = MAX_GATHERED_EVENTS / max(group.count(len(events)), 1)
    kept = events.where((context.random.random(context.data.n_users) < share)[events.user])
    is_first = group.gather(np.diff(kept.user, prepend=-1) != 0)
    columns = (kept.item, kept.time, kept.weight, kept.goal, kept.had)
    return Events(is_first.cumsum(dtype=np.int32) - 1, *map(group.gather, columns))


@kernel(nogil=True)
def _place_by_item(
    item: np.ndarray, asked: np.ndarray, next_place: np.ndarray, places: np.ndarray
) -> None:
    """The events of each asked item go into `places`, from its `next_place` on."""
    for event in range(len(item)):
        if asked[item[event]]:
            places[next_place[item[event]]] = event
            next_place[item[event]] += 1


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _shares_nearby(
    starts: np.ndarray,
    places: np.ndarray,
    user: np.ndarray,
    item: np.ndarray,
    time: np.ndarray,
    today: float,
    days: float,
    sums: np.ndarray,
    shares: np.ndarray,
    others: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Fills the last three, which are CSR parts with a row for each run of event `places`.

    `days` is an interval's length. `sums` (items,) is 0, and is left so.
    """
    used, per_gap, per_age = 0, 1 / (days * GAP_SCALE), 1 / (days * AGE_SCALE)
    for row in range(len(starts) - 1):
        total = PRIOR_WEIGHT
        for cell in range(starts[row], starts[row + 1]):
            place, later = np.uint32(places[cell]), places[min(cell + AHEAD, len(places) - 1)]
            for side in (later - SPAN, later + SPAN):
                prefetch(user, side)
                prefetch(item, side)
                prefetch(time, side)
            prefetch(time, later)
            own_user, own_item, own_time = user[place], item[place], time[place]
            for way in (1, -1):
                for steps in range(SPAN):
                    near = np.uint64(place + way * (steps + 1))
                    if near >= np.uint64(len(user)) or user[near] != own_user:
                        break
                    other = np.uint32(item[near])
                    if other == own_item:
                        continue
                    age = (today - (time[near] if way > 0 else own_time)) * per_age
                    apart, old = 1 + abs(time[near] - own_time) * per_gap, 1 + age * age
                    weight = _BY_STEPS[steps] * (1.0 if way > 0 else BACKWARDS)
                    # (GAP_FLOOR + 1 / apart) × (AGE_FLOOR + 1 / old), with one division.
                    weight *= (GAP_FLOOR * apart + 1) * (AGE_FLOOR * old + 1) / (apart * old)
                    others[np.uint64(used)] = other
                    used += sums[other] == 0
                    sums[other] += weight
                    total += weight
        for cell in range(ends[row], used):
            other = np.uint32(others[cell])
            shares[cell], sums[other] = sums[other] / total, 0
        ends[row + 1] = used
