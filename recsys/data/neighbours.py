"""Exact top-M Jaccard neighbours: |users of both| / |users of either|.

Under a `Weighting` the same search scores what is bought together, with baskets for users.
A user with n items costs n² steps, so nobody counts with more than MAX_ITEMS_PER_USER of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.data.ordering import ITEM_OF_KEY, Room, best_keys, room_for
from recsys.kernels import kernel

MAX_ITEMS_PER_USER = 10_000
BATCH_ROWS = 1_000_000
_ALL = -1

Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Columns (item, neighbour, similarity, shared users); an item's rows are together, best first."""


class Cut(NamedTuple):
    """Each item's best `keep` neighbours among those that share `min_shared` users with it."""

    keep: int
    min_shared: int = 1


class Weighting(NamedTuple):
    """In place of Jaccard: Σ weights of the shared users × own × other × shared / (shared + prior).

    All are float64 and positive. `users` is per user, `own` per item and `other` per neighbour.
    """

    users: np.ndarray
    own: np.ndarray
    other: np.ndarray
    prior: float


_JACCARD = Weighting(np.zeros(0), np.zeros(0), np.zeros(0), 0.0)
RANKING_CUT = Cut(keep=100, min_shared=2)
"""What a ranker sees of the table, whatever else the table is kept for."""


@dataclass(frozen=True)
class Neighbours:
    """Item i's neighbours are at starts[i]:starts[i + 1], most similar first, then by number.

    An item is not its own neighbour, and nor is one with which it shares no user.
    """

    starts: np.ndarray
    neighbour: np.ndarray
    similarity: np.ndarray

    @classmethod
    def from_batches(cls, n_items: int, batches: Iterable[Rows], cut: Cut) -> "Neighbours":
        """The rows that pass `cut`. Only those are held, so the batches may hold many more."""
        sizes, parts = np.zeros(n_items, np.int64), []
        for item, neighbour, similarity, shared in batches:
            passes = _passes(item, shared, *cut, sizes)
            parts.append((item[passes], neighbour[passes], similarity[passes]))
        starts = np.concatenate([[0], np.cumsum(np.minimum(sizes, cut.keep))])
        table = cls(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32))
        next_row = starts[:-1].copy()
        while parts:
            item, neighbour, similarity = parts.pop(0)
            rows = _take_rows(item, next_row)
            table.neighbour[rows], table.similarity[rows] = neighbour, similarity
        return table


def first_on_each_side(batches: Iterable[Rows], listable: np.ndarray, cut: Cut) -> Iterator[Rows]:
    """The rows that pass `cut` among the `listable` (items,) neighbours, or among the others."""
    taken = np.zeros(2 * len(listable), np.int64)
    for item, neighbour, similarity, shared in batches:
        kept = _passes(2 * item + listable[neighbour], shared, *cut, taken)
        yield item[kept], neighbour[kept], similarity[kept], shared[kept]


def merged(rows: Rows, cuts: Sequence[Cut], listable: np.ndarray | None = None) -> Rows:
    """Of several panels' rows, the earlier panel's first, those that pass any cut among all."""
    # Positive floats are in the order of their bits.
    order = np.argsort((rows[0].astype(np.int64) << 32) - rows[2].view(np.int32), kind="stable")
    item, neighbour, shared = rows[0][order], rows[1][order], rows[3][order]
    side = item if listable is None else 2 * item + listable[neighbour]
    passing = (_passes(side, shared, *cut, np.zeros(side.max(initial=0) + 1, int)) for cut in cuts)
    kept = order[np.any(list(passing), axis=0)]
    return rows[0][kept], rows[1][kept], rows[2][kept], rows[3][kept]


def within_cap(place: np.ndarray, n_items: np.ndarray | int) -> np.ndarray:
    """Whether a user's item counts: all do, or MAX_ITEMS_PER_USER that are evenly spaced.

    `place` is the item's position, from 0 and by number, among the user's `n_items`.
    """
    return place * MAX_ITEMS_PER_USER % n_items < MAX_ITEMS_PER_USER


