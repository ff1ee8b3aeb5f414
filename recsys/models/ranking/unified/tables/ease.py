"""Dense item-to-item weights among the items most in demand."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse

from recsys.data.filters import NO_ITEM
from recsys.kernels import kernel
from recsys.models.lanes import LANES, load, multiply_add, spread, store
from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.sparse_rows import row_numbers, summed, with_values
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures, decay

MAX_ITEMS, WEIGHTS_PER_PAIR = 2000, 16
LAST_EVENTS = 300
LATELY_INTERVALS, LATEST_EVENTS = 1.5, 10
MIN_PENALTY, PENALTY = 10.0, 2.0
POPULARITY_POWER, PRIOR_USERS = 0.75, 3.0
STRIP = 3 * LANES
EASE_COLUMNS = ("ever", "lately", "latest_ever", "latest_lately")
"""By the whole history and then by its latest events, each through the two halves of the table."""


@dataclass(frozen=True)
class EaseTable(Component):
    """`items` (n,) have rows and columns, and `slots` (all items,) gives each its place, or n.

    `weights` is (n, 2, n + 1), with 0 in the last column. Its first half is EASE (Steck 2019), the
    ridge regression of each item on all others. Its second half has what each item's adopters chose
    lately. Both count a heavy user for less, and are scaled to a mean size of a fifth.
    """

    items: np.ndarray
    slots: np.ndarray
    weights: np.ndarray

    @classmethod
    def fits_apart(cls, context: Context) -> bool:
        return True

    @classmethod
    def fit(cls, context: Context) -> Self:
        group, users, n_items = context.group, context.sample, context.data.n_items
        adopted = group.sum(np.bincount(users.history.items, minlength=n_items))
        # The inverse costs the cube of this, and a small log has little to say of more items.
        most = min(MAX_ITEMS, int(np.sqrt(WEIGHTS_PER_PAIR * adopted.sum())))
        shared = np.flatnonzero(adopted > 1)
        demand = context.fitted(ItemTrends).demand[shared]
        items = group.agree(shared[np.argsort(-demand, kind="stable")[:most]].astype(np.int32))
        slots, n = np.full(n_items, len(items), np.int32), len(items)
        slots[items] = np.arange(n)
        # Never 0, so that both have the same cells, but too small to change one.
        recency = decay(users.age, LATELY_INTERVALS) + np.float32(1e-12)
        ever, lately = (_rows(users, slots, n, users.interest * each) for each in (1, recency))
        sizes = np.diff(ever.indptr)
        say = ((group.mean(sizes[sizes > 0]) + PRIOR_USERS) / (sizes + PRIOR_USERS)) ** 0.5
        gram, cross = map(group.sum, _products(ever, lately, say.astype(np.float32)))

        weights, popularity = np.zeros((n, 2, n + 1), np.float32), gram.diagonal().copy()
        if n > 1:
            np.fill_diagonal(gram, popularity + MIN_PENALTY + PENALTY * popularity.mean())
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(torch.from_numpy(gram))).numpy()
            cross /= (popularity[:, None] + PRIOR_USERS) ** POPULARITY_POWER
            ease = np.divide(inverse.T, -inverse.diagonal(), out=gram)
            for half, table in enumerate((ease, cross)):
                np.fill_diagonal(table, 0)
                size = np.abs(table, out=inverse.T).mean()
                np.divide(table, 5 * size + 1e-9, out=weights[:, half, :n])
        return cls(items, slots, weights)

    @remembered
    def scores(self, users: UserFeatures) -> np.ndarray:
        """(users, EASE_COLUMNS, n + 1), by slot."""
        n, latest = len(self.items), decay(users.later_events, LATEST_EVENTS) + np.float32(1e-6)
        whole, last = (_rows(users, self.slots, n, users.interest * each) for each in (1, latest))
        rows, width = self.weights.reshape(n, 2 * (n + 1)), 2 * (n + 1)
        if width < STRIP:
            rows = np.pad(rows, ((0, 0), (0, STRIP - width)))
        found = np.empty((len(users), 2, rows.shape[1]), np.float32)
        _weigh(whole.indptr, whole.indices, *map(_of_length_1, (whole, last)), rows, found)
        return np.ascontiguousarray(found[:, :, :width]).reshape(
            len(users), len(EASE_COLUMNS), n + 1
        )

    def at(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """(users, n, EASE_COLUMNS) for `items` (users, n)."""
        found = np.empty((*items.shape, len(EASE_COLUMNS)), np.float32)
        _gather(self.scores(users), self.slots[items], found)
        return found

    def similarity(self, items: np.ndarray, own: np.ndarray) -> np.ndarray:
        """(pairs, n): the weight of each of `own` (pairs, n) for `items` (pairs,)."""
        rows, found = self.slots[own], np.zeros(own.shape, np.float32)
        pair, place = np.nonzero((own != NO_ITEM) & (rows < len(self.items)))
        found[pair, place] = self.weights[rows[pair, place], 0, self.slots[items[pair]]]
        return found


def _rows(users: UserFeatures, slots: np.ndarray, n: int, values: np.ndarray) -> sparse.csr_array:
    """(users, n): log₂(1 + the sum of `values`) over the last events, as pairs cost the square."""
    kept = values * (users.later_events < LAST_EVENTS)
    rows = summed(users.liked.user, slots[users.liked.item], kept, (len(users), n))
    np.log2(1 + rows.data, out=rows.data)
    return rows


def _of_length_1(rows: sparse.csr_array) -> np.ndarray:
    """Its values, scaled by row."""
    row = row_numbers(rows)
    return rows.data / (np.sqrt(np.bincount(row, rows.data**2)) + 1e-4).astype(np.float32)[row]


def _products(
    ever: sparse.csr_array, lately: sparse.csr_array, say: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With X for `ever` and S for each user's `say`: the lower triangle of XᵀS X, and XᵀS `lately`.

    Both matrices have the same cells.
    """
    # Transposing twice sorts each user's items in linear time.
    adopters = with_values(ever, np.arange(ever.nnz, dtype=np.int32)).tocsc()
    by_user = adopters.tocsr()
    parts = [
        (each.indptr.astype(np.uint64), each.indices.astype(np.uint32))
        for each in (adopters, by_user)
    ]
    weights = ever.data[adopters.data] * say[adopters.indices]
    gram, cross = (np.zeros((ever.shape[1],) * 2, np.float32) for _ in range(2))
    values = (ever.data[by_user.data], lately.data[by_user.data])
    _add_products(gram, cross, *parts[0], weights, *parts[1], *values, parts[1][0].copy())
    return gram, cross


