"""The favourites of the users who share the user's attributes."""

from dataclasses import dataclass

import numpy as np

from recsys.models.ranking.unified.components import SparseGenerator
from recsys.models.ranking.unified.features.user_attributes import LIFT, SHARE, SegmentTables
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class SegmentFavourites(SparseGenerator):
    segments: SegmentTables
    needs = SegmentTables.needs

    def scores(self, users: UserFeatures) -> PairValues:
        """Weighed by lift, since other generators find what is popular with everybody."""
        parts = self.segments.rows(users)
        rows = np.concatenate([each.rows for each in parts])
        items = np.concatenate([each.items for each in parts])
        values = np.concatenate([each.values for each in parts])
        scores, order = values[:, [SHARE]] * np.exp(values[:, [LIFT]]), rows.argsort(kind="stable")
        return PairValues.summed(rows[order], items[order], scores[order], len(users))
