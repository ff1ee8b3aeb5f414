"""What is in demand, at several time scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.filters import ItemFilter, ItemOrder
from recsys.models.ranking.unified.components import CandidateGenerator, Context
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

SCALES = ("count_now", "count_short", "count_long")
ITEMS_PER_SCALE = 2000


@dataclass(frozen=True)
class Trending(CandidateGenerator):
    """`orders` has each scale's first items."""

    orders: np.ndarray
    weight = 0.5

    @classmethod
    def fit(cls, context: Context) -> Self:
        trends = context.fitted(ItemTrends)
        counts = (-trends[name] - 1e-3 * trends.demand for name in SCALES)
        return cls(np.array([np.argsort(each)[:ITEMS_PER_SCALE] for each in counts], np.int32))

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        return [allowed.first_allowed(order, -(-n // 4)) for order in self._orders]

    @cached_property
    def _orders(self) -> list[ItemOrder]:
        return [ItemOrder(items) for items in self.orders]
