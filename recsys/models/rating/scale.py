"""Raters work on 1 to 5, whatever scale the ratings come in."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Ratings
from recsys.errors import TrainingError
from recsys.models.base import Arrays, SettingsT, Start
from recsys.models.rating.base import UNKNOWN, Pairs, Rater, RatingData
from recsys.models.rating.levels import Levels

LOWEST, HIGHEST = 1.0, 5.0
PartsT = TypeVar("PartsT", bound=NamedTuple)


@dataclass(frozen=True)
class Scale:
    """The lowest and the highest training rating."""

    low: float
    high: float

    @classmethod
    def of(cls, ratings: Ratings, group: ProcessGroup) -> "Scale":
        low = group.min(ratings.rating.min(initial=np.inf, keepdims=True))
        high = group.max(ratings.rating.max(initial=-np.inf, keepdims=True))
        return cls(low.item(), high.item())

    @property
    def star(self) -> float:
        """One step of the working scale, in the ratings' own units."""
        return (self.high - self.low) / (HIGHEST - LOWEST) or 1.0

    def to_stars(self, ratings: Ratings) -> Ratings:
        stars = (ratings.rating.astype(np.float64) - self.low) / self.star + LOWEST
        return replace(ratings, rating=stars.astype(np.float32))

    def from_stars(self, stars: np.ndarray) -> np.ndarray:
        ratings = (stars.astype(np.float64) - LOWEST) * self.star + self.low
        return np.clip(ratings, self.low, self.high).astype(np.float32)


class ScaledRater(Rater[SettingsT]):
    """Checks the input and maps it to 1 to 5, so that one set of defaults suits every scale.

    A pair whose user or item has no training rating is answered from `levels`.
    """

    @abstractmethod
    def fit_stars(self, data: RatingData) -> None: ...

    @abstractmethod
    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        """Unclipped estimates for rated users and items. `history` has those users only."""

    def fit_stars_from(self, data: RatingData, start: Start) -> None:
        """For a model that can go on from an earlier one's weights."""
        self.fit_stars(data)

    def fit(self, data: RatingData, start: Start | None = None) -> None:
        stars = self._begin_fit(data)
        if start:
            self.fit_stars_from(stars, start)
        else:
            self.fit_stars(stars)

    def _begin_fit(self, data: RatingData) -> RatingData:
        """Fits the scale and the levels, and returns the data in stars."""
        ratings, group = data.ratings, self.runtime.group
        if not group.count(len(ratings)):
            raise TrainingError("There are no ratings to train on.")
        if not (np.isfinite(ratings.rating) & np.isfinite(ratings.time)).all():
            raise TrainingError("Every training rating and its time must be a finite number.")
        self.n_users, self.n_items = data.n_users, data.n_items
        self._check(ratings, data.neighbours)
        self.scale = Scale.of(ratings, group)
        self.curves.clear()
        data = replace(data, ratings=self.scale.to_stars(ratings))
        self.levels = Levels.of(data, group)
        return data

    def predict(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        if len(pairs.user) != len(pairs.item):
            raise ValueError("Pairs need as many users as items.")
        if pairs.time is not None and np.isinf(pairs.time).any():
            raise ValueError("Every time must be a finite number, or NaN for none.")
        _require_within("user", pairs.user, UNKNOWN, self.n_users)
        _require_within("item", pairs.item, UNKNOWN, self.n_items)
        user, item = pairs.user.astype(np.int32), pairs.item.astype(np.int32)
        stars, known = self.levels.predict(Pairs(user, item)), self.levels.knows(Pairs(user, item))
        pairs = Pairs(user[known], item[known], None if pairs.time is None else pairs.time[known])
        history = history.where(np.isin(history.user, pairs.user))
        self._check(history, neighbours)
        stars[known] = self.predict_stars(pairs, self.scale.to_stars(history), neighbours)
        return self.scale.from_stars(stars)

    def state_dict(self) -> Arrays:
        return {
            "shape": np.array([self.n_users, self.n_items]),
            "scale": np.array([self.scale.low, self.scale.high]),
        } | named_arrays("levels", self.levels)

    def load_state_dict(self, arrays: Arrays) -> None:
        self.n_users, self.n_items = arrays["shape"].tolist()
        self.scale = Scale(*arrays["scale"].tolist())
        self.levels = from_named_arrays("levels", Levels, arrays)

    def _check(self, ratings: Ratings, neighbours: Neighbours) -> None:
        """The compiled kernels check no bounds of their own."""
        _require_within("user", ratings.user, 0, self.n_users)
        _require_within("item", ratings.item, 0, self.n_items)
        if (np.diff(ratings.user) < 0).any():
            raise ValueError("Ratings must be sorted by user.")
        if len(neighbours.starts) != self.n_items + 1:
            raise ValueError(f"The neighbours must be those of the model's {self.n_items} items.")


def named_arrays(prefix: str, parts: NamedTuple) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in parts._asdict().items()}


def from_named_arrays(prefix: str, kind: type[PartsT], arrays: Arrays) -> PartsT:
    return kind._make(arrays[f"{prefix}.{name}"] for name in kind._fields)


def _require_within(kind: str, numbers: np.ndarray, low: int, count: int) -> None:
    if len(numbers) and not low <= numbers.min() <= numbers.max() < count:
        raise ValueError(f"Every {kind} number must be from {low} to {count - 1}.")
