"""The same order for everybody: what most users had, ever or lately."""

from dataclasses import dataclass

import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Arrays, NoSettings, SettingsT
from recsys.models.ranking.base import Basis, Ranker


def after_launch_day(data: Snapshot) -> np.ndarray:
    """Per event: it came after its item's first day. A launch says little about what follows."""
    events = data.users.events
    if not data.timeline.timed:
        return np.ones(len(events), bool)
    return np.floor(events.time) > data.catalogue.launch[events.item]


def user_counts(data: Snapshot, counted: np.ndarray) -> np.ndarray:
    """(items,) how many users have a goal event among the `counted` ones."""
    pairs = data.users.matrix(data.n_items, counted & data.users.events.goal)
    return data.group.sum(np.bincount(pairs.indices, minlength=data.n_items)).astype(np.float32)


class _Popularity(Ranker[SettingsT]):
    serves_new_users = True
    counts: np.ndarray

    def score(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        return np.tile(self.counts, (len(users), 1))

    def basis(self, users: Users) -> np.ndarray:
        return np.full(len(users), Basis.POPULAR)

    def state_dict(self) -> Arrays:
        return {"counts": self.counts}

    def load_state_dict(self, arrays: Arrays) -> None:
        self.counts = arrays["counts"]


class Pop(_Popularity[NoSettings]):
    def fit(self, data: Snapshot, holdout: Holdout | None = None) -> None:
        self.counts = user_counts(data, np.ones(len(data.users.events), bool))


@dataclass(frozen=True)
class TimePopSettings:
    intervals: int = 1
    count_launch_day: bool = True

    def __post_init__(self) -> None:
        if self.intervals < 1:
            raise ValueError("intervals must be at least 1")


class TimePop(_Popularity[TimePopSettings]):
    settings_type = TimePopSettings
    search_space = {"intervals": (1, 2, 4, 8, 26), "count_launch_day": (True, False)}
    needs = frozenset({"time"})

    def fit(self, data: Snapshot, holdout: Holdout | None = None) -> None:
        counted = data.timeline.interval_of(data.users.events.time) < self.settings.intervals
        if not self.settings.count_launch_day:
            counted &= after_launch_day(data)
        self.counts = user_counts(data, counted)


def fallback_scores(data: Snapshot) -> np.ndarray:
    """(items,) for users a ranker cannot serve, and for ties: the last interval, then all time."""
    recent = data.timeline.interval_of(data.users.events.time) == 0
    ever = user_counts(data, np.ones(len(recent), bool))
    return user_counts(data, recent & after_launch_day(data)) + ever / (ever.max(initial=0) + 1)


class Fallback(_Popularity[NoSettings]):
    """The fallback as a ranker of its own, which validation compares with."""

    def fit(self, data: Snapshot, holdout: Holdout | None = None) -> None:
        self.counts = fallback_scores(data)
