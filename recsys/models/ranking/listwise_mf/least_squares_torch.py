"""The solver of `least_squares` in torch, for accelerators: many rows step at once."""

import numpy as np
import torch
from torch import Tensor

from recsys.models.ranking.listwise_mf.least_squares import SETTLED, VANISHING, Side, row_blocks

PAIRS_PER_BLOCK = 1 << 20


class TorchSolver:
    """The pairs stay on the device; the factors travel to it and back once per half sweep."""

    def __init__(self, side: Side, device: str) -> None:
        self.device = device
        blocks = row_blocks(side.positive.indptr, PAIRS_PER_BLOCK)
        self.blocks = [(rows, _Block(side, rows, device)) for rows in blocks]

    def improve(self, own: np.ndarray, other: np.ndarray, spectrum: np.ndarray, steps: int) -> None:
        held, eigenvalues = (torch.as_tensor(a, device=self.device) for a in (other, spectrum))
        for rows, block in self.blocks:
            start = torch.as_tensor(own[rows], device=self.device)
            own[rows] = block.solve(start, held, eigenvalues, steps).cpu().numpy()


class _Block:
    def __init__(self, side: Side, rows: slice, device: str) -> None:
        def moved(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        starts = side.positive.indptr[rows.start : rows.stop + 1].astype(np.int64)
        pairs = slice(starts[0], starts[-1])
        self.sizes = moved(np.diff(starts))
        self.rows = torch.repeat_interleave(self.sizes)
        self.columns = moved(side.positive.indices[pairs].astype(np.int64))
        self.positive, self.extra = moved(side.positive.data[pairs]), moved(side.extra[pairs])
        self.row_weight = moved(side.row_weight[rows, None])
        self.gram_share = moved(side.gram_share[rows, None])
        self.ridge = side.ridge

    def solve(self, x: Tensor, other: Tensor, spectrum: Tensor, steps: int) -> Tensor:
        """(rows, d) after that many steps from `x`."""
        y = other[self.columns]
        diagonal = self.row_weight * spectrum + self.ridge
        inverse = 1 / (self.gram_share * spectrum + self.ridge)

        def row_sums(weights: Tensor) -> Tensor:
            # Unlike index_add, this sums in a fixed order on a GPU.
            return torch.segment_reduce(weights[:, None] * y, "sum", lengths=self.sizes)

        def applied(vectors: Tensor) -> Tensor:
            return diagonal * vectors + row_sums(self.extra * (y * vectors[self.rows]).sum(1))

        x = x * (self.sizes > 0)[:, None]
        residual = row_sums(self.positive) - applied(x)
        direction = inverse * residual
        size = _dots(residual, direction)
        enough = (size * SETTLED).clamp(min=VANISHING)
        for _ in range(steps):
            moving = size > enough
            product = applied(direction)
            length = torch.where(moving, size / _dots(direction, product), 0)
            x, residual = x + length * direction, residual - length * product
            last, size = size, _dots(residual, inverse * residual)
            direction = inverse * residual + torch.where(moving, size / last, 0) * direction
        return x


def _dots(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
