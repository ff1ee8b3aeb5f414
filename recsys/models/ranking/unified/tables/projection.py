"""Short vectors that say who is like whom, for users seen in training and strangers alike."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.models.ranking.unified.sparse_rows import filled_rows, mean_row, times_dense, unit_rows

POWER_STEPS = 2
ROWS_AT_ONCE = 1 << 16


def unit(vectors: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Scaled to length 1 along the last axis. A vector of rounding errors stays near zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.divide(vectors, np.maximum(lengths, 1e-4)[..., None], out=out)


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
        cls,
        counts: sparse.csr_array,
        weights: np.ndarray,
        size: int,
        random: np.random.Generator,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> "Projection":
        """By randomised subspace iteration. Directions that the data lacks are zero."""
        rows = unit_rows(counts[np.flatnonzero(filled_rows(counts))], weights)
        directions = np.zeros((rows.shape[1], size), np.float32)
        if not group.count(rows.nnz):
            return cls(weights, directions)
        common = unit(mean_row(rows, group)).astype(np.float32)
        along, columns = rows @ common, rows.T.tocsr()

        def spread_of(sketch: np.ndarray) -> np.ndarray:
            parts = (times_dense(columns, sketch), common[:, None], (along @ sketch)[None])
            spread, left, right = map(torch.from_numpy, parts)
            return group.sum(spread.addmm_(left, right, alpha=-1).numpy())

        width = min(size, group.count(rows.shape[0]), rows.shape[1])
        spread = spread_of(random.standard_normal((rows.shape[0], width), np.float32))
        for _ in range(POWER_STEPS):
            spread = spread_of(_orthonormal(times_dense(rows, spread), group))
        directions[:, :width] = spread @ group.agree(_whitening(spread.T @ spread, 1e-5))
        return cls(weights, directions)

    def rows(self, counts: sparse.csr_array) -> sparse.csr_array:
        return unit_rows(counts, self.weights)

    def profiles(self, rows: sparse.csr_array) -> np.ndarray:
        """(users, size) of length 1, or 0 for a user with nothing known."""
        profiles = times_dense(rows, self.directions)
        return unit(profiles, out=profiles)


def _orthonormal(columns: np.ndarray, group: ProcessGroup) -> np.ndarray:
    """In place, and a few rows at a time, because there is a row per user."""
    blocks = np.split(columns, range(ROWS_AT_ONCE, len(columns), ROWS_AT_ONCE))
    exact = (block.astype(np.float64) for block in blocks)
    gram = np.sum([block.T @ block for block in exact], axis=0)
    whitening = group.agree(_whitening(group.sum(gram), 1e-11))
    for block in blocks:
        block[:] = block @ whitening
    return columns


def _whitening(gram: np.ndarray, negligible: float) -> np.ndarray:
    """Makes the columns of this Gram matrix orthonormal, strongest first; negligible ones zero."""
    variances, rotation = (part[..., ::-1] for part in np.linalg.eigh(gram))
    kept = variances > negligible * max(variances[0], 1)
    return (rotation * kept / np.sqrt(np.where(kept, variances, 1))).astype(np.float32)
