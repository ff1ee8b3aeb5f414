"""How near the item is to the user's items, on the target or on the sources."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsys.models.ranking.base import Reason
from recsys.models.ranking.unified.components import FeatureGroup
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.sparse_rows import filled_rows
from recsys.models.ranking.unified.tables.ease import EASE_COLUMNS, EaseTable
from recsys.models.ranking.unified.tables.item_to_item import FollowTable, ItemTable, JaccardTable
from recsys.models.ranking.unified.tables.source_items import SourceItemTable
from recsys.models.ranking.unified.tables.sources import SourceReasons
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class _Nearness(FeatureGroup):
    table: ItemTable
    columns = ("recent", "latest", "last", "of_best")
    unit: ClassVar[float]

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return _columns(self.table.scores(users), items, self.unit)

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        return users.near_items(rows, items, self.table.similarity)


@dataclass(frozen=True)
class Jaccard(_Nearness):
    table: JaccardTable
    unit = 0.02


@dataclass(frozen=True)
class Follows(_Nearness):
    table: FollowTable
    needs = FollowTable.needs
    unit = 0.003


@dataclass(frozen=True)
class Ease(FeatureGroup):
    table: EaseTable
    columns = EASE_COLUMNS

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        found = self.table.at(users, items)
        return np.copysign(np.log1p(np.abs(found)), found)

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        return users.near_items(rows, items, self.table.similarity)


@dataclass(frozen=True)
class SourceItems(FeatureGroup):
    table: SourceItemTable
    reasons: SourceReasons
    needs = SourceItemTable.needs
    columns = ("sum", "of_best")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return _columns(self.table.scores(users), items, 0.05)

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        """The table mixes the sources, so it speaks only for users who are on just one."""
        present = np.array([filled_rows(each)[rows] for each in self.table.spaces.words(users)])
        found = self.reasons.explain(users, rows, items, present)
        return [each if n == 1 else None for each, n in zip(found, present.sum(0), strict=True)]


def _columns(sums: PairValues, items: np.ndarray, unit: float) -> np.ndarray:
    """The logarithm of each sum in that small `unit`, then the first as a share of the best."""
    found, best = sums.at(items), np.full(len(items), 1e-6, np.float32)
    filled = np.flatnonzero(np.diff(sums.starts))
    best[filled] += np.maximum.reduceat(sums.values[:, 0], sums.starts[filled])
    of_best = found[:, :, :1] / best[:, None, None]
    return np.concatenate([np.log(1 + found / np.float32(unit)), of_best], axis=2)
