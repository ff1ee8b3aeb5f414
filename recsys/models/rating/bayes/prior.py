"""The global neighbourhood, as a prior: what a user rated says where their vector lies.

    θ_u ~ N(m + Σ_{j ∈ I_u} W_j / √|I_u|, Λ⁻¹)        W_j ~ N(0, (β Λ)⁻¹)        m ~ N(0, Λ⁻¹)

Λ has a Wishart prior and β a Gamma. Items have the same prior, from the users who rated them.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from recsys.models.rating.bayes.draws import Draws
from recsys.models.rating.bayes.layout import Layout

START_PRECISION = 30.0
START_STRENGTH = 2.0
RELAXATION = 0.5
TOLERANCE = 0.03
MAX_STEPS = 30
RIDGE = 1e-4
ROWS_AT_ONCE = 1 << 13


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
        self._diagonal: Tensor | None = None

    def forget_layouts(self) -> None:
        """Call it before an `update` with other ratings than the last."""
        self._diagonal = None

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
        if self._diagonal is None:
            self._diagonal = transposed.sum(norm**2)
            implied = layout.sum(self.rated_vectors).mul_(norm)
        else:
            implied = self.means - self.centre
        self._draw_rated_vectors(implied, vectors - self.centre, root, norm, layout, transposed)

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
        self,
        implied: Tensor,
        targets: Tensor,
        root: Tensor,
        norm: Tensor,
        layout: Layout,
        transposed: Layout,
    ) -> None:
        """With N the normalised matrix of who rated what, W's precision is (NᵀN + β) ⊗ Λ.

        Solving that system for a perturbed right-hand side gives a draw. `root`ᵀ `root` is Λ⁻¹.
        `implied` is N W, and is kept so by the system's own products, which spares two more.
        """
        assert self._diagonal is not None
        current, strength, last = self.rated_vectors, self.strength, {}

        def system(vectors: Tensor) -> Tensor:
            last["implied"] = layout.sum(vectors).mul_(norm)
            return transposed.sum(last["implied"] * norm).add_(vectors, alpha=strength)

        def follow(steps: Tensor) -> None:
            implied.addmm_(last.pop("implied"), steps)

        # The system times the step to an overrelaxed draw: its terms by row, then those by W's.
        noise = self.row_draws.normal(*targets.shape) @ root
        by_row = targets.sub_(implied).mul_(1 + RELAXATION)
        change = transposed.sum(by_row.add_(noise, alpha=(1 - RELAXATION**2) ** 0.5).mul_(norm))
        noise = self.other_draws.normal(*current.shape) @ root
        change.add_(noise, alpha=(strength * (1 - RELAXATION**2)) ** 0.5)
        change.sub_(current, alpha=strength * (1 + RELAXATION))
        del noise

        def total(products: Tensor) -> Tensor:
            return transposed.group.agree(layout.group.sum(products))

        current += conjugate_gradients(system, change, self._diagonal + strength, total, follow)


def conjugate_gradients(
    system: Callable[[Tensor], Tensor],
    target: Tensor,
    diagonal: Tensor,
    total: Callable[[Tensor], Tensor],
    follow: Callable[[Tensor], None] = lambda steps: None,
) -> Tensor:
    """Solve system(x) = target, preconditioned by the system's diagonal. It overwrites `target`.

    Each column searches along the others' directions too (block conjugate gradients), in half the
    steps. It runs to a tolerance, because a fixed few steps give W the wrong spread and β drifts.
    `total` adds up the workers' parts, and gives all the same, so that they stop together.
    `follow` is told how much of the directions that `system` last got joins the solution.
    """
    solution, residual, directions = torch.zeros_like(target), target, target / diagonal
    pulls = total(directions.T @ residual)
    enough = TOLERANCE**2 * float(pulls.trace())
    for _ in range(MAX_STEPS):
        moved = system(directions)
        inverse = _inverse(total(directions.T @ moved))
        steps = inverse @ pulls
        solution.addmm_(directions, steps)
        follow(steps)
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
    """A block of rows at a time, which stays in the cache."""
    blocks = (rows.double() for rows in vectors.split(ROWS_AT_ONCE))
    return torch.stack([rows.T @ rows for rows in blocks]).sum(0).cpu().numpy()
