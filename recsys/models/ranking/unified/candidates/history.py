"""The user's own items: to buy again, or viewed and not yet bought."""

from dataclasses import dataclass

from recsys.models.ranking.unified.components import SparseGenerator
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.users import UserFeatures, decay

HALF_LIVES = {"lately": 1.0, "long": 8.0}


@dataclass(frozen=True)
class OwnItems(SparseGenerator):
    rankings = tuple(HALF_LIVES)
    weight = 2.0

    def scores(self, users: UserFeatures) -> PairValues:
        decays = (decay(users.age, each) + 1e-6 for each in HALF_LIVES.values())
        return users.per_item(*(users.interest * each for each in decays))
