"""What baselines share: saving their arrays, and filling a short list with popular items."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Arrays, SettingsT, Start
from recsys.models.ranking.base import Basis, Ranker, TopK
from recsys.models.ranking.popularity import Fallback
from recsys.models.ranking.unified.sparse_rows import best_columns, row_numbers, with_values

_CSR_PARTS = ("data", "indices", "indptr", "shape")


class SavedAttributes:
    """`state_dict` for a model whose state is the arrays and CSR matrices named in `saved`."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> Arrays:
        arrays: Arrays = {}
        for name in self.saved:
            if sparse.issparse(value := getattr(self, name)):
                arrays |= {f"{name}.{at}": np.asarray(getattr(value, at)) for at in _CSR_PARTS}
            else:
                arrays[name] = value
        return arrays

    def load_state_dict(self, arrays: Arrays) -> None:
        for name in self.saved:
            if name in arrays:
                setattr(self, name, arrays[name])
            else:
                *parts, shape = (arrays[f"{name}.{at}"] for at in _CSR_PARTS)
                setattr(self, name, sparse.csr_array(tuple(parts), shape=tuple(shape)))


class SparseRanker(SavedAttributes, Ranker[SettingsT]):
    """Scores some items above 0 from a user's history. All others follow, by popularity."""

    popular: Fallback

    @abstractmethod
    def learn(self, data: Snapshot) -> None:
        """Set the `saved` attributes."""

    @abstractmethod
    def personal_scores(self, users: Users) -> sparse.csr_array:
        """(users, items) float32. A cell that is not above 0 counts as empty."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        self.popular = Fallback(runtime=self.runtime)
        self.popular.fit(data)
        self.learn(data)

    @property
    def n_items(self) -> int:
        return len(self.popular.counts)

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        scores, top = self.personal_scores(users), TopK.empty(len(users), k)
        is_allowed = allowed.allows(row_numbers(scores), scores.indices)
        best = best_columns(with_values(scores, scores.data * is_allowed), k)
        # Row by row, both masks take their cells in the order in which the sources hold them.
        places, taken = np.arange(k), np.diff(best.indptr)[:, None]
        top.items[places < taken], top.scores[places < taken] = best.indices, best.data
        others = self.popular.recommend(users, k, allowed.without(best)).items[places < k - taken]
        top.items[places >= taken], top.scores[places >= taken] = others, self._filling(others)
        return top

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        if not items.size:
            return np.zeros(items.shape, np.float32)
        rows = np.repeat(np.arange(len(users)), items.shape[1])
        personal = self.personal_scores(users)[rows, items.ravel()].reshape(items.shape)
        return np.where(personal > 0, personal, self._filling(items))

    def basis(self, users: Users) -> np.ndarray:
        return np.where(users.has_history, Basis.HISTORY, Basis.POPULAR)

    def state_dict(self) -> Arrays:
        return super().state_dict() | self.popular.state_dict()

    def load_state_dict(self, arrays: Arrays) -> None:
        super().load_state_dict(arrays)
        self.popular = Fallback()
        self.popular.load_state_dict(arrays)

    def _filling(self, items: np.ndarray) -> np.ndarray:
        """Below 0, and rising with popularity."""
        scores = -1 / (1 + self.popular.counts[items])
        return np.where(items == NO_ITEM, np.float32(-np.inf), scores)
