"""Matrix factorisation by SGD on sampled items, under a pairwise and a pointwise loss.

Both score by a plain dot product, as `listwise-mf` does, so the three differ only in their loss.
"""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numba
import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.kernels import kernel
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.baselines.adoptions import chosen_items
from recsys.models.ranking.baselines.base import SavedAttributes
from recsys.models.ranking.dense import FactorRanker
from recsys.models.ranking.listwise_mf.least_squares import dot

START_SCALE = 0.1


@dataclass(frozen=True)
class BprSettings:
    """`negatives` items are drawn for each chosen pair in each epoch."""

    dimensions: int = 64
    epochs: int = 40
    learning_rate: float = 0.08
    regularization: float = 0.01
    negatives: int = 1

    def __post_init__(self) -> None:
        require_positive(self, "dimensions", "epochs", "learning_rate", "negatives")
        if self.regularization < 0:
            raise ValueError("regularization must be at least 0")


@dataclass(frozen=True)
class PointwiseSettings(BprSettings):
    epochs: int = 20
    learning_rate: float = 0.04
    negatives: int = 4


SampledSettingsT = TypeVar("SampledSettingsT", bound=BprSettings)


class _SampledMF(SavedAttributes, FactorRanker[SampledSettingsT]):
    pairwise: ClassVar[bool]
    saved = ("user_factors", "item_factors")
    search_space = {
        "dimensions": (16, 32, 64, 128),
        "learning_rate": Range(0.01, 0.2),
        "regularization": Range(0.002, 0.05),
    }

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings, random = self.settings, np.random.default_rng(self.runtime.seed)
        chosen = chosen_items(data.users, data.n_items)
        chosen.sort_indices()
        scale = np.float32(START_SCALE / np.sqrt(settings.dimensions))
        self.user_factors, self.item_factors = (
            scale * random.standard_normal((size, settings.dimensions), np.float32)
            for size in chosen.shape
        )
        pairs = np.column_stack(chosen.nonzero())
        for epoch in range(settings.epochs):
            loss = _epoch(
                self.user_factors,
                self.item_factors,
                pairs.take(random.permutation(len(pairs)), axis=0),
                random.integers(
                    data.n_items, size=(len(pairs), settings.negatives), dtype=np.int32
                ),
                chosen.indptr,
                chosen.indices,
                np.float32(settings.learning_rate * (1 - epoch / settings.epochs)),
                np.float32(settings.regularization),
                self.pairwise,
            )
            self.record("loss", loss / max(len(pairs), 1))
            self.runtime.progress("sampled MF", epoch + 1, settings.epochs)

    def embed_users(self, users: Users) -> np.ndarray:
        return self.user_factors[users.index]


class BprMF(_SampledMF[BprSettings]):
    """Minimises −log σ(r_ui − r_uj) for a chosen item i and another item j."""

    settings_type = BprSettings
    pairwise = True


class PointwiseMF(_SampledMF[PointwiseSettings]):
    """Minimises (1 − r_ui)² / 2 for a chosen item i and r_uj² / 2 for another item j."""

    settings_type = PointwiseSettings
    search_space = {**_SampledMF.search_space, "negatives": (1, 2, 4)}
    pairwise = False


@kernel(nogil=True, fastmath=True)
def _epoch(
    users: np.ndarray,
    items: np.ndarray,
    pairs: np.ndarray,
    drawn: np.ndarray,
    starts: np.ndarray,
    chosen: np.ndarray,
    rate: np.float32,
    penalty: np.float32,
    pairwise: bool,
) -> float:
    """The summed loss of a pass over `pairs`. A drawn item that the user chose is skipped."""
    loss = np.float64(0)
    for place in range(len(pairs)):
        user = pairs[place, 0]
        x, y = users[user], items[pairs[place, 1]]
        if not pairwise:
            loss += _point_step(x, y, np.float32(1), rate, penalty)
        for other in drawn[place]:
            if _holds(chosen, starts[user], starts[user + 1], other):
                continue
            if pairwise:
                loss += _pair_step(x, y, items[other], rate, penalty)
            else:
                loss += _point_step(x, items[other], np.float32(0), rate, penalty)
    return float(loss)


@numba.njit(inline="always")
def _holds(ordered: np.ndarray, start: int, end: int, value: int) -> bool:
    """A binary search with no branch to mispredict; it is a large part of an epoch."""
    size = end - start
    while size > 1:
        half = size // 2
        start += half * (ordered[start + half] <= value)
        size -= half
    return ordered[start] == value


@numba.njit(inline="always", fastmath=True)
def _point_step(
    x: np.ndarray, y: np.ndarray, goal: np.float32, rate: np.float32, penalty: np.float32
) -> np.float32:
    error = goal - dot(x, y)
    for k in range(len(x)):
        x_k, y_k = x[k], y[k]
        x[k] += rate * (error * y_k - penalty * x_k)
        y[k] += rate * (error * x_k - penalty * y_k)
    return error * error / np.float32(2)


@numba.njit(inline="always", fastmath=True)
def _pair_step(
    x: np.ndarray, y: np.ndarray, other: np.ndarray, rate: np.float32, penalty: np.float32
) -> np.float32:
    odds_against = np.exp(dot(x, other) - dot(x, y))
    pull = odds_against / (np.float32(1) + odds_against)
    for k in range(len(x)):
        x_k, y_k, other_k = x[k], y[k], other[k]
        x[k] += rate * (pull * (y_k - other_k) - penalty * x_k)
        y[k] += rate * (pull * x_k - penalty * y_k)
        other[k] -= rate * (pull * x_k + penalty * other_k)
    return np.log1p(odds_against)
