"""Shelves: each user's best values of an attribute, with the best items of each."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.data.attributes import Rows
from recsys.data.filters import NO_ITEM, ItemFilter, listed_pairs
from recsys.data.index import Index
from recsys.data.snapshot import Users
from recsys.kernels import kernel
from recsys.models.ranking.base import TopK
from recsys.serving.rules import AttributeRules, Vocabulary
from recsys.serving.selection import DEPTH, Offer, Recommend, Selector

NO_SHELF = NO_ITEM
# An item at place p gives its shelf 1 / (p + this), so that one good item does not make a shelf.
PLACE_OFFSET = 10


class Shelved(NamedTuple):
    """`lists` are (users, shelves × n), a shelf after the other. `values` are (users, shelves)."""

    lists: TopK
    values: np.ndarray


class Shelves:
    """One search serves all of a user's shelves, and only a short shelf has its own.

    An item with several values stands on one shelf at most. Caps and pins hold for each shelf.
    """

    def __init__(self, index: Index, whole: Selector) -> None:
        assert whole.policy.per is not None
        self.vocabulary = Vocabulary(index, whole.policy.per)
        self._whole, self._of_items = whole, Rows.of(self.vocabulary.of_items)
        rules = AttributeRules(index, whole.policy, self.vocabulary)
        self._shelf = Selector(whole.policy, rules, whole.boosts)

    def top(
        self,
        recommend: Recommend,
        users: Users,
        n: int,
        allowed: ItemFilter,
        rested: sparse.csr_array | None = None,
        offer: Offer | None = None,
    ) -> Shelved:
        """As `Selector.top`, with `n` items on each shelf."""
        count, n_values = self._whole.policy.shelves, len(self.vocabulary.values)
        awake = allowed if rested is None else allowed.without(rested)
        offer = offer or self._whole.offer(recommend, users, n * count, awake, DEPTH)
        may_have_more = ~offer.is_whole | (rested is not None and np.diff(rested.indptr) > 0)
        values, shelves = np.full((len(users), count), NO_SHELF, np.int32), []
        for place in range(count):
            values[:, place] = self._best_values(offer.under(allowed).items, values, n)
            if len(rows := np.flatnonzero((values[:, place] == NO_SHELF) & may_have_more)):
                unused = sparse.csr_array(~listed_pairs(values[rows], n_values).toarray())
                elsewhere = self._shelf.rules.on_shelves(allowed.select(rows), unused)
                found = recommend(users.select(rows), n, elsewhere).items
                values[rows, place] = self._best_values(found, values[rows], n)
                may_have_more[rows] = values[rows, place] != NO_SHELF
            has_shelf = values[:, place] != NO_SHELF
            own = self._shelf.rules.on_shelves(allowed, listed_pairs(values[:, [place]], n_values))
            first = offer._replace(is_whole=offer.is_whole | ~has_shelf)
            shelves.append(self._shelf.top(recommend, users, n, own, rested, first))
            allowed = allowed.without(listed_pairs(shelves[-1].items, allowed.n_items))
        return Shelved(TopK(*map(np.hstack, zip(*shelves, strict=True))), values)

    def _best_values(self, items: np.ndarray, used: np.ndarray, n: int) -> np.ndarray:
        return _best_values(items, used, self._of_items, len(self.vocabulary.values), n)


@kernel(nogil=True)
def _best_values(
    items: np.ndarray, used: np.ndarray, of_items: Rows, n_values: int, n: int
) -> np.ndarray:
    """Per user, the value outside `used` whose first `n` of `items` stand highest."""
    best = np.full(len(items), NO_SHELF, np.int32)
    votes, counts = np.zeros(n_values), np.zeros(n_values, np.int32)
    for user in range(len(items)):
        touched, most = [value for value in used[user] if value != NO_SHELF], 0.0
        for value in touched:
            counts[value] = n
        for place, item in enumerate(items[user]):
            if item == NO_ITEM:
                continue
            for value in of_items.values[of_items.starts[item] : of_items.starts[item + 1]]:
                if counts[value] < n:
                    touched.append(value)
                    counts[value] += 1
                    votes[value] += 1 / (place + PLACE_OFFSET)
                    if votes[value] > most:
                        best[user], most = value, votes[value]
        for value in touched:
            votes[value], counts[value] = 0, 0
    return best
