"""The global neighbourhood, as a prior: what a user rated says where their vector lies.

    θ_u ~ N(m + Σ_{j ∈ I_u} W_j / √|I_u|, Λ⁻¹)        W_j ~ N(0, (β Λ)⁻¹)        m ~ N(0, Λ⁻¹)

Λ has a Wishart prior and β a Gamma. Items have the same prior, from the users who rated them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from recsys.models.rating.bayes.draws import Draws, overrelaxed
from recsys.models.rating.bayes.layout import Layout

START_PRECISION = 30.0
START_STRENGTH = 2.0
RELAXATION = 0.5
TOLERANCE = 0.03
MAX_STEPS = 30


class NeighbourhoodPrior:
    """`centre` is m, `rated_vectors` W, `precision` Λ, `strength` β; `means` is (rows, width)."""

    def __init__(self, n_rows: int, n_others: int, width: int, draws: Draws) -> None:
        self.draws = draws
        self.centre = draws.tensor(np.zeros(width))
        self.rated_vectors = draws.tensor(np.zeros((n_others, width)))
        self.means = draws.tensor(np.zeros((n_rows, width)))
        self.precision = np.eye(width) * START_PRECISION
        self.strength = START_STRENGTH

    def update(self, vectors: Tensor, layout: Layout, transposed: Layout) -> None:
        """Draw W, m, Λ and β in turn, given the rows' vectors."""
        draws, (n_rows, width) = self.draws, vectors.shape
        root = draws.tensor(np.linalg.inv(np.linalg.cholesky(self.precision)))
        norm = layout.sizes[:, None].float().rsqrt()
        self._draw_rated_vectors(vectors - self.centre, root, norm, layout, transposed)

        implied = norm * layout.sum(self.rated_vectors)
        spread = draws.normal(width) @ root / (n_rows + 1) ** 0.5
        self.centre = (vectors - implied).sum(0) / (n_rows + 1) + spread
        self.means = implied + self.centre

        rated_scatter = _scatter(self.rated_vectors)
        scatter = _scatter(vectors - self.means) + _scatter(self.centre[None])
        scatter += np.eye(width) + self.strength * rated_scatter
        self.precision = draws.wishart(width + n_rows + 1 + len(self.rated_vectors), scatter)
        squares = float((rated_scatter * self.precision).sum())
        self.strength = draws.precision(1.0, self.rated_vectors.numel(), squares)

    def _draw_rated_vectors(
        self, targets: Tensor, root: Tensor, norm: Tensor, layout: Layout, transposed: Layout
    ) -> None:
        """With N the normalised matrix of who rated what, W's precision is (NᵀN + β) ⊗ Λ.

        Solving that system for a perturbed right-hand side gives a draw. `root`ᵀ `root` is Λ⁻¹.
        """
        current, strength, squared_norm = self.rated_vectors, self.strength, norm**2

        def system(vectors: Tensor) -> Tensor:
            return transposed.sum(squared_norm * layout.sum(vectors)) + strength * vectors

        noise = transposed.sum(norm * self.draws.normal(*targets.shape))
        noise += strength**0.5 * self.draws.normal(*current.shape)
        pull, now = transposed.sum(norm * targets), system(current)
        change = overrelaxed(now, pull, noise @ root, RELAXATION) - now
        diagonal = transposed.sum(squared_norm) + strength
        self.rated_vectors = current + conjugate_gradients(system, change, diagonal)


def conjugate_gradients(
    system: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor
) -> Tensor:
    """Solve system(x) = target for each column, preconditioned by the system's diagonal.

    It runs to a tolerance, because a fixed few steps give W the wrong spread and β drifts.
    """
    tiny = torch.finfo(target.dtype).tiny
    solution, residual = torch.zeros_like(target), target.clone()
    direction = residual / diagonal
    size = (residual * direction).sum(0)
    enough = TOLERANCE**2 * float(size.sum())
    for _ in range(MAX_STEPS):
        moved = system(direction)
        step = size / (direction * moved).sum(0).clamp_min(tiny)
        solution.addcmul_(direction, step)
        residual.addcmul_(moved, -step)
        scaled = residual / diagonal
        previous, size = size, (residual * scaled).sum(0)
        if float(size.sum()) <= enough:
            break
        direction = scaled.addcmul_(direction, size / previous.clamp_min(tiny))
    return solution


def _scatter(vectors: Tensor) -> np.ndarray:
    exact = vectors.double()
    return (exact.T @ exact).cpu().numpy()
