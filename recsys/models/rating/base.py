"""The interface of a model that predicts ratings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Ratings
from recsys.models.base import Arrays, Model, SettingsT

UNKNOWN = -1


@dataclass(frozen=True)
class RatingData:
    """Some of the users and items may have no rating. The others of `group` hold other users'."""

    n_users: int
    n_items: int
    ratings: Ratings
    neighbours: Neighbours
    timed: bool = False
    group: ProcessGroup = SINGLE_PROCESS

    def rated(self) -> Arrays:
        """For "users" and "items": which of them have a rating, with any worker."""
        sides = {
            "users": (self.ratings.user, self.n_users),
            "items": (self.ratings.item, self.n_items),
        }
        return {
            side: self.group.sum(np.bincount(numbers, minlength=count)) > 0
            for side, (numbers, count) in sides.items()
        }


@dataclass(frozen=True)
class Pairs:
    """Users and items to rate, in any order; either may be UNKNOWN.

    `time` is when the rating was given, in days as in `Ratings`; NaN for a pair without one.
    """

    user: np.ndarray
    item: np.ndarray
    time: np.ndarray | None = None


class Rater(Model[SettingsT], ABC):
    @abstractmethod
    def fit(self, data: RatingData) -> None: ...

    def for_validation(self, n_ratings: int) -> Self:
        """A fresh one, whose fit on most of the ratings shows how good this one will be."""
        return type(self)(self.settings, self.runtime)

    @abstractmethod
    def predict(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        """(pairs,) float32, finite and within the scale, for unknown users and items too.

        `history` has every training rating of the users in `pairs`. It is passed in, like the
        neighbours, so that `arrays` holds nothing that grows with the number of ratings.
        """
