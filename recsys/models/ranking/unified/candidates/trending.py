"""What is in demand, at several time scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.filters import ItemFilter, ItemOrder
from recsys.models.ranking.unified.components import CandidateGenerator, Context
from recsys.models.ranking.unified.tables.trends import PRIOR_COUNT, ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

SCALES = ("count_now", "count_short", "count_long")
LEAST_COUNT = 0.01


@dataclass(frozen=True)
class Trending(CandidateGenerator):
    """`orders` has, for each scale, the items that have a count at all."""

    orders: tuple[np.ndarray, ...]
    weight = 0.5

    @classmethod
    def fit(cls, context: Context) -> Self:
        trends = context.fitted(ItemTrends)
        orders, least = [], np.log(PRIOR_COUNT + LEAST_COUNT)
        for counts in (trends[name] for name in SCALES):
            items = np.flatnonzero(counts > least).astype(np.int32)
            orders.append(items[np.argsort(-counts[items] - 1e-3 * trends.demand[items])])
        return cls(tuple(orders))

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        return [allowed.first_allowed(order, -(-n // 4)) for order in self._orders]

    @cached_property
    def _orders(self) -> list[ItemOrder]:
        return [ItemOrder(items) for items in self.orders]
