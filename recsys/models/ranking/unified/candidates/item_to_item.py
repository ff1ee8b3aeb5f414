"""The neighbours of the user's recent items."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import CandidateGenerator, Context
from recsys.models.ranking.unified.tables.item_to_item import FollowTable, ItemTable, JaccardTable
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class _Neighbours(CandidateGenerator):
    table: ItemTable

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        found = self.table.scores(users)
        return [found.best(found.values[:, 0] + found.values[:, 1], -(-n // 2), allowed)]


@dataclass(frozen=True)
class JaccardNeighbours(_Neighbours):
    table: JaccardTable

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(JaccardTable))


@dataclass(frozen=True)
class Followers(_Neighbours):
    table: FollowTable
    needs = FollowTable.needs
    weight = 1.5

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(FollowTable))
