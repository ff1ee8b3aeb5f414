"""Time effects hang on sessions: one user's ratings of one day."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recsys.models.rating.base import Ratings

FEATURE_SPREAD = 0.3
"""Small features get slopes about as large as the factors, which share their prior."""


@dataclass(frozen=True)
class Sessions:
    """Sorted by user and day. `of_rating` gives each rating's session."""

    user: np.ndarray
    day: np.ndarray
    size: np.ndarray
    of_rating: np.ndarray

    @classmethod
    def of(cls, ratings: Ratings, timed: bool) -> Self:
        """Without time, all of a user's ratings are one session."""
        day = np.floor(ratings.time) if timed else np.zeros(len(ratings))
        _, first, of_rating, size = np.unique(
            _keys(ratings.user, day), return_index=True, return_inverse=True, return_counts=True
        )
        return cls(ratings.user[first], day[first], size, of_rating)

    def __len__(self) -> int:
        return len(self.user)

    def find(self, user: np.ndarray, day: np.ndarray) -> np.ndarray:
        """The session of each user and day, or -1."""
        return _first_match(_keys(self.user, self.day), _keys(user, day))

    def features(self, user: np.ndarray, day: np.ndarray, others: np.ndarray) -> np.ndarray:
        """(n, 3): the date, log days since the user's first rating, log other ratings that day."""
        first = _first_match(self.user, user)
        age = np.where(first < 0, 0, np.maximum(day - np.append(self.day, 0)[first], 0))
        return np.column_stack([day, np.log1p(age), np.log1p(others)])

    def own_features(self) -> np.ndarray:
        return self.features(self.user, self.day, self.size - 1)


class Clock(NamedTuple):
    """The training range, mean and spread of each time feature; empty for data without time."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def untimed(cls) -> "Clock":
        return cls(*np.zeros((4, 0)))

    @classmethod
    def of(cls, ratings: Ratings) -> "Clock":
        sessions = Sessions.of(ratings, timed=True)
        features = sessions.own_features()
        low, high = features.min(axis=0), features.max(axis=0)
        centre = np.average(features, axis=0, weights=sessions.size)
        variance = np.average((features - centre) ** 2, axis=0, weights=sessions.size)
        return cls(low, high, centre, np.where(high > low, np.sqrt(variance), 1))

    @property
    def timed(self) -> bool:
        return len(self.low) > 0

    @property
    def now(self) -> float:
        """The day after the last training rating."""
        return self.high[0] + 1 if self.timed else 0.0

    def context(self, features: np.ndarray) -> np.ndarray:
        """(n, 1 + features) float32: a 1 for the biases, then the features, never extrapolated."""
        seen = features[:, : len(self.low)].clip(self.low, self.high)
        scaled = (seen - self.centre) / self.spread * FEATURE_SPREAD
        return np.column_stack([np.ones(len(features)), scaled]).astype(np.float32)


def _keys(user: np.ndarray, day: np.ndarray) -> np.ndarray:
    return (user.astype(np.int64) << 32) + day.astype(np.int64)


def _first_match(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    place = np.searchsorted(ordered, wanted)
    return np.where((place < len(ordered)) & (np.append(ordered, 0)[place] == wanted), place, -1)
