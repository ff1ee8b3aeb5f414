"""The top-k contract for a model that scores the whole catalogue at once."""

from abc import abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import Self

import numpy as np

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.snapshot import Users
from recsys.kernels import kernel
from recsys.models.base import SettingsT
from recsys.models.ranking.base import Ranker, TopK, blocks_of, not_finite

BLOCK_CELLS = 1 << 22


class DenseRanker(Ranker[SettingsT]):
    """Write `fit`, `n_items` and `score_all`. Memory stays bounded; time follows the catalogue."""

    _popularity: np.ndarray | None = None

    @property
    @abstractmethod
    def n_items(self) -> int:
        """The size of the catalogue that it was fitted on."""

    @abstractmethod
    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        """Score every item for a few users.

        Args:
            users: At least one, and few enough for an array of users × items.
            allowed: (users, items) bool, the only cells that are read.

        Returns:
            (users, items) float32, finite where allowed.
        """

    def with_tie_break(self, popularity: np.ndarray) -> Self:
        other = copy(self)
        other._popularity = popularity
        return other

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        top, popularity = TopK.empty(len(users), k), self._popularity
        if popularity is None:
            popularity = np.zeros(allowed.n_items, np.float32)
        for rows in dense_blocks(len(users), allowed.n_items):
            scores = self._checked(users.select(rows), allowed.select(rows).dense())
            top.items[rows] = items = _top(scores, popularity, k)
            top.scores[rows] = _scores_of(items, scores)
        return top

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        found = np.empty(items.shape, np.float32)
        for rows in dense_blocks(len(users), self.n_items):
            # The last column takes the padding.
            wanted = np.zeros((len(rows), self.n_items + 1), bool)
            np.put_along_axis(wanted, items[rows], True, axis=1)
            found[rows] = _scores_of(items[rows], self._checked(users.select(rows), wanted[:, :-1]))
        return found

    def _checked(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        scores = self.score_all(users, allowed)
        if (allowed & ~np.isfinite(scores)).any():
            raise not_finite(self)
        return np.where(allowed, scores, np.float32(-np.inf))


class FactorRanker(DenseRanker[SettingsT]):
    """A score is the dot product of a user's factors and the `item_factors` (items, size)."""

    item_factors: np.ndarray

    @abstractmethod
    def embed_users(self, users: Users) -> np.ndarray:
        """(users, size) float32."""

    def embed_items(self, items: np.ndarray) -> np.ndarray:
        return self.item_factors[items]

    @property
    def embeddings(self) -> Self:
        return self

    @property
    def n_items(self) -> int:
        return len(self.item_factors)

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        return self.embed_users(users) @ self.item_factors.T


def dense_blocks(n_users: int, width: int) -> Iterator[np.ndarray]:
    """As many users at a time as an array with `width` cells for each can hold."""
    return blocks_of(n_users, max(BLOCK_CELLS // max(width, 1), 1))


def _scores_of(items: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.where(items == NO_ITEM, -np.inf, np.take_along_axis(scores, items, axis=1))


@kernel(nogil=True)
def _top(scores: np.ndarray, tie_break: np.ndarray, n: int) -> np.ndarray:
    best = np.full((len(scores), n), NO_ITEM, np.int32)
    for user in range(len(scores)):
        row, kept, size = scores[user], best[user], 0
        threshold = -np.inf
        for item in range(len(row)):
            score = row[item]
            if score < threshold or score == -np.inf:
                continue
            place = size
            while place > 0:
                above = kept[place - 1]
                if score < row[above] or (
                    score == row[above] and tie_break[item] <= tie_break[above]
                ):
                    break
                if place < n:
                    kept[place] = above
                place -= 1
            if place < n:
                kept[place] = item
                size = min(size + 1, n)
                if size == n:
                    threshold = row[kept[n - 1]]
    return best
