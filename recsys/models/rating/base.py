"""The interface of a model that predicts ratings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from recsys.models.base import Model, SettingsT
from recsys.models.neighbours import Neighbours
from recsys.models.snapshot import UserRows

UNKNOWN = -1


@dataclass(frozen=True)
class Ratings(UserRows):
    """One row per user and item, sorted by both. `user` is the number in training.

    item      int32
    rating    float32, on any scale
    time      float64 days; 0 in data without time
    """

    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray


@dataclass(frozen=True)
class RatingData:
    """Some of the users and items may have no rating."""

    n_users: int
    n_items: int
    ratings: Ratings
    neighbours: Neighbours
    timed: bool = False


@dataclass(frozen=True)
class Pairs:
    """Users and items to rate, in any order; either may be UNKNOWN. Without `time`, it is now."""

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray | None = None


class Rater(Model[SettingsT], ABC):
    @abstractmethod
    def fit(self, data: RatingData) -> None: ...

    @abstractmethod
    def predict(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        """(pairs,) float32, finite and within the scale, for unknown users and items too.

        `history` has every training rating of the users in `pairs`. It is passed in, like the
        neighbours, so that `arrays` holds nothing that grows with the number of ratings.
        """
