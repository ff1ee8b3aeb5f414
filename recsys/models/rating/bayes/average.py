"""The mean of many low-rank matrices, kept low-rank."""

import torch
from torch import Tensor

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup

SPARE_RANK = 2
"""The running sum keeps this many times the final rank, so that truncation loses little."""

NEGLIGIBLE = 1e-6
ROWS_AT_ONCE = 1 << 14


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
        self.grams = [sizes.new_zeros(0, 0).double() for sizes in self.sizes]

    def add(self, samples: list[tuple[Tensor, Tensor]]) -> None:
        """Each sample is the user vectors and the item vectors."""
        added = []
        for side, vectors in enumerate(zip(*samples, strict=True)):
            added.append(torch.cat([sample[:, : self.rank] for sample in vectors], 1))
            self.slopes[side] = self.slopes[side] + sum(v[:, self.rank :] for v in vectors)
            # The Gram matrix of the earlier factors is known.
            products = _products([self.factors[side], added[side]], self.sizes[side])
            if side == 0:
                products = self.group.sum(products)
            known = self.grams[side]
            rows = torch.cat([known, products[: len(known)]], 1)
            self.grams[side] = torch.cat([rows, products.T])
        for side, mix in enumerate(self._truncation(SPARE_RANK * self.rank)):
            earlier, later = mix.float().split([self.factors[side].shape[1], added[side].shape[1]])
            self.factors[side] = (added[side] @ later).addmm_(self.factors[side], earlier)
            self.grams[side] = mix.T @ self.grams[side] @ mix
        self.count += len(samples)

    def vectors(self) -> list[Tensor]:
        """The mean user vectors and item vectors."""
        parts = zip(self.factors, self._truncation(self.rank), self.slopes, strict=True)
        return [
            torch.cat([factors @ mix.float() / self.count**0.5, slopes / self.count], 1)
            for factors, mix, slopes in parts
        ]

    def _truncation(self, rank: int) -> list[Tensor]:
        """What each side's factors are multiplied by.

        With weighted Gram matrices F Fᵀ and G Gᵀ, the singular values are those of Fᵀ G.
        """
        user_root, item_root = map(_root, self.grams)
        left, values, right = torch.linalg.svd(user_root.T @ item_root)
        values = values[:rank]
        scale = torch.where(values > NEGLIGIBLE * values[0], values.rsqrt(), 0)
        mixes = (item_root @ right[:rank].T * scale, user_root @ left[:, :rank] * scale)
        return [self.group.agree(mix) for mix in mixes]


def _products(parts: list[Tensor], sizes: Tensor) -> Tensor:
    """Of all the parts' columns with the last part's, weighted by `sizes`.

    A block of rows at a time, which stays in the cache.
    """
    total = sizes.new_zeros(sum(each.shape[1] for each in parts), parts[-1].shape[1]).double()
    for first in range(0, len(sizes), ROWS_AT_ONCE):
        *blocks, own = (each[first : first + ROWS_AT_ONCE] for each in (*parts, sizes))
        weighted = own[:, None] * blocks[-1]
        total += torch.cat([rows.T @ weighted for rows in blocks])
    return total


def _root(gram: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(gram)
    return vectors * values.clamp_min(0).sqrt()
