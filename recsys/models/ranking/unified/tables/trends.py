"""What an item's events say about it, whoever the user is. Time is measured in intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.process_group import totals_by
from recsys.data.snapshot import Counts, Users
from recsys.kernels import kernel
from recsys.models.ranking.popularity import after_launch_day
from recsys.models.ranking.unified.components import EVENTS_AT_ONCE, Component, Context
from recsys.models.ranking.unified.sparse_rows import row_numbers, summed
from recsys.models.ranking.unified.users import UserFeatures, decay

# Each is a quarter of the one before: from 8 years if the interval is 91 days, to 3 minutes if 1.
SCALES = ("years", "long", "recent", "short", "days", "hours", "now", "instant")
HALF_LIVES = {name: 32 / 4**place for place, name in enumerate(SCALES)}
COUNTED = {
    "count": ("years", "long", "recent", "short", "days"),
    "all": ("ever", "short", "days", "hours", "now", "instant"),
    "launch": ("ever",),
    "first": ("ever", "long", "short"),
    "regular": ("recent", "days"),
    "share": ("long", "short"),
    "goal": ("ever", "recent"),
    "liked": ("ever",),
    "activity": ("ever",),
    "gap": ("ever",),
}
"""Which weights of `_weights` are added up, and at which half-lives."""
SUMS = tuple(f"{kind}_{scale}" for kind, scales in COUNTED.items() for scale in scales)
STEADY = ("short", "recent", "long")
RATIOS = {
    "goal_ever": "goal_share",
    "liked_ever": "liked_share",
    "first_ever": "repeat_share",
    "activity_ever": "adopter_activity",
    "gap_ever": "repeat_gap",
}
"""Sums that give way to a column that is made from them."""
TRENDS = (
    *(RATIOS.get(name, name) for name in SUMS),
    "age",
    "first_seen",
    "idle",
    "active_days",
    *(f"steady_{name}" for name in STEADY),
)
DEMAND = {"count_recent": 0.6, "all_ever": 0.45, "age": -0.35, "idle": -0.25}
PRIOR_COUNT = 0.3
YOUNGEST, JUST_NOW = 0.1, 0.002
SHARE_POWER = 0.75
PRIOR_GAPS = 2.0


@dataclass(frozen=True)
class ItemTrends(Component):
    """`values` is (items, TRENDS), nearly all of them logarithms.

    A launch day says little about a bill's growth and everything about an article's, so there are
    counts with and without it. A steady count takes the root of each day's sum, so that many small
    days outweigh one burst.
    """

    values: np.ndarray

    @classmethod
    def fits_apart(cls, context: Context) -> bool:
        return True

    @classmethod
    def fit(cls, context: Context) -> Self:
        data, group = context.data, context.group
        values = np.zeros((data.n_items, len(TRENDS)), np.float32)
        column = dict(zip(TRENDS, values.T, strict=True))
        # With neither a date nor an event, an item has gone unnoticed ever since records began.
        launch, unnoticed = data.catalogue.launch, np.float32(data.timeline.n_intervals)
        age = np.where(np.isfinite(launch), context.encoder.ages(launch), unnoticed)
        idle, first_seen = age.copy(), np.zeros_like(age)
        events, since, activities = np.zeros(data.n_items), context.first_time, []
        for users in context.blocks():
            activities.append(np.log1p(totals_by(users.liked.user, users.interest, len(users))))
            weights = _weights(context, users, activities[-1])
            left = np.exp2(np.divide(users.age, -HALF_LIVES[SCALES[0]], dtype=np.float64))
            _add(values, idle, first_seen, users.liked.item, users.age, left, weights)
            standing = users.events.standing()
            events += totals_by(standing.item, standing.time >= since, data.n_items)
        if group.size > 1:
            values[:] = group.sum(values)

        activity, first_seen = np.concatenate(activities), group.max(first_seen)
        _take_ratios(column, group.sum(events), group.mean(activity[activity > 0]))
        for name in set(SUMS) - set(RATIOS):
            column[name][:] = np.log(column[name] + PRIOR_COUNT)
        column["age"][:] = np.log(age + YOUNGEST)
        column["first_seen"][:] = np.log(np.where(first_seen > 0, first_seen, age) + JUST_NOW)
        column["idle"][:] = np.log(group.min(idle) + YOUNGEST)
        for name, daily in _daily_columns(context):
            column[name][:] = daily
        return cls(values)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[:, TRENDS.index(name)]

    def counts(self, name: str) -> np.ndarray:
        """(items,) one of the sums as it was, without the logarithm."""
        return np.maximum(np.exp(self[name]) - np.float32(PRIOR_COUNT), 0)

    @cached_property
    def demand(self) -> np.ndarray:
        """(items,) a guess at the logarithm of what each will sell next, up to a constant."""
        return self.values @ np.array([DEMAND.get(name, 0) for name in TRENDS], np.float32)


def _weights(context: Context, users: UserFeatures, activity: np.ndarray) -> np.ndarray:
    """(kinds in COUNTED, events). `activity` (users,) is the logarithm of their interest."""
    events, interest = users.liked, users.interest
    later, is_repeat = after_launch_day(context.data, events), users.since_previous > 0
    lately = totals_by(events.user, interest * decay(users.age, HALF_LIVES["recent"]), len(users))
    weights = {
        "count": interest * later,
        "all": interest,
        "launch": interest * ~later,
        "first": ~is_repeat,
        # A crowd of passers-by may want other things than those who will come back.
        "regular": interest * (users.n_visits > 1)[events.user],
        # Each user's list counts the same, so here the heavy ones have less say per event.
        "share": interest * (3 / (1 + lately) ** SHARE_POWER).astype(np.float32)[events.user],
        "goal": events.goal,
        "liked": np.ones_like(interest),
        "activity": interest * activity.astype(np.float32)[events.user],
        "gap": np.log(users.since_previous + np.float32(YOUNGEST)) * is_repeat,
    }
    return np.array([weights[kind] for kind in COUNTED], np.float32)


def _take_ratios(column: dict[str, np.ndarray], events: np.ndarray, usual_activity: float) -> None:
    """In place of the sums in RATIOS. `events` (items,) counts the low ratings too."""
    goals, liked, adopters, activity, gaps = (column[name] for name in RATIOS.values())
    ever, repeats, one = column["all_ever"], liked - adopters, 1 + PRIOR_COUNT
    usual_gap = gaps.sum() / max(repeats.sum(), 1)
    gaps[:] = (gaps - usual_gap * repeats) / (repeats + PRIOR_GAPS)
    activity[:] = (activity - usual_activity * ever) / (ever + one)
    goals[:] = np.log((goals + one) / (liked + one))
    adopters[:] = np.log((liked + one) / (adopters + one))
    liked[:] = np.log((liked + one) / (events + one))


# Constants to the kernel, so that it unrolls its loops.
_KIND = np.repeat(np.arange(len(COUNTED)), [len(each) for each in COUNTED.values()])
_SCALE = np.array([(*SCALES, "ever").index(scale) for each in COUNTED.values() for scale in each])
_N_SCALES, _N_SUMS = len(SCALES), len(SUMS)


@kernel(nogil=True)
def _add(
    sums: np.ndarray,
    idle: np.ndarray,
    first_seen: np.ndarray,
    item: np.ndarray,
    age: np.ndarray,
    slowest: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Column c of `sums` gets the weights of _KIND[c], decayed at _SCALE[c].

    `slowest` is each event's decay at the longest half-life, from which the others follow.
    """
    decays = np.ones(_N_SCALES + 1, np.float32)
    for event in range(len(item)):
        own, left = np.uint32(item[event]), slowest[event]
        for scale in range(_N_SCALES):
            left = left if left > 1e-9 else 0.0
            decays[scale] = left
            left = (left * left) * (left * left)
        for column in range(_N_SUMS):
            sums[own, column] += weights[_KIND[column], event] * decays[_SCALE[column]]
        idle[own], first_seen[own] = min(idle[own], age[event]), max(first_seen[own], age[event])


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
