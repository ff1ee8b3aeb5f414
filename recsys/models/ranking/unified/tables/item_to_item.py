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
    def fit(cls, context: Context) -> Self:
        data, shape = context.data, (context.data.n_items,) * 2
        if data.neighbours is not None:
            found = data.neighbours()
        else:
            events = _of_all_workers(context, data.users.events.standing())
            # Spark counts low ratings too, but not returns or the rows from before `history`.
            counts = events.time >= context.first_time()
            users = np.arange(events.user.max(initial=0) + 2, dtype=np.int32)
            parts = (
                counts,
                events.item.copy(),
                np.searchsorted(events.user, users).astype(np.int32),
            )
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
    def fit(cls, context: Context) -> Self:
        liked = context.encoder.encode(context.data.settled().users).liked
        events, n_items = _of_all_workers(context, liked), context.data.n_items
        asked = np.zeros(n_items, bool)
        asked[_asked(context)] = True
        starts, places = _places_by_item(events.item, asked)
        first = np.unique(np.searchsorted(starts[:-1], np.arange(0, len(places), EVENTS_AT_ONCE)))
        timing, blocks = (events.time, context.encoder.cutoffs[0], context.encoder.days), []
        for start, end in pairwise([0, *first[1:], n_items]):
            own = starts[start : end + 1]
            parts = _shares_nearby(own, places, events.user, events.item, *timing, n_items)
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
def _places_by_item(item: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An asked item i's events are places[starts[i]:starts[i + 1]]."""
    starts = np.zeros(len(asked) + 2, np.int64)
    for each in item:
        starts[each + 2] += asked[each]
    starts = starts.cumsum()
    places = np.empty(starts[-1], np.int32)
    for place, each in enumerate(item):
        if asked[each]:
            places[starts[each + 1]] = place
            starts[each + 1] += 1
    return starts[:-1], places


@kernel(nogil=True, fastmath=True)
def _shares_nearby(
    starts: np.ndarray,
    places: np.ndarray,
    user: np.ndarray,
    item: np.ndarray,
    time: np.ndarray,
    today: int,
    days: float,
    n_items: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR parts, with a row for each run of event `places`. `days` is an interval's length."""
    room = np.minimum(2 * SPAN * np.diff(starts), n_items).sum() + 1
    shares, others = np.empty(room, np.float32), np.empty(room, np.int32)
    sums, ends, used = np.zeros(n_items, np.float32), np.zeros(len(starts), np.int32), 0
    by_steps = 1 / np.sqrt(np.arange(1, SPAN + 1))
    for row in range(len(starts) - 1):
        total = PRIOR_WEIGHT
        for place in places[starts[row] : starts[row + 1]]:
            for way in (1, -1):
                for steps in range(SPAN):
                    other = place + way * (steps + 1)
                    if other < 0 or other == len(user) or user[other] != user[place]:
                        break
                    if item[other] == item[place]:
                        continue
                    gap, age = abs(time[other] - time[place]), today - time[max(place, other)]
                    weight = by_steps[steps] * (1.0 if way > 0 else BACKWARDS)
                    weight *= GAP_FLOOR + 1 / (1 + gap / (days * GAP_SCALE))
                    weight *= AGE_FLOOR + 1 / (1 + (age / (days * AGE_SCALE)) ** 2)
                    others[used] = item[other]
                    used += sums[item[other]] == 0
                    sums[item[other]] += weight
                    total += weight
        for cell in range(ends[row], used):
            shares[cell], sums[others[cell]] = sums[others[cell]] / total, 0
        ends[row + 1] = used
    return shares[:used], others[:used], ends
