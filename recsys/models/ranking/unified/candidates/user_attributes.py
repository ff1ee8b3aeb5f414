"""The favourites of the users who share the user's attributes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import CandidateGenerator, Context
from recsys.models.ranking.unified.features.user_attributes import LIFT, SHARE, SegmentTables
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class SegmentFavourites(CandidateGenerator):
    segments: SegmentTables
    needs = SegmentTables.needs

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.fitted(SegmentTables))

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        """Weighed by lift, since other generators find what is popular with everybody."""
        parts = self.segments.rows(users)
        rows = np.concatenate([each.rows for each in parts])
        items = np.concatenate([each.items for each in parts])
        values = np.concatenate([each.values for each in parts])
        scores, order = values[:, [SHARE]] * np.exp(values[:, [LIFT]]), rows.argsort(kind="stable")
        found = PairValues.summed(rows[order], items[order], scores[order], len(users))
        return [found.best(found.values[:, 0], -(-n // 2), allowed)]
