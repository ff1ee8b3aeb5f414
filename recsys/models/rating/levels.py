"""The estimate for a user or an item that has no training rating."""

from typing import NamedTuple

import numpy as np

from recsys.data.process_group import ProcessGroup, totals_by
from recsys.models.rating.base import Pairs, RatingData

PRIOR_RATINGS = 3


class Levels(NamedTuple):
    """The global mean, and how far each user's and item's mean lies from it.

    A factor model's own biases will not do: people mostly rate what they like, and the factors
    take up that part of the mean. Each table has a last entry of 0, which UNKNOWN selects.
    """

    mean: np.ndarray
    user_count: np.ndarray
    user_deviation: np.ndarray
    item_count: np.ndarray
    item_deviation: np.ndarray

    @classmethod
    def of(cls, data: RatingData, group: ProcessGroup) -> "Levels":
        ratings, tables = data.ratings, []
        mean = np.array([group.mean(ratings.rating)])
        for owner, size in ((ratings.user, data.n_users + 1), (ratings.item, data.n_items + 1)):
            count = group.sum(np.bincount(owner, minlength=size))
            deviation = group.sum(totals_by(owner, ratings.rating - mean, size)) / (
                count + PRIOR_RATINGS
            )
            tables += [count.astype(np.int32), deviation.astype(np.float32)]
        return cls(mean, *tables)

    def knows(self, pairs: Pairs) -> np.ndarray:
        """Whether both the user and the item have a rating."""
        return (self.user_count[pairs.user] > 0) & (self.item_count[pairs.item] > 0)

    def predict(self, pairs: Pairs) -> np.ndarray:
        return self.mean + self.user_deviation[pairs.user] + self.item_deviation[pairs.item]
