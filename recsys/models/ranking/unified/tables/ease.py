"""Dense item-to-item weights among the items most in demand."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse

from recsys.data.filters import NO_ITEM
from recsys.kernels import kernel
from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.sparse_rows import summed
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures, decay

MAX_ITEMS, WEIGHTS_PER_PAIR = 2000, 16
LAST_EVENTS = 300
LATELY_INTERVALS, LATEST_EVENTS = 1.5, 10
MIN_PENALTY, PENALTY = 10.0, 2.0
POPULARITY_POWER, PRIOR_USERS = 0.75, 3.0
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
        ever = _rows(users, slots, n, users.interest)
        lately = _rows(users, slots, n, users.interest * decay(users.age, LATELY_INTERVALS))
        sizes = np.diff(ever.indptr)
        say = ((group.mean(sizes[sizes > 0]) + PRIOR_USERS) / (sizes + PRIOR_USERS)) ** 0.5
        adopters = sparse.csr_array(ever.T * say.astype(np.float32))
        gram, cross = (group.sum(_dense_product(adopters, each)) for each in (ever, lately))

        weights, popularity = np.zeros((n, 2, n + 1), np.float32), gram.diagonal().copy()
        if n > 1:
            np.fill_diagonal(gram, popularity + MIN_PENALTY + PENALTY * popularity.mean())
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(torch.from_numpy(gram))).numpy()
            cross /= (popularity[:, None] + PRIOR_USERS) ** POPULARITY_POWER
            for half, table in enumerate((inverse.T / -inverse.diagonal(), cross)):
                np.fill_diagonal(table, 0)
                np.divide(table, 5 * np.abs(table).mean() + 1e-9, out=weights[:, half, :n])
        return cls(items, slots, weights)

    @remembered
    def scores(self, users: UserFeatures) -> np.ndarray:
        """(users, EASE_COLUMNS, n + 1), by slot."""
        n, latest = len(self.items), decay(users.later_events, LATEST_EVENTS) + np.float32(1e-6)
        whole, last = (_rows(users, self.slots, n, users.interest * each) for each in (1, latest))
        found = _weigh(whole.indptr, whole.indices, whole.data, last.data, self.weights)
        return found.reshape(len(users), len(EASE_COLUMNS), n + 1)

    def at(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """(users, n, EASE_COLUMNS) for `items` (users, n)."""
        return _gather(self.scores(users), self.slots[items])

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


def _dense_product(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    found = np.zeros((left.shape[0], right.shape[1]), np.float32)
    parts = [(m.indptr, m.indices.astype(np.uint32), m.data) for m in (left, right)]
    _add_products(found, *parts[0], *parts[1])
    return found


@kernel(nogil=True)
def _add_products(
    found: np.ndarray,
    item_starts: np.ndarray,
    users: np.ndarray,
    weights: np.ndarray,
    user_starts: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
) -> None:
    for item, row in enumerate(found):
        for adoption in range(item_starts[item], item_starts[item + 1]):
            user, weight = users[adoption], weights[adoption]
            for cell in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                row[items[cell]] += weight * values[cell]


@kernel(nogil=True, fastmath=True)
def _weigh(
    starts: np.ndarray, slots: np.ndarray, whole: np.ndarray, last: np.ndarray, table: np.ndarray
) -> np.ndarray:
    """(users, 2, a row of `table`): its rows, summed with two sets of weights of length 1."""
    rows = table.reshape(len(table), table.shape[1] * table.shape[2])
    found = np.zeros((len(starts) - 1, 2, rows.shape[1]), np.float32)
    for user in range(len(found)):
        start, end = starts[user], starts[user + 1]
        by_whole, by_last = found[user, 0], found[user, 1]
        whole_length = np.sqrt((whole[start:end] ** 2).sum()) + np.float32(1e-4)
        last_length = np.sqrt((last[start:end] ** 2).sum()) + np.float32(1e-4)
        for cell in range(start, end):
            row, one, other = (
                rows[slots[cell]],
                whole[cell] / whole_length,
                last[cell] / last_length,
            )
            for column in range(len(row)):
                by_whole[column] += one * row[column]
                by_last[column] += other * row[column]
    return found


@kernel(nogil=True)
def _gather(scores: np.ndarray, slots: np.ndarray) -> np.ndarray:
    found = np.empty((*slots.shape, scores.shape[1]), np.float32)
    for user in range(len(slots)):
        for place, slot in enumerate(slots[user]):
            for column in range(scores.shape[1]):
                found[user, place, column] = scores[user, column, slot]
    return found
