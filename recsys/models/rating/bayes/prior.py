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
RIDGE = 1e-4


class NeighbourhoodPrior:
    """`centre` is m, `rated_vectors` W, `precision` Λ, `strength` β; `means` is (rows, width).

    `draws` are the same for all workers; `row_draws` and `other_draws` are a worker's own where
    they are about its users. A sum over one side is completed by the other side's `Layout.group`.
    """

    def __init__(
        self,
        n_rows: int,
        n_others: int,
        width: int,
        draws: Draws,
        row_draws: Draws,
        other_draws: Draws,
    ) -> None:
        self.draws, self.row_draws, self.other_draws = draws, row_draws, other_draws
        self.centre = draws.tensor(np.zeros(width))
        self.rated_vectors = draws.tensor(np.zeros((n_others, width)))
        self.means = draws.tensor(np.zeros((n_rows, width)))
        self.precision = np.eye(width) * START_PRECISION
        self.strength = START_STRENGTH

    def update(self, vectors: Tensor, layout: Layout, transposed: Layout) -> None:
        """Draw W, m, Λ and β in turn, given the rows' vectors."""
        draws, width, of_rows, of_others = (
            self.draws,
            vectors.shape[1],
            transposed.group,
            layout.group,
        )
        n_rows, n_others = of_rows.count(len(layout)), of_others.count(len(transposed))
        root = draws.tensor(np.linalg.inv(np.linalg.cholesky(self.precision)))
        norm = layout.sizes[:, None].float().rsqrt()
        self._draw_rated_vectors(vectors - self.centre, root, norm, layout, transposed)

        implied = norm * layout.sum(self.rated_vectors)
        spread = draws.normal(width) @ root / (n_rows + 1) ** 0.5
        self.centre = of_rows.sum((vectors - implied).sum(0)) / (n_rows + 1) + spread
        self.means = implied + self.centre

        rated_scatter = of_others.sum(_scatter(self.rated_vectors))
        scatter = of_rows.sum(_scatter(vectors - self.means)) + _scatter(self.centre[None])
        scatter += np.eye(width) + self.strength * rated_scatter
        self.precision = draws.wishart(width + n_rows + 1 + n_others, scatter)
        squares = float((rated_scatter * self.precision).sum())
        self.strength = draws.precision(1.0, n_others * width, squares)

    def _draw_rated_vectors(
        self, targets: Tensor, root: Tensor, norm: Tensor, layout: Layout, transposed: Layout
    ) -> None:
        """With N the normalised matrix of who rated what, W's precision is (NᵀN + β) ⊗ Λ.

        Solving that system for a perturbed right-hand side gives a draw. `root`ᵀ `root` is Λ⁻¹.
        """
        current, strength, squared_norm = self.rated_vectors, self.strength, norm**2

        def system(vectors: Tensor) -> Tensor:
            sums = transposed.sum(layout.sum(vectors).mul_(squared_norm))
            return sums.add_(vectors, alpha=strength)

        # The system times the step to an overrelaxed draw: its terms by row, then those by W's.
        now = layout.sum(current).mul_(norm)
        noise = self.row_draws.normal(*targets.shape) @ root
        change = transposed.sum(overrelaxed(now, targets, noise, RELAXATION).sub_(now).mul_(norm))
        del now
        noise = self.other_draws.normal(*current.shape) @ root
        change.add_(noise, alpha=(strength * (1 - RELAXATION**2)) ** 0.5)
        change.sub_(current, alpha=strength * (1 + RELAXATION))
        del noise
        diagonal = transposed.sum(squared_norm) + strength

        def total(products: Tensor) -> Tensor:
            return transposed.group.agree(layout.group.sum(products))

        self.rated_vectors = conjugate_gradients(system, change, diagonal, total).add_(current)


def conjugate_gradients(
    system: Callable[[Tensor], Tensor],
    target: Tensor,
    diagonal: Tensor,
    total: Callable[[Tensor], Tensor],
) -> Tensor:
    """Solve system(x) = target, preconditioned by the system's diagonal. It overwrites `target`.

    Each column searches along the others' directions too (block conjugate gradients), in half the
    steps. It runs to a tolerance, because a fixed few steps give W the wrong spread and β drifts.
    `total` adds up the workers' parts, and gives all the same, so that they stop together.
    """
    solution, residual, directions = torch.zeros_like(target), target, target / diagonal
    pulls = total(directions.T @ residual)
    enough = TOLERANCE**2 * float(pulls.trace())
    for _ in range(MAX_STEPS):
        moved = system(directions)
        inverse = _inverse(total(directions.T @ moved))
        steps = inverse @ pulls
        solution.addmm_(directions, steps)
        residual.addmm_(moved, steps, alpha=-1)
        scaled = residual / diagonal
        if float(total(scaled.flatten().dot(residual.flatten())[None])) <= enough:
            break
        directions = scaled.addmm_(directions, inverse @ total(moved.T @ scaled), alpha=-1)
        pulls = total(directions.T @ residual)
    return solution


def _inverse(gram: Tensor) -> Tensor:
    """With a ridge, since directions may be zero, or more than the system has rows."""
    matrix = gram.cpu().numpy().astype(np.float64)
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + RIDGE) + 1e-20)
    return torch.as_tensor(np.linalg.inv(matrix), dtype=gram.dtype, device=gram.device)


def _scatter(vectors: Tensor) -> np.ndarray:
    exact = vectors.double()
    return (exact.T @ exact).cpu().numpy()
