"""Items' attributes, such as category, brand and price, in the form that features read."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.sparse_rows import row_numbers, with_values
from recsys.models.ranking.unified.users import UserFeatures, decay

LONG_INTERVALS, LONG_FLOOR, LATELY_INTERVALS = 8.0, 0.2, 1.0


@dataclass(frozen=True)
class ItemProperties(Component):
    """labels   per categorical attribute, (items, values) with rows that add up to 1, or are empty
    ranks    (items, numeric attributes): the share of items with a lower number, or NaN

    Ranks are the same in any currency, and no outlier moves them.
    """

    labels: tuple[sparse.csr_array, ...]
    ranks: np.ndarray
    timeless = True

    @classmethod
    def fit(cls, context: Context) -> Self:
        attributes = context.data.catalogue.attributes
        labels = (
            with_values(each, each.data / each.sum(axis=1)[row_numbers(each)])
            for each in attributes.labels
        )
        ranks = attributes.numbers.copy()
        for column in ranks.T:
            known = np.flatnonzero(np.isfinite(column))
            _, place, counts = np.unique(column[known], return_inverse=True, return_counts=True)
            column[known] = (counts.cumsum() - counts / 2)[place] / len(known)
        return cls(tuple(labels), ranks)

    @remembered
    def own_items(self, users: UserFeatures) -> PairValues:
        """Two columns: each user's interest in their items in the long run, and lately."""
        long, lately = (decay(users.age, each) for each in (LONG_INTERVALS, LATELY_INTERVALS))
        return users.per_item(users.interest * (LONG_FLOOR + long), users.interest * lately)

    @remembered
    def own_labels(self, users: UserFeatures) -> list[PairValues]:
        """Per categorical attribute, the same two columns by value."""
        return [self.own_items(users).through(each) for each in self.labels]
