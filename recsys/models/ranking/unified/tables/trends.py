"""What an item's events say about it, whoever the user is. Time is measured in intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.process_group import totals_by
from recsys.models.ranking.unified.components import Component, Context
from recsys.models.ranking.unified.sparse_rows import row_numbers, summed
from recsys.models.ranking.unified.users import MAX_HALVINGS, decay

HALF_LIVES = {"days": 0.15, "short": 0.5, "recent": 2.0, "long": 8.0, "years": 40.0}
STEADY = ("short", "recent", "long")
NOW_HALF_LIFE = 0.02
TRENDS = (
    *(f"count_{name}" for name in HALF_LIVES),
    *(f"steady_{name}" for name in STEADY),
    "active_days",
    "count_now",
    "count_ever",
    "count_launch",
    "age",
    "idle",
    "goal_share",
    "liked_share",
    "repeat_share",
    "adopter_activity",
)
DEMAND = {"count_recent": 0.6, "count_ever": 0.45, "age": -0.35, "idle": -0.25}
PRIOR_COUNT = 0.3


@dataclass(frozen=True)
class ItemTrends(Component):
    """`values` is (items, TRENDS): logarithms, but for the last column.

    Decayed counts leave out the launch day, which says little about growth; `count_now` has it.
    A steady count takes the root of each day's sum, so that many small days outweigh one burst.
    """

    values: np.ndarray

    @classmethod
    def fit(cls, context: Context) -> Self:
        values = np.empty((context.data.n_items, len(TRENDS)), np.float32)
        for place, column in enumerate(_columns(context)):
            values[:, place] = column
        return cls(values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, TRENDS.index(name)]

    @cached_property
    def demand(self) -> np.ndarray:
        """(items,) a guess at the logarithm of what each will sell next, up to a constant."""
        return self.values @ np.array([DEMAND.get(name, 0) for name in TRENDS], np.float32)


def _columns(context: Context) -> Iterator[np.ndarray]:
    """In the order of TRENDS."""
    data, group, users, ages = context.data, context.group, context.users, context.encoder.ages
    events, interest, age, launch = users.liked, users.interest, users.age, data.catalogue.launch
    item = events.item.astype(np.intp)
    later = events.time >= (np.floor(launch) + 1)[item] if data.timeline.timed else item >= 0

    def total(values: np.ndarray, items: np.ndarray = item) -> np.ndarray:
        return group.sum(totals_by(items, values, data.n_items)) + PRIOR_COUNT

    def decayed(half_life: float, counted: np.ndarray | bool) -> np.ndarray:
        rows = np.flatnonzero(counted & (age < half_life * MAX_HALVINGS))
        return total(interest[rows] * decay(age[rows], half_life), item[rows])

    for half_life in HALF_LIVES.values():
        yield np.log(decayed(half_life, later))

    by_day = _daily_sums(data.n_items, events.time.astype(np.int32), events.item, interest * later)
    if group.size > 1:
        by_day = _daily_sums(data.n_items, *map(group.gather, by_day))
    day, daily_item, sums = by_day
    daily, daily_age = np.sqrt(sums), ages(day)
    for weights in [*(daily * decay(daily_age, HALF_LIVES[name]) for name in STEADY), daily > 0]:
        yield np.log(totals_by(daily_item, weights, data.n_items) + PRIOR_COUNT)

    ever, liked = total(interest), total(interest > 0)
    yield from map(np.log, (decayed(NOW_HALF_LIFE, True), ever, total(interest * ~later)))

    # With neither a date nor an event, an item has gone unnoticed for as long as there are records.
    idle = np.where(np.isfinite(launch), ages(launch), np.float32(data.timeline.n_intervals))
    yield np.log(idle + 0.1)
    np.minimum.at(idle, item, age)
    yield np.log(group.min(idle) + 0.1)

    yield np.log((total(events.goal) + 1) / (liked + 1))
    yield np.log((liked + 1) / (total(users.events.user >= 0, users.events.item) + 1))
    yield np.log((liked + 1) / (total(users.history.items >= 0, users.history.items) + 1))

    activity = np.log1p(totals_by(events.user, interest, data.n_users)).astype(np.float32)
    activity -= group.mean(activity[activity > 0])
    yield (total(interest * activity[events.user]) - PRIOR_COUNT) / (ever + 1)


def _daily_sums(
    n_items: int, day: np.ndarray, item: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same columns, with one row per day and item whose sum is positive."""
    first, last = (int(day.min()), int(day.max())) if len(day) else (0, 0)
    n_days = last - first + 1
    # NumPy sorts narrow integers in linear time.
    offset = (day - first).astype(np.min_scalar_type(n_days))
    order = np.argsort(offset, kind="stable")
    sums = summed(offset[order], item[order], values[order], (n_days, n_items))
    return first + row_numbers(sums), sums.indices.astype(np.int32), sums.data
