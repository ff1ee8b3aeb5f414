"""Half a sweep of alternating least squares: one side's factors, with the other side's held.

Row r minimises Σ_j weight_rj (goal_rj − x_r · y_j)² + ridge |x_r|² over every column j. A pair
that did not occur has goal 0 and weight row_weight_r × column_weight_j. So the normal equations

    (row_weight_r G + Σ_{j∈r} extra_rj y_j y_jᵀ + ridge I) x_r = Σ_{j∈r} positive_rj y_j

hold all such pairs in one Gram matrix, G = Σ_j column_weight_j y_j y_jᵀ, and cost time only for
the pairs that occurred. `extra` is a pair's own weight less the one it already has in G.

They are solved by conjugate gradients in G's eigenbasis. There the first term is diagonal, which
makes it cheap to apply and a good preconditioner.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from scipy import sparse

from recsys.kernels import kernel

SETTLED = 1e-10
"""A row stops when its squared residual has shrunk by this much, near float32's limit."""
VANISHING = 1e-25
"""Below this a squared residual is rounding noise, and dividing by it would overflow."""
PAIRS_PER_TASK = 1 << 17


@dataclass(frozen=True)
class Side:
    """`positive` (rows, columns) holds the weights of the pairs that occurred. All is float32."""

    positive: sparse.csr_array
    row_weight: np.ndarray
    column_weight: np.ndarray
    ridge: float

    @cached_property
    def extra(self) -> np.ndarray:
        pairs = self.positive
        of_row = np.repeat(self.row_weight, np.diff(pairs.indptr))
        return pairs.data - of_row * self.column_weight[pairs.indices]

    @cached_property
    def gram_share(self) -> np.ndarray:
        """(rows,) the multiple of G that a row's matrix would be if its columns were average."""
        total = max(self.column_weight.sum(), VANISHING)
        shape, pairs = self.positive.shape, self.positive
        extra = sparse.csr_array((self.extra, pairs.indices, pairs.indptr), shape).sum(axis=1)
        return np.maximum(self.row_weight + extra / total, 0).astype(np.float32)

    def pairs_of(self, row: int) -> slice:
        return slice(*self.positive.indptr[row : row + 2])

    def equations(
        self, row: int, other: np.ndarray, spectrum: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One row's matrix (d, d), and the terms of its right-hand side (d, pairs)."""
        pairs = self.pairs_of(row)
        held = other[self.positive.indices[pairs]]
        diagonal = np.diag(self.row_weight[row] * spectrum + self.ridge)
        return diagonal + (held.T * self.extra[pairs]) @ held, held.T * self.positive.data[pairs]

    def transposed(self) -> "Side":
        return Side(self.positive.T.tocsr(), self.column_weight, self.row_weight, self.ridge)


def eigenbasis(factors: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (d,) and eigenvectors (d, d) of Σ_j weight_j y_j y_jᵀ."""
    gram = (factors.T * weight) @ factors
    spectrum, rotation = np.linalg.eigh(gram.astype(np.float64))
    return np.maximum(spectrum, 0).astype(np.float32), rotation.astype(np.float32)


class CompiledSolver:
    """Rows are independent, so the result is the same on any number of threads."""

    def __init__(self, side: Side, threads: int = 1) -> None:
        self.side, self.threads = side, threads

    def improve(self, own: np.ndarray, other: np.ndarray, spectrum: np.ndarray, steps: int) -> None:
        """Move `own` (rows, d) towards the solution, in place. `other` is in its eigenbasis."""
        side, pairs = self.side, self.side.positive
        columns = (pairs.indices, pairs.data, side.extra, other)
        of_rows = (own, side.row_weight, side.gram_share)

        def run(rows: slice) -> None:
            starts = pairs.indptr[rows.start : rows.stop + 1]
            own, weight, share = (array[rows] for array in of_rows)
            _conjugate_gradients(own, starts, *columns, weight, share, spectrum, side.ridge, steps)

        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(run, row_blocks(pairs.indptr, PAIRS_PER_TASK)))


def row_blocks(starts: np.ndarray, pairs: int) -> list[slice]:
    """Runs of whole rows that hold about that many pairs each."""
    cuts = np.searchsorted(starts, np.arange(pairs, starts[-1], pairs))
    edges = np.unique([0, *cuts, len(starts) - 1]).tolist()
    return [slice(*edges[place : place + 2]) for place in range(len(edges) - 1)]


@numba.njit(inline="always", fastmath=True)
def dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@numba.njit(inline="always", fastmath=True)
def add_multiple(total: np.ndarray, multiple: np.float32, vector: np.ndarray) -> None:
    for k in range(len(total)):
        total[k] += multiple * vector[k]


@kernel(nogil=True, fastmath=True)
def _conjugate_gradients(
    own: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    positive: np.ndarray,
    extra: np.ndarray,
    other: np.ndarray,
    row_weight: np.ndarray,
    gram_share: np.ndarray,
    spectrum: np.ndarray,
    ridge: float,
    steps: int,
) -> None:
    for row in range(len(own)):
        x = own[row]
        if starts[row] == starts[row + 1]:
            x[:] = 0
            continue
        diagonal = row_weight[row] * spectrum + np.float32(ridge)
        inverse = np.float32(1) / (gram_share[row] * spectrum + np.float32(ridge))
        residual = -diagonal * x
        for pair in range(starts[row], starts[row + 1]):
            y = other[columns[pair]]
            add_multiple(residual, positive[pair] - extra[pair] * dot(y, x), y)
        direction = inverse * residual
        size = dot(residual, direction)
        enough = max(size * SETTLED, VANISHING)
        for _ in range(steps):
            if size <= enough:
                break
            product = diagonal * direction
            for pair in range(starts[row], starts[row + 1]):
                y = other[columns[pair]]
                add_multiple(product, extra[pair] * dot(y, direction), y)
            length = size / dot(direction, product)
            add_multiple(x, length, direction)
            add_multiple(residual, -length, product)
            scaled = inverse * residual
            last, size = size, dot(residual, scaled)
            direction = scaled + size / last * direction


@kernel(nogil=True, fastmath=True)
def pair_scores(
    starts: np.ndarray, columns: np.ndarray, own: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """x_r · y_j for each stored pair of a sparse matrix."""
    scores = np.empty(len(columns), np.float32)
    for row in range(len(own)):
        for pair in range(starts[row], starts[row + 1]):
            scores[pair] = dot(own[row], other[columns[pair]])
    return scores
