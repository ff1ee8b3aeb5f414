"""Time effects hang on sessions: one user's ratings of one day."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Ratings
from recsys.models.rating.base import Pairs

DATE, AGE, OTHERS = range(3)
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
        if not timed:
            size = np.bincount(ratings.user)
            user, of_user = np.flatnonzero(size).astype(np.int32), (size > 0).cumsum() - 1
            return cls(user, np.zeros(len(user)), size[user], of_user[ratings.user])
        day = np.floor(ratings.time)
        _, first, of_rating, size = np.unique(
            _keys(ratings.user, day), return_index=True, return_inverse=True, return_counts=True
        )
        return cls(ratings.user[first], day[first], size, of_rating)

    def __len__(self) -> int:
        return len(self.user)

    def find(self, user: np.ndarray, day: np.ndarray) -> np.ndarray:
        """The session of each user and day, or -1."""
        return _first_match(_keys(self.user, self.day), _keys(user, day))

    def latest(self, user: np.ndarray) -> np.ndarray:
        """Each user's last session, or -1."""
        last = np.searchsorted(self.user, user, side="right") - 1
        return np.where(_first_match(self.user, user) < 0, -1, last)

    def spans(self, user: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Whether each time lies from its user's first day to their last. NaN does not."""
        days = np.append(self.day, np.nan)
        return (days[_first_match(self.user, user)] <= time) & (time < days[self.latest(user)] + 1)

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
    def of(cls, ratings: Ratings, group: ProcessGroup = SINGLE_PROCESS) -> "Clock":
        sessions = Sessions.of(ratings, timed=True)
        features, share = sessions.own_features(), sessions.size / group.count(len(ratings))
        low = group.min(features.min(axis=0, initial=np.inf))
        high = group.max(features.max(axis=0, initial=-np.inf))
        centre = group.sum(share @ features)
        variance = group.sum(share @ (features - centre) ** 2)
        return cls(low, high, centre, np.where(high > low, np.sqrt(variance), 1))

    @property
    def timed(self) -> bool:
        return len(self.low) > 0

    def session_context(self, sessions: Sessions) -> np.ndarray:
        """(sessions, 1 + features) float32: a 1 for the biases, then the scaled features."""
        return self._context(sessions.own_features())

    def pair_context(self, sessions: Sessions, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's session or -1, and its context.

        After the last training day, no rating on a date does not mean a quiet day. There the day
        is taken as an average one, and the user's age as that of their last session.
        """
        if not self.timed:
            return np.full(len(pairs.user), -1), np.ones((len(pairs.user), 1), np.float32)
        last_day = self.high[DATE]
        time = np.full(len(pairs.user), np.nan) if pairs.time is None else pairs.time
        day = np.floor(np.nan_to_num(time, nan=last_day + 1)).clip(self.low[DATE] - 1, last_day + 1)
        session = sessions.find(pairs.user, day)
        features = sessions.features(pairs.user, day, np.append(sessions.size - 1, 0)[session])
        future = day > last_day
        latest = sessions.latest(pairs.user[future])
        features[future, AGE] = np.append(sessions.own_features()[:, AGE], 0)[latest]
        features[future, OTHERS] = self.centre[OTHERS]
        return session, self._context(features)

    def _context(self, features: np.ndarray) -> np.ndarray:
        seen = features[:, : len(self.low)].clip(self.low, self.high)
        scaled = (seen - self.centre) / self.spread * FEATURE_SPREAD
        return np.column_stack([np.ones(len(features)), scaled]).astype(np.float32)


def _keys(user: np.ndarray, day: np.ndarray) -> np.ndarray:
    return (user.astype(np.int64) << 32) + day.astype(np.int64)


def _first_match(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    place = np.searchsorted(ordered, wanted)
    return np.where((place < len(ordered)) & (np.append(ordered, 0)[place] == wanted), place, -1)
