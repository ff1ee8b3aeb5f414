"""The interface of a model that predicts ratings."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Ratings
from recsys.models.base import Arrays, Model, SettingsT, Start

UNKNOWN = -1


@dataclass(frozen=True)
class RatingData:
    """Some of the users and items may have no rating. Other workers may hold other users'."""

    n_users: int
    n_items: int
    ratings: Ratings
    neighbours: Neighbours
    timed: bool = False

    def rated(self, group: ProcessGroup = SINGLE_PROCESS) -> Arrays:
        """For "users" and "items": which of them have a rating, with any worker."""
        sides = {
            "users": (self.ratings.user, self.n_users),
            "items": (self.ratings.item, self.n_items),
        }
        return {
            side: group.sum(np.bincount(numbers, minlength=count)) > 0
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
    def fit(self, data: RatingData, start: Start | None = None) -> None:
        """Learn from `data`.

        Args:
            data: The ratings, or those of this worker's share of the users.
            start: An earlier model's weights, to go on from. A model may ignore them.
        """

    def fit_validated(
        self, data: RatingData, held: np.ndarray, start: Start | None = None
    ) -> np.ndarray:
        """As `fit`. Returns estimates of the ratings in the mask `held`, made without seeing them.

        They are made without their times too, which the published ratings do not have either.
        """
        trial = self.for_validation(self.runtime.group.count(len(held)))
        known = data.ratings.where(~held)
        trial.fit(replace(data, ratings=known))
        pairs = Pairs(data.ratings.user[held], data.ratings.item[held])
        predicted = trial.predict(pairs, known, data.neighbours)
        del trial, known
        self.fit(data, start)
        return predicted

    def for_validation(self, n_ratings: int) -> Self:
        """A fresh one, whose fit on most of the ratings shows how good this one will be."""
        return type(self)(self.settings, self.runtime)

    @abstractmethod
    def predict(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        """(pairs,) float32, finite and within the scale, for unknown users and items too.

        `history` has every training rating of the users in `pairs`. It is passed in, like the
        neighbours, so that `state_dict` has nothing that grows with the number of ratings.
        """
