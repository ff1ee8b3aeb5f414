"""Baselines that score a user's history times a table of items × items: item kNN and EASE."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from recsys.data.snapshot import Snapshot, Users
from recsys.errors import TrainingError
from recsys.models.base import Range, require_positive
from recsys.models.ranking.baselines.adoptions import decay, decayed_history
from recsys.models.ranking.baselines.base import SparseRanker
from recsys.models.ranking.dense import dense_blocks
from recsys.models.ranking.unified.sparse_rows import best_columns, row_numbers, with_values

MIN_WEIGHT = 1e-3
KNN_HISTORY = 500
PAIRS_AT_ONCE = 1 << 24
MAX_EASE_ITEMS = 30_000
# BLAS does about this many steps of a dense product in the time of one of a sparse product.
DENSE_SPEED_UP = 200
HALF_LIVES = Range(0.01, 3650.0)


def training_matrix(data: Snapshot, half_life_days: float) -> sparse.csr_array:
    """(users, items): log₂(1 + a pair's events, each decayed from the newest of all)."""
    events = data.users.events
    weights = decay(events.time.max(initial=0) - events.time, half_life_days)
    counted = (events.weight > 0) & (weights > MIN_WEIGHT)
    return _damped(data.users.matrix(data.n_items, weights * counted))


def _damped(counts: sparse.csr_array) -> sparse.csr_array:
    return with_values(counts, np.log1p(counts.data) / np.float32(np.log(2)))


@dataclass(frozen=True)
class ItemKNNSettings:
    neighbours: int = 200
    shrinkage: float = 10.0
    popularity_discount: float = 0.3
    half_life_days: float = 90.0

    def __post_init__(self) -> None:
        require_positive(self, "neighbours", "shrinkage", "half_life_days")
        if not 0 <= self.popularity_discount <= 1:
            raise ValueError("popularity_discount must be from 0 to 1")


class ItemKNN(SparseRanker[ItemKNNSettings]):
    """Each item i of the history votes for its nearest items j, by the asymmetric cosine

        xᵢ·xⱼ / (|xᵢ|^(2 − 2α) |xⱼ|^(2α) + shrinkage)

    α is `popularity_discount`: ½ gives the cosine, and 0 the chance of j given i.
    """

    settings_type = ItemKNNSettings
    search_space = {
        "neighbours": (50, 200, 500),
        "shrinkage": Range(1.0, 300.0),
        "popularity_discount": (0.0, 0.15, 0.3, 0.5),
        "half_life_days": HALF_LIVES,
    }
    saved = ("table",)

    def learn(self, data: Snapshot) -> None:
        settings, alpha = self.settings, self.settings.popularity_discount
        # A user with n items costs n² steps.
        user_items = best_columns(training_matrix(data, settings.half_life_days), KNN_HISTORY)
        item_users = user_items.T.tocsr()
        squares = item_users.power(2).sum(axis=1)
        of_row, of_column = squares ** (1 - alpha), squares**alpha
        steps = (item_users > 0) @ np.diff(user_items.indptr).astype(np.int64)
        block = np.minimum(steps, data.n_items).cumsum() // PAIRS_AT_ONCE
        parts = []
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(block)) + 1), data.n_items]):
            shared = item_users[start:end] @ user_items
            row, column = row_numbers(shared) + start, shared.indices
            shared.data *= (row != column) / (of_row[row] * of_column[column] + settings.shrinkage)
            parts.append(best_columns(shared, settings.neighbours))
        self.table = sparse.vstack(parts, format="csr")

    def personal_scores(self, users: Users) -> sparse.csr_array:
        history = decayed_history(users, self.n_items, self.settings.half_life_days)
        return _damped(history) @ self.table


@dataclass(frozen=True)
class EaseSettings:
    regularization: float = 200.0
    half_life_days: float = 90.0
    max_items: int = 5000

    def __post_init__(self) -> None:
        require_positive(self, "regularization", "half_life_days", "max_items")
        if self.max_items > MAX_EASE_ITEMS:
            raise ValueError(
                f"max_items must be at most {MAX_EASE_ITEMS}, since memory grows with its square; "
                "item-knn takes a catalogue of any size"
            )


class Ease(SparseRanker[EaseSettings]):
    """EASE (Steck 2019): B minimises |X − XB|² + λ|B|² with a diagonal of 0.

    With P = (XᵀX + λ)⁻¹, B_ij = −P_ij / P_jj. It is exact on the `max_items` items with the most
    weight in X. The others have no row and no column.
    """

    settings_type = EaseSettings
    search_space = {"regularization": Range(10.0, 10000.0), "half_life_days": HALF_LIVES}
    saved = ("items", "weights")

    def learn(self, data: Snapshot) -> None:
        settings = self.settings
        matrix = training_matrix(data, settings.half_life_days)
        totals = matrix.sum(axis=0)
        most = np.argsort(-totals, kind="stable")[: settings.max_items]
        self.items = np.sort(most[totals[most] > 0]).astype(np.int32)
        if len(self.items) < np.count_nonzero(totals):
            self.runtime.progress(f"ease: cut to the {len(self.items):,} most popular items", 0, 1)
        gram = _gram(matrix[:, self.items])
        np.fill_diagonal(gram, gram.diagonal() + settings.regularization)
        self.weights = _inverse(gram) if len(gram) else gram
        self.weights /= -self.weights.diagonal()
        np.fill_diagonal(self.weights, 0)

    def personal_scores(self, users: Users) -> sparse.csr_array:
        history = decayed_history(users, self.n_items, self.settings.half_life_days)
        scores = _damped(history)[:, self.items] @ self.weights
        starts = np.arange(len(users) + 1) * len(self.items)
        parts = scores.ravel(), np.tile(self.items, len(users)), starts
        return sparse.csr_array(parts, history.shape)


def _gram(matrix: sparse.csr_array) -> np.ndarray:
    """XᵀX in Fortran order, of which at least the upper triangle is filled."""
    sizes, width = np.diff(matrix.indptr).astype(np.int64), matrix.shape[1]
    is_heavy = sizes**2 * DENSE_SPEED_UP > width**2
    light, heavy = matrix[~is_heavy], matrix[is_heavy]
    gram = (light.T @ light).toarray(order="F")
    for rows in dense_blocks(heavy.shape[0], width):
        gram = blas.ssyrk(1, heavy[rows].toarray().T, 1, gram, overwrite_c=True)
    return gram


def _inverse(upper: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix, in its own memory. The result is in C order."""
    factor, failed = lapack.spotrf(upper, overwrite_a=True)
    if failed:
        raise TrainingError("ease cannot invert its matrix: raise its setting `regularization`.")
    inverse = lapack.spotri(factor, overwrite_c=True)[0]
    for rows in dense_blocks(len(inverse), len(inverse)):
        inverse[:, rows] += np.triu(inverse[rows], rows[0] + 1).T
    return inverse.T
