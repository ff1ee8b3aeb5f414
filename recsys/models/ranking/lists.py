"""From a ranker to every user's list, with a fallback for those whom it cannot serve."""

from collections.abc import Iterator
from copy import copy

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.policy import Repeats
from recsys.data.snapshot import Snapshot, Users
from recsys.models.ranking.base import Basis, Ranker, TopK, blocks_of, not_finite
from recsys.models.ranking.popularity import Fallback, fallback_scores

BLOCK_USERS = 512
PAIRS_AT_ONCE = 1 << 17


class ListMaker:
    """The one path to a list, for validation, backtests, executors and the served model.

    Args:
        ranker: A fitted ranker.
        available: (items,) bool, the items that may be listed.
        fallback: (items,) float32 popularity, for ties and for users whom the ranker cannot serve.
    """

    def __init__(self, ranker: Ranker, available: np.ndarray, fallback: np.ndarray) -> None:
        self.ranker = ranker.with_tie_break(fallback)
        self.available, self.fallback = available, fallback
        self.popular = Fallback()
        self.popular.load_state_dict({"counts": fallback})

    @classmethod
    def at(cls, data: Snapshot, ranker: Ranker) -> "ListMaker":
        """At the snapshot's date. All workers of the ranker's group must call it."""
        available = data.catalogue.available(data.timeline.as_of)
        return cls(ranker, available, fallback_scores(data, ranker.runtime.group))

    def for_repeats(self, repeats: Repeats) -> "ListMaker":
        """For a list that treats repeats so."""
        other = copy(self)
        other.ranker = self.ranker.for_repeats(repeats.learned_as)
        return other

    def blocks(self, n_users: int) -> Iterator[np.ndarray]:
        return blocks_of(n_users, BLOCK_USERS)

    def allowed(self, users: Users) -> ItemFilter:
        return ItemFilter.of(users, self.available)

    def falls_back(self, users: Users) -> np.ndarray:
        """(users,) bool: the ranker cannot serve them."""
        if self.ranker.serves_new_users:
            return np.zeros(len(users), bool)
        return self.ranker.basis(users) == Basis.POPULAR

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        """As `Ranker.recommend`, for any users."""
        if allowed.only is not None:
            return self._best_of(users, k, allowed.pairs())
        top = TopK.empty(len(users), k)
        for ranker, rows, own in self._shares(users):
            theirs = allowed if own is users else allowed.select(rows)
            top.items[rows], top.scores[rows] = ranker.recommend(own, k, theirs)
        return TopK(top.items, self._checked(top.items, top.scores))

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        """As `Ranker.score`, for any users. Padding gets -inf."""
        scores = np.empty(items.shape, np.float32)
        for ranker, rows, own in self._shares(users):
            scores[rows] = ranker.score(own, items[rows])
        return self._checked(items, scores)

    def _best_of(self, users: Users, k: int, pairs: sparse.csr_array) -> TopK:
        """Scores all `pairs` (users, items), for users with about as many at a time."""
        top, sizes = TopK.empty(len(users), k), np.diff(pairs.indptr)
        waiting = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]
        while len(waiting):
            cells = sizes[waiting] * np.arange(1, len(waiting) + 1)
            count = max(np.searchsorted(cells, PAIRS_AT_ONCE), 1)
            rows, waiting = np.sort(waiting[:count]), waiting[count:]
            place = np.arange(sizes[rows].max())
            own = pairs.indices.take(pairs.indptr[rows, None] + place, mode="clip")
            items = np.where(place < sizes[rows, None], own, NO_ITEM).astype(np.int32)
            scores = self.score(users if len(rows) == len(users) else users.select(rows), items)
            best = np.lexsort((-self.fallback[items], -scores))[:, :k]
            for part, values in zip(top, (items, scores), strict=True):
                part[rows, : best.shape[1]] = np.take_along_axis(values, best, axis=1)
        return top

    def _shares(self, users: Users) -> Iterator[tuple[Ranker, np.ndarray, Users]]:
        falls_back = self.falls_back(users)
        for ranker, theirs in ((self.ranker, ~falls_back), (self.popular, falls_back)):
            if len(rows := np.flatnonzero(theirs)):
                yield ranker, rows, users if theirs.all() else users.select(rows)

    def _checked(self, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        listed = items != NO_ITEM
        if (listed & ~np.isfinite(scores)).any():
            raise not_finite(self.ranker)
        return np.where(listed, scores, np.float32(-np.inf))
