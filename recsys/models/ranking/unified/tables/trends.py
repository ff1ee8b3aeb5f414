"""What an item's events say about it, whoever the user is. Time is measured in intervals."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.process_group import totals_by
from recsys.data.snapshot import Counts, Users
from recsys.models.ranking.popularity import after_launch_day
from recsys.models.ranking.unified.components import EVENTS_AT_ONCE, Component, Context
from recsys.models.ranking.unified.sparse_rows import row_numbers, summed
from recsys.models.ranking.unified.users import decay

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
YOUNGEST = 0.1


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
        for name, column in _columns(context):
            values[:, TRENDS.index(name)] = column
        return cls(values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, TRENDS.index(name)]

    @cached_property
    def demand(self) -> np.ndarray:
        """(items,) a guess at the logarithm of what each will sell next, up to a constant."""
        return self.values @ np.array([DEMAND.get(name, 0) for name in TRENDS], np.float32)


def _columns(context: Context) -> Iterator[tuple[str, np.ndarray]]:
    data, group, ages = context.data, context.group, context.encoder.ages
    n_items, launch, since = data.n_items, data.catalogue.launch, context.first_time()
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(n_items, np.float32))
    # With neither a date nor an event, an item has gone unnoticed for as long as there are records.
    age = np.where(np.isfinite(launch), ages(launch), np.float32(data.timeline.n_intervals))
    idle, activities = age.copy(), []
    for users in context.blocks():
        events, interest = users.liked, users.interest
        later = after_launch_day(context.data, events)
        activities.append(np.log1p(totals_by(events.user, interest, len(users))))
        counted = {
            **{
                f"count_{name}": interest * later * decay(users.age, half_life)
                for name, half_life in HALF_LIVES.items()
            },
            "count_now": interest * decay(users.age, NOW_HALF_LIFE),
            "count_ever": interest,
            "count_launch": interest * ~later,
            "goals": events.goal,
            "liked": interest > 0,
            "activity": interest * activities[-1][events.user],
        }
        for name, values in counted.items():
            totals[name] += totals_by(events.item, values, n_items)
        totals["events"] += totals_by(users.events.item, users.events.time >= since, n_items)
        totals["users"] += np.bincount(users.history.items, minlength=n_items)
        np.minimum.at(idle, events.item, users.age)

    totals = {name: group.sum(values) + PRIOR_COUNT for name, values in totals.items()}
    yield from ((name, np.log(values)) for name, values in totals.items() if name in TRENDS)
    yield "age", np.log(age + YOUNGEST)
    yield "idle", np.log(group.min(idle) + YOUNGEST)
    liked, ever = totals["liked"] + 1, totals["count_ever"]
    yield "goal_share", np.log((totals["goals"] + 1) / liked)
    yield "liked_share", np.log(liked / (totals["events"] + 1))
    yield "repeat_share", np.log(liked / (totals["users"] + 1))
    activity = np.concatenate(activities)
    usual = group.mean(activity[activity > 0]) * (ever - PRIOR_COUNT)
    yield "adopter_activity", (totals["activity"] - PRIOR_COUNT - usual) / (ever + 1)

    yield from _daily_columns(context)


def _daily_columns(context: Context) -> Iterator[tuple[str, np.ndarray]]:
    """A few days at a time, since there may be nearly as many daily sums as events."""
    events, n_items, group = context.data.users.events, context.data.n_items, context.group
    n_parts, none = group.count(len(events)) // EVENTS_AT_ONCE + 1, Counts.empty()
    part_of = (events.time.astype(np.int32) % n_parts).astype(np.min_scalar_type(n_parts))
    totals = np.full((1 + len(STEADY), n_items), PRIOR_COUNT, np.float32)
    for part in range(n_parts):
        own = events.where(np.flatnonzero(part_of == part)) if n_parts > 1 else events
        users = context.encoder.encode(Users(context.data.users.index, own, none, none))
        liked, values = users.liked, users.interest * after_launch_day(context.data, users.liked)
        sums = _daily_sums(n_items, liked.time.astype(np.int32), liked.item, values)
        day, item, daily = (
            _daily_sums(n_items, *map(group.gather, sums)) if group.size > 1 else sums
        )
        totals[0] += np.bincount(item, minlength=n_items)
        for total, name in zip(totals[1:], STEADY, strict=True):
            weights = np.sqrt(daily) * decay(context.encoder.ages(day), HALF_LIVES[name])
            total += totals_by(item, weights, n_items)
    return zip(("active_days", *(f"steady_{name}" for name in STEADY)), np.log(totals), strict=True)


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
    return (first + row_numbers(sums)).astype(np.int32), sums.indices.astype(np.int32), sums.data
