"""The neighbours of the user's items, on the target or on the sources."""

from dataclasses import dataclass, replace

import numpy as np

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import CandidateGenerator, SparseGenerator
from recsys.models.ranking.unified.pairs import PairValues, best_allowed
from recsys.models.ranking.unified.tables.ease import EaseTable
from recsys.models.ranking.unified.tables.item_to_item import FollowTable, ItemTable, JaccardTable
from recsys.models.ranking.unified.tables.source_items import SourceItemTable
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class _Neighbours(SparseGenerator):
    table: ItemTable

    def scores(self, users: UserFeatures) -> PairValues:
        found = self.table.scores(users)
        return replace(found, values=found.values[:, :1] + found.values[:, 1:2])


@dataclass(frozen=True)
class JaccardNeighbours(_Neighbours):
    table: JaccardTable


@dataclass(frozen=True)
class Followers(_Neighbours):
    table: FollowTable
    needs = FollowTable.needs
    weight = 1.5


@dataclass(frozen=True)
class SourceNeighbours(SparseGenerator):
    table: SourceItemTable
    needs = SourceItemTable.needs

    def scores(self, users: UserFeatures) -> PairValues:
        return self.table.scores(users)


@dataclass(frozen=True)
class EaseNeighbours(CandidateGenerator):
    table: EaseTable
    weight = 1.5

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        scores = self.table.scores(users)[:, 0, :-1]
        return [best_allowed(self.table.items, scores, -(-n // 2), allowed)]

    def score(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.table.at(users, items)[:, :, :1]