def jaccard_rows(
    user_items: sparse.csr_array, items: np.ndarray, keep: int, min_shared: int = 1
) -> Neighbours:
    """The neighbours of some items, in one process. The other items' rows are empty.

    user_items   (users, items); every stored cell is a pair, whatever its value
    items        the numbers of the items whose rows are wanted, in any order
    keep         the most neighbours of one item
    min_shared   the fewest users that a neighbour shares with the item
    """
    pairs, cut = _capped(user_items), Cut(keep, min_shared)
    wanted = np.unique(items).astype(np.int32)
    batches = jaccard_batches(wanted, pairs.T[wanted], pairs.tocsr(), [cut])
    return Neighbours.from_batches(pairs.shape[1], batches, cut)


def jaccard_neighbours(user_items: sparse.csr_array, keep: int) -> Neighbours:
    """`jaccard_rows` of all items."""
    return jaccard_rows(user_items, np.arange(user_items.shape[1]), keep)


def jaccard_batches(
    items: np.ndarray,
    item_users: sparse.csr_array,
    user_panel: sparse.csr_array,
    cuts: Sequence[Cut],
    first_in_panel: int = 0,
    weighting: Weighting = _JACCARD,
    listable: np.ndarray | None = None,
) -> Iterator[Rows]:
    """The neighbours of `items` within one panel of items that pass any of the `cuts`.

    `item_users` is (len(items), users), and `user_panel` (users, panel) starts at the item
    `first_in_panel`. Both hold all users of their items, which makes the counts exact.
    With `listable` (panel,), each cut is made twice: among those items, and among the others.
    """
    sides = [_ALL] if listable is None else [0, 1]
    passes = [(*cut, side) for cut in cuts for side in sides]
    size = user_panel.shape[1]
    pairs = (
        item_users.indptr.astype(np.int64),
        item_users.indices.astype(np.int32, copy=False).view(np.uint32),
        user_panel.indptr.astype(np.uint64),
        user_panel.indices.astype(np.int32, copy=False).view(np.uint32),
    )
    longest_row = min(sum(keep for keep, *_ in passes), size)
    inputs = (
        (items - first_in_panel).astype(np.int32),
        pairs,
        np.bincount(user_panel.indices, minlength=size).astype(np.int32),
        np.array(passes, np.int64),
        max(min(cut.min_shared for cut in cuts), 1),
        np.array([] if listable is None else listable, bool),
        (*(np.array(each, np.float64) for each in weighting[:3]), float(weighting.prior)),
        (np.zeros(size, np.int32), np.zeros(len(weighting.other)), np.empty(size + 1, np.int32)),
        (scores := np.empty(size, np.float32), scores.view(np.int32)),
        np.empty(len(passes) * longest_row, np.int64),
        room_for(size),
    )
    done = 0
    while done < len(items):
        found = np.empty((4, BATCH_ROWS + longest_row), np.int32)
        done, used = _best_in_panel(*inputs, done, BATCH_ROWS, found)
        item, neighbour, bits, shared = found[:, :used]
        yield item + first_in_panel, neighbour + first_in_panel, bits.view(np.float32), shared


def _capped(user_items: sparse.csr_array) -> sparse.csc_array:
    cells = (np.ones(user_items.nnz, bool), user_items.indices, user_items.indptr)
    pairs = sparse.csr_array(cells, user_items.shape).tocsc()  # which sorts in linear time
    pairs.sum_duplicates()
    if np.diff(user_items.indptr).max(initial=0) <= MAX_ITEMS_PER_USER:
        return pairs
    pairs = pairs.tocsr()
    for user in np.flatnonzero(np.diff(pairs.indptr) > MAX_ITEMS_PER_USER):
        own = pairs.data[pairs.indptr[user] : pairs.indptr[user + 1]]
        own[:] = within_cap(np.arange(len(own)), len(own))
    pairs.eliminate_zeros()
    return pairs.tocsc()


