"""Ridge regression of each item's recent adoptions on users' whole histories."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.baselines.adoptions import chosen_items, decayed_adoptions
from recsys.models.ranking.baselines.peers import PeerRanker

POWER_STEPS = 2


@dataclass(frozen=True)
class TrendCFSettings:
    regularization: float = 300.0
    half_life_days: float = 14.0
    count_launch_day: bool = False
    rank: int = 640

    def __post_init__(self) -> None:
        require_positive(self, "regularization", "half_life_days", "rank")


class TrendCF(PeerRanker[TrendCFSettings]):
    """A user with history x scores x (XᵀX + λ)⁻¹ Xᵀ Y, for histories X and decayed adoptions Y.

    XᵀX is items × items and is never built. Its `rank` leading eigenvectors V, with eigenvalues e,
    are inverted as they are, and all other directions as if they had their mean eigenvalue ē:

        (XᵀX + λ)⁻¹ ≈ I / (ē + λ) + V diag(1 / (e + λ) − 1 / (ē + λ)) Vᵀ

    That is exact when there are at most `rank` users or at most `rank` items.
    """

    settings_type = TrendCFSettings
    search_space = {
        "regularization": Range(10.0, 10000.0),
        "half_life_days": Range(3.0, 1000.0),
        "count_launch_day": (True, False),
    }

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings = self.settings
        adoptions = decayed_adoptions(data, settings.half_life_days, settings.count_launch_day)
        self.peers = np.flatnonzero(np.diff(adoptions.indptr))
        self.adoptions = adoptions[self.peers]
        if not len(self.peers):
            return
        histories = chosen_items(data.users, data.n_items)
        self.item_peers = histories[self.peers].T.tocsr()

        active = histories[data.users.has_history]
        values, self.directions = _leading_eigenvectors(active, settings.rank, self.runtime.seed)
        left_out = min(active.shape) - len(values)
        mean_of_rest = max(active.nnz - values.sum(), 0) / left_out if left_out else 0
        self.plain_share = np.float32(1 / (mean_of_rest + settings.regularization))
        correction = 1 / (values + settings.regularization) - self.plain_share
        self.peer_factors = (self.item_peers.T @ self.directions * correction).astype(np.float32)

    def peer_weights(self, users: Users) -> np.ndarray:
        histories = chosen_items(users, len(self.directions))
        shared = (histories @ self.item_peers).toarray()
        return self.plain_share * shared + histories @ self.directions @ self.peer_factors.T


def _leading_eigenvectors(
    matrix: sparse.csr_array, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of matrixᵀ matrix, by randomised subspace iteration: (rank,) and (columns, rank)."""
    size = min(rank, *matrix.shape)
    exact = size == min(matrix.shape)
    sketch = np.random.default_rng(seed).standard_normal((matrix.shape[0], size), np.float32)
    for _ in range(1 if exact else 1 + POWER_STEPS):
        basis = np.ascontiguousarray(linalg.qr(matrix.T @ sketch, mode="economic")[0])
        sketch = matrix @ basis
    values, rotation = np.linalg.eigh((sketch.T @ sketch).astype(np.float64))
    return np.maximum(values, 0), basis @ rotation.astype(np.float32)
