"""What is in demand, at several time scales."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys.data.filters import ItemFilter, ItemOrder
from recsys.models.ranking.unified.components import CandidateGenerator
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

LEAST_COUNT = 0.01


@dataclass(frozen=True)
class Trending(CandidateGenerator):
    """Each ranking is a count of `ItemTrends`."""

    trends: ItemTrends
    rankings = ("all_now", "all_days", "count_short", "regular_recent", "share_long")
    weight = 0.3

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        return [allowed.first_allowed(order, -(-n // 4)) for order in self._orders]

    def score(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return np.stack([each[items] for each in self._counts], axis=2)

    @cached_property
    def _counts(self) -> list[np.ndarray]:
        counts = map(self.trends.counts, self.rankings)
        return [each * (each > LEAST_COUNT) for each in counts]

    @cached_property
    def _orders(self) -> list[ItemOrder]:
        orders = []
        for counts in self._counts:
            items = np.flatnonzero(counts)
            keys = np.log(counts[items]) + 1e-3 * self.trends.demand[items]
            orders.append(ItemOrder(items[np.argsort(-keys)]))
        return orders
