"""How near the item is to the user's recent items."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from recsys.models.ranking.base import Reason
from recsys.models.ranking.unified.components import Context, FeatureGroup
from recsys.models.ranking.unified.tables.item_to_item import FollowTable, ItemTable, JaccardTable
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class _Nearness(FeatureGroup):
    table: ItemTable
    columns = ("recent", "latest", "last")
    unit: ClassVar[float]
    """A small sum, above which the columns grow as its logarithm."""

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return np.log(1 + self.table.scores(users).at(items) / np.float32(self.unit))

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        return users.near_items(rows, items, self.table.similarity)


@dataclass(frozen=True)
class Jaccard(_Nearness):
    table: JaccardTable
    unit = 0.02

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(JaccardTable))


@dataclass(frozen=True)
class Follows(_Nearness):
    table: FollowTable
    needs = FollowTable.needs
    unit = 0.003

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(FollowTable))
