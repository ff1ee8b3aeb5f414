"""From a ranker's scores to lists, one block of users at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numba
import numpy as np

from recsys.data.snapshot import Snapshot, Users
from recsys.errors import TrainingError
from recsys.models.ranking.base import Basis, Ranker
from recsys.models.ranking.popularity import fallback_scores

BLOCK_CELLS = 1 << 22
MAX_BLOCK_USERS = 1024
NO_ITEM = -1


@dataclass(frozen=True)
class ScoredBlock:
    """`scores` (users, items) is -inf wherever an item may not be recommended."""

    users: Users
    scores: np.ndarray
    basis: np.ndarray


@dataclass(frozen=True)
class ListMaker:
    """The one path to a list, for validation, backtests, executors and the served model."""

    ranker: Ranker
    available: np.ndarray
    fallback: np.ndarray

    @classmethod
    def at(cls, data: Snapshot, ranker: Ranker) -> "ListMaker":
        return cls(ranker, data.catalogue.available(data.timeline.as_of), fallback_scores(data))

    def blocks(self, n_users: int) -> Iterator[np.ndarray]:
        size = int(np.clip(BLOCK_CELLS // max(len(self.available), 1), 1, MAX_BLOCK_USERS))
        for start in range(0, n_users, size):
            yield np.arange(start, min(start + size, n_users))

    def allowed(self, users: Users) -> np.ndarray:
        return not_had(users, self.available)

    def score(self, users: Users, allowed: np.ndarray) -> ScoredBlock:
        basis = self.ranker.basis(users)
        scores = self.ranker.score(users, allowed)
        if not self.ranker.serves_new_users:
            scores[basis == Basis.POPULAR] = self.fallback
        if (allowed & ~np.isfinite(scores)).any():
            raise TrainingError(f"{type(self.ranker).__name__} gave scores that are not finite.")
        return ScoredBlock(users, np.where(allowed, scores, np.float32(-np.inf)), basis)

    def top(self, block: ScoredBlock, n: int) -> np.ndarray:
        """(users, n) items, best first, padded with NO_ITEM. Ties go to the more popular item."""
        return _top(block.scores, self.fallback, n)


def not_had(users: Users, available: np.ndarray) -> np.ndarray:
    """(users, items): available, and not had."""
    allowed, events = np.tile(available, (len(users), 1)), users.events
    allowed[events.user[events.had], events.item[events.had]] = False
    return allowed


@numba.njit(cache=True, nogil=True)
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
