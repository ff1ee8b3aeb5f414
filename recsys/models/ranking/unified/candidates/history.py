"""The user's own items: to buy again, or viewed and not yet bought."""

from dataclasses import dataclass

import numpy as np

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import CandidateGenerator
from recsys.models.ranking.unified.users import UserFeatures, decay

HALF_LIVES = (1.0, 16.0)


@dataclass(frozen=True)
class OwnItems(CandidateGenerator):
    weight = 2.0

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        weights = (users.interest * (decay(users.age, each) + 1e-6) for each in HALF_LIVES)
        own = users.per_item(*weights)
        return [own.best(scores, -(-n // 2), allowed) for scores in own.values.T]
