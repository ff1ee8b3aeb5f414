"""The item's own record, whoever the user is."""

from dataclasses import dataclass

import numpy as np

from recsys.models.ranking.unified.components import FeatureGroup
from recsys.models.ranking.unified.tables.trends import DEMAND, TRENDS, ItemTrends
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class Trends(FeatureGroup):
    trends: ItemTrends
    columns = TRENDS
    prior = DEMAND

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.trends.values.take(items, axis=0)
