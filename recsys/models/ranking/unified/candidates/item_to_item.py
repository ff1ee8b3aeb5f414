"""The neighbours of the user's recent items."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import CandidateGenerator, Context
from recsys.models.ranking.unified.tables.item_to_item import FollowTable, JaccardTable
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class JaccardNeighbours(CandidateGenerator):
    table: JaccardTable

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(JaccardTable))

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        found = self.table.scores(users)
        return [found.best(found.values[:, 0] + found.values[:, 1], -(-n // 2), allowed)]


@dataclass(frozen=True)
class Followers(CandidateGenerator):
    table: FollowTable
    needs = FollowTable.needs
    weight = 1.5

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(FollowTable))

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        found = self.table.scores(users)
        return [found.best(found.values[:, 0] + found.values[:, 1], -(-n // 2), allowed)]