@kernel(nogil=True, error_model="numpy")
def _best_in_panel(
    items: np.ndarray,
    pairs: tuple,
    sizes: np.ndarray,
    cuts: np.ndarray,
    least: int,
    listable: np.ndarray,
    weighting: tuple,
    tally: tuple,
    floats_and_bits: tuple,
    best: np.ndarray,
    room: Room,
    row: int,
    enough: int,
    found: np.ndarray,
) -> tuple[int, int]:
    """Fills `found` from `items[row]` on. Returns the next row to do, and the columns filled.

    Scores are ranked at the stored precision, so that merging panels gives the same order.
    """
    item_starts, item_users, user_starts, user_items = pairs
    weights, own_scale, other_scale, prior = weighting
    (shared, weight, touched), (scores, bits), used = tally, floats_and_bits, 0
    while row < len(items) and used < enough:
        users, n_best = item_users[item_starts[row] : item_starts[row + 1]], 0
        others = touched[: _count_shared(users, user_starts, user_items, least, shared, touched)]
        for user in users[: len(users) if len(weight) else 0]:
            for cell in range(user_starts[user], user_starts[user + 1]):
                weight[user_items[cell]] += weights[user] * (shared[user_items[cell]] > 0)
        for cut in range(len(cuts)):
            keep, min_shared, side, item = cuts[cut, 0], cuts[cut, 1], cuts[cut, 2], items[row]
            for place in range(len(others)):
                other = np.uint32(others[place])
                both = shared[other]
                if len(weight):
                    score = weight[other] * (own_scale[row] * other_scale[other])
                    score = score * both / (both + prior)
                else:
                    score = both / (len(users) + sizes[other] - both)
                passes = (both >= min_shared) & (other != item)
                scores[place] = score * (passes & (side == _ALL or listable[other] == side))
            keys = best_keys(others, bits[: len(others)], keep, room)
            # Merged from the back with the earlier cuts' keys.
            earlier, n_best = n_best, n_best + len(keys)
            for new in range(len(keys) - 1, -1, -1):
                while earlier and best[earlier - 1] > keys[new]:
                    best[earlier + new], earlier = best[earlier - 1], earlier - 1
                best[earlier + new] = keys[new]
        for place in range(n_best):
            if place == 0 or best[place] != best[place - 1]:
                neighbour = best[place] & ITEM_OF_KEY
                found[0, used], found[1, used] = items[row], neighbour
                found[2, used], found[3, used] = -(best[place] >> 32), shared[neighbour]
                used += 1
        for place in range(len(others)):
            shared[np.uint32(others[place])] = 0
        for place in range(len(others) if len(weight) else 0):
            weight[np.uint32(others[place])] = 0
        row += 1
    return row, used


@kernel(nogil=True)
def _count_shared(
    users: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
    least: int,
    shared: np.ndarray,
    touched: np.ndarray,
) -> int:
    """Lists in `touched` the items of at `least` so many `users`, and returns how many they are.

    Their counts go into `shared`, which was 0 and stays so for all others.
    """
    steps, n_touched, count = np.int64(0), 0, 0
    for user in users:
        steps += np.int64(starts[user + 1] - starts[user])
    # With many steps, it is quicker to look through all items afterwards than to note them.
    if steps > len(shared):
        for user in users:
            for cell in range(starts[user], starts[user + 1]):
                shared[items[cell]] += 1
        for item in range(len(shared)):
            shared[item] = shared[item] if shared[item] >= least else 0
        for item in range(len(shared)):
            touched[np.uint64(count)] = item
            count += shared[item] > 0
        return count
    for user in users:
        for cell in range(starts[user], starts[user + 1]):
            touched[np.uint64(n_touched)] = other = items[cell]
            n_touched += shared[other] == 0
            shared[other] += 1
    for place in range(n_touched):
        touched[np.uint64(count)] = other = np.uint32(touched[place])
        count += shared[other] >= least
        shared[other] *= shared[other] >= least
    return count


def _passes(
    item: np.ndarray, shared: np.ndarray, keep: int, min_shared: int, taken: np.ndarray
) -> np.ndarray:
    """A mask of the rows that pass a cut. `taken` counts each item's, from batch to batch."""
    passes = shared >= min_shared
    passes[passes] = _take_rows(item[passes], taken) < keep
    return passes


def _take_rows(item: np.ndarray, next_row: np.ndarray) -> np.ndarray:
    rows = item.astype(np.int64)
    _count_off(rows, next_row)
    return rows


@kernel(nogil=True)
def _count_off(items: np.ndarray, counts: np.ndarray) -> None:
    """Each of `items` gives way to its count, which then goes up."""
    for place in range(len(items)):
        item = items[place]
        items[place], counts[item] = counts[item], counts[item] + 1