@kernel(nogil=True)
def _add_products(
    gram: np.ndarray,
    cross: np.ndarray,
    item_starts: np.ndarray,
    users: np.ndarray,
    weights: np.ndarray,
    user_starts: np.ndarray,
    items: np.ndarray,
    ever: np.ndarray,
    lately: np.ndarray,
    reached: np.ndarray,
) -> None:
    """`reached` moves through each user's cells as the items come up."""
    for item in range(len(gram)):
        of_gram, of_cross = gram[item], cross[item]
        for adoption in range(item_starts[item], item_starts[item + 1]):
            user, weight = users[adoption], weights[adoption]
            reached[user] += np.uint64(1)
            for cell in range(user_starts[user], reached[user]):
                other = items[cell]
                of_gram[other] += weight * ever[cell]
                of_cross[other] += weight * lately[cell]
            for cell in range(reached[user], user_starts[user + 1]):
                of_cross[items[cell]] += weight * lately[cell]


@kernel(nogil=True)
def _weigh(
    starts: np.ndarray,
    slots: np.ndarray,
    whole: np.ndarray,
    last: np.ndarray,
    rows: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fills `found` (users, 2, a row) with `rows`, summed with two sets of weights.

    It takes a strip of columns at a time, which stays in the cache for all users.
    """
    width = rows.shape[1]
    for strip in range(0, width, STRIP):
        left = min(strip, width - STRIP)
        for user in range(len(found)):
            a = b = c = d = e = f = spread(0)
            for cell in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                at, one, other = slots[cell] * width + left, spread(whole[cell]), spread(last[cell])
                x, y, z = load(rows, at), load(rows, at + LANES), load(rows, at + 2 * LANES)
                a, d = multiply_add(one, x, a), multiply_add(other, x, d)
                b, e = multiply_add(one, y, b), multiply_add(other, y, e)
                c, f = multiply_add(one, z, c), multiply_add(other, z, f)
            for place, sums in enumerate((a, b, c, d, e, f)):
                store(found, (2 * user + place // 3) * width + left + place % 3 * LANES, sums)


@kernel(nogil=True)
def _gather(scores: np.ndarray, slots: np.ndarray, found: np.ndarray) -> None:
    for user in range(len(slots)):
        for place, slot in enumerate(slots[user]):
            for column in range(scores.shape[1]):
                found[user, place, column] = scores[user, column, slot]
