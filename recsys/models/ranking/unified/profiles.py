"""Short vectors that say who is like whom, for users seen in training and strangers alike."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from recsys.models.ranking.unified.sparse_rows import filled_rows, mean_row, row_starts, unit_rows
from recsys.models.snapshot import Users

POWER_STEPS = 2
FOLDS = 16
BRIDGE_PENALTY = 0.5


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scaled to length 1 along the last axis. A vector of rounding errors stays near zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-4)


@dataclass(frozen=True)
class Projection:
    """The leading principal directions of users' weighted counts, at right angles to their mean.

    Leaving out that direction centres the profiles, and unlike subtracting the mean it does not
    swamp a user of whom little is known. `weights` is (features,), `directions` (features, size).
    """

    weights: np.ndarray
    directions: np.ndarray

    @classmethod
    def fit(
        cls, counts: sparse.csr_array, weights: np.ndarray, size: int, random: np.random.Generator
    ) -> "Projection":
        """By randomised subspace iteration. Directions that the data lacks are zero."""
        rows = unit_rows(counts[np.flatnonzero(filled_rows(counts))], weights)
        directions = np.zeros((rows.shape[1], size), np.float32)
        if not rows.nnz:
            return cls(weights, directions)
        common = unit(mean_row(rows))
        along = rows @ common
        sketch = random.standard_normal((rows.shape[0], min(size, *rows.shape)), np.float32)
        for _ in range(POWER_STEPS):
            image = rows @ (rows.T @ sketch) - np.outer(along, along @ sketch)
            sketch = linalg.qr(image, mode="economic")[0]
        spread = rows.T @ sketch - np.outer(common, along @ sketch)
        variances, rotation = (part[..., ::-1] for part in np.linalg.eigh(spread.T @ spread))
        rank = np.count_nonzero(variances > 1e-5 * max(variances[0], 1))
        directions[:, :rank] = spread @ (rotation[:, :rank] / np.sqrt(variances[:rank]))
        return cls(weights, directions)

    def rows(self, counts: sparse.csr_array) -> sparse.csr_array:
        return unit_rows(counts, self.weights)

    def profiles(self, rows: sparse.csr_array) -> np.ndarray:
        """(users, size) of length 1, or 0 for a user with nothing known."""
        return unit(rows @ self.directions)


def fit_bridges(sources: np.ndarray, tastes: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """(FOLDS, source size, taste size): ridge regressions, each without the users of one fold.

    A user goes through the bridge of their own fold, so the taste predicted in training owes as
    little to their own target events as a stranger's does.
    """
    gram = sources.T @ sources + BRIDGE_PENALTY * np.eye(sources.shape[1], dtype=np.float32)
    moments = sources.T @ tastes
    bridges = np.zeros((FOLDS, *moments.shape), np.float32)
    for number in range(FOLDS if moments.size else 0):
        left_out, their_tastes = sources[fold == number], tastes[fold == number]
        factor = linalg.cho_factor(gram - left_out.T @ left_out)
        bridges[number] = linalg.cho_solve(factor, moments - left_out.T @ their_tastes)
    return bridges


def cross_bridges(bridges: np.ndarray, sources: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """(users, taste size) predicted tastes of length 1."""
    tastes = np.zeros((len(sources), bridges.shape[2]), np.float32)
    for number in np.unique(fold):
        tastes[fold == number] = sources[fold == number] @ bridges[number]
    return unit(tastes)


def fold_of(users: Users) -> np.ndarray:
    """Set by the source side alone, so that it survives hiding who a user is."""
    terms = users.terms
    starts = row_starts(terms.user, len(users))
    checksums = [terms.feature[start:end].sum() for start, end in pairwise(starts)]
    return np.array(checksums, np.int64) % FOLDS
