"""The mean of many low-rank matrices, kept low-rank."""

import torch
from torch import Tensor

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup

SPARE_RANK = 2
"""The running sum keeps this many times the final rank, so that truncation loses little."""

NEGLIGIBLE = 1e-6
ROWS_AT_ONCE = 1 << 16


class VectorAverage:
    """Averages U Vᵀ over samples, and the slopes that follow the factors in each vector.

    Factors cannot be averaged themselves, because samples rotate. Truncation minimises the
    squared error with each user and item weighted by their number of ratings.
    """

    def __init__(
        self,
        rank: int,
        user_sizes: Tensor,
        item_sizes: Tensor,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.rank, self.count, self.group = rank, 0, group
        self.sizes = (user_sizes.float(), item_sizes.float())
        self.factors = [sizes.new_zeros(len(sizes), 0) for sizes in self.sizes]
        self.slopes = [sizes.new_zeros(1) for sizes in self.sizes]

    def add(self, samples: list[tuple[Tensor, Tensor]]) -> None:
        """Each sample is the user vectors and the item vectors."""
        for side, vectors in enumerate(zip(*samples, strict=True)):
            factors = [sample[:, : self.rank] for sample in vectors]
            self.factors[side] = torch.cat([self.factors[side], *factors], 1)
            self.slopes[side] = self.slopes[side] + sum(v[:, self.rank :] for v in vectors)
        self.factors = self._truncated(SPARE_RANK * self.rank)
        self.count += len(samples)

    def vectors(self) -> list[Tensor]:
        """The mean user vectors and item vectors."""
        return [
            torch.cat([factors / self.count**0.5, slopes / self.count], 1)
            for factors, slopes in zip(self._truncated(self.rank), self.slopes, strict=True)
        ]

    def _truncated(self, rank: int) -> list[Tensor]:
        """With weighted Gram matrices F Fᵀ and G Gᵀ, the singular values are those of Fᵀ G."""
        users, items = self.factors
        user_gram, item_gram = map(_gram, self.factors, self.sizes)
        user_root, item_root = _root(self.group.sum(user_gram)), _root(item_gram)
        left, values, right = torch.linalg.svd(user_root.T @ item_root)
        values = values[:rank]
        scale = torch.where(values > NEGLIGIBLE * values[0], values.rsqrt(), 0)
        return [
            users @ self.group.agree(item_root @ right[:rank].T * scale).float(),
            items @ self.group.agree(user_root @ left[:, :rank] * scale).float(),
        ]


def _gram(factors: Tensor, sizes: Tensor) -> Tensor:
    """A block of rows at a time, since a weighted copy of all would be a large part of the peak."""
    blocks = zip(factors.split(ROWS_AT_ONCE), sizes.split(ROWS_AT_ONCE), strict=True)
    return torch.stack([(rows.T @ (own[:, None] * rows)).double() for rows, own in blocks]).sum(0)


def _root(gram: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(gram)
    return vectors * values.clamp_min(0).sqrt()
