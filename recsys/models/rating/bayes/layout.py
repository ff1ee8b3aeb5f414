"""Ratings grouped by user, item or session, and the inputs of a conditional draw."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.models.rating.bayes import bags
from recsys.models.rating.rows import starts_of

JITTER = 1e-5
"""The share added to a precision's diagonal, so that float32 rounding leaves it positive."""

PIECE = 128
"""The most entries of a row that a GPU adds up one after the other."""


@dataclass(frozen=True)
class Layout:
    """Row r has the entries starts[r]:starts[r + 1]. `starts` and `sizes` are int64.

    position   each entry's place among the training ratings
    other      its row on the other side: the item in a user's layout, the user in an item's
    sizes      each row's number of entries, with all workers
    group       those who hold a row's other entries: an item's ratings lie with their users
    """

    starts: Tensor
    position: Tensor
    other: Tensor
    session: Tensor
    rating: Tensor
    sizes: Tensor
    group: ProcessGroup

    @classmethod
    def of(
        cls,
        row: Tensor,
        other: Tensor,
        session: Tensor,
        rating: Tensor,
        n_rows: int = 0,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> Self:
        position = torch.argsort(row, stable=True).int()
        starts = torch.from_numpy(starts_of(row.cpu().numpy(), n_rows)).to(row.device)
        other, session, rating = (
            each.index_select(0, position) for each in (other.int(), session.int(), rating)
        )
        return cls(starts, position, other, session, rating, group.sum(starts.diff()), group)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def block(self, rows: slice) -> Self:
        starts = self.starts[rows.start : rows.stop + 1]
        return replace(self, starts=starts, sizes=self.sizes[rows])

    def sum(self, vectors: Tensor) -> Tensor:
        """(rows, width): each row's sum of the other side's `vectors` (others, width)."""
        return self._bags(self.other, vectors)

    def total(self, values: Tensor) -> Tensor:
        """(rows,): each row's sum of `values`, one per training rating."""
        return self._bags(self.position, values[:, None])[:, 0]

    def _bags(self, index: Tensor, table: Tensor) -> Tensor:
        # Unlike index_add, this adds in a fixed order on a GPU too.
        if not len(index):
            return self.group.sum(table.new_zeros(len(self), table.shape[1]))
        if bags.suits(index, table):
            return self.group.sum(bags.sums(index, table, self.starts))
        starts = self.starts[:-1].int()
        if table.is_cuda:
            # A GPU gives each bag to one thread, so all would wait for the most rated item.
            piece_starts, pieces, starts = self._pieces
            index, table = pieces, embedding_bag(index, table, piece_starts, mode="sum")
        return self.group.sum(embedding_bag(index, table, starts, mode="sum"))

    @cached_property
    def _pieces(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows cut into pieces: each piece's first entry, its number, and each row's first."""
        starts, device = self.starts[:-1], self.starts.device
        cuts = torch.cat([starts, torch.arange(0, len(self.other), PIECE, device=device)]).unique()
        numbers = torch.arange(len(cuts), device=device)
        return cuts.int(), numbers.int(), torch.searchsorted(cuts, starts).int()


class Given(NamedTuple):
    """All that one side's vectors are conditioned on; float32, with width = rank + context.

    A rating of row r with the other side's row o, in session s, has the regressors
    x = [o's factors, context_s], the target y = rating - offset_s - o's slopes · context_s and
    the precision w = weight_r × other_weight_o. Then r's vector is normal with

        P = prior_precision + Σ w x xᵀ        mean = P⁻¹ (prior_pull_r + Σ w y x)

    and `noise` (rows, width), standard normal, gives the deviation L⁻ᵀ noise_r, where L Lᵀ = P.
    """

    other_vectors: Tensor
    other_weight: Tensor
    weight: Tensor
    context: Tensor
    offset: Tensor
    prior_precision: Tensor
    prior_pull: Tensor
    noise: Tensor

    def of_rows(self, rows: slice) -> "Given":
        own = ("weight", "prior_pull", "noise")
        return self._replace(**{name: getattr(self, name)[rows] for name in own})
