"""What an item's events say about it, whoever the user is. Time is measured in intervals."""

import numpy as np

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup, totals_by
from recsys.data.snapshot import Snapshot, Timeline
from recsys.models.ranking.popularity import after_launch_day
from recsys.models.ranking.unified.sparse_rows import row_numbers, summed

HALF_LIVES = {"days": 0.15, "short": 0.5, "recent": 2.0, "long": 8.0, "years": 40.0}
STEADY = ("short", "recent", "long")
TRENDS = (
    *(f"count_{name}" for name in HALF_LIVES),
    *(f"steady_{name}" for name in STEADY),
    "count_ever",
    "count_launch",
    "active_days",
    "age",
    "idle",
    "goal_share",
    "liked_share",
    "adopter_activity",
)
PRIOR_COUNT = 0.3
LONE_INTERVAL_DAYS = 14
MAX_HALVINGS = 30


def ages(timeline: Timeline, time: np.ndarray) -> np.ndarray:
    """Intervals from `time` to the timeline's date; 0 for what came later."""
    span = timeline.as_of - timeline.cutoffs[-1]
    days = span / (timeline.n_intervals - 1) if span else LONE_INTERVAL_DAYS
    return np.maximum(timeline.as_of - time, 0) / days


def decay(age: np.ndarray, half_life: float) -> np.ndarray:
    # Cut to 0 because arithmetic on tiny floats is very slow.
    halvings = (age / half_life).astype(np.float32)
    return np.exp2(-np.minimum(halvings, MAX_HALVINGS)) * (halvings < MAX_HALVINGS)


def item_trends(
    data: Snapshot, interest: np.ndarray, group: ProcessGroup = SINGLE_PROCESS
) -> np.ndarray:
    """(items, TRENDS), from each event's `interest`.

    Counts leave out the launch day, which says little about growth. A steady count takes the
    square root of each day's sum, so that many small days outweigh one burst.
    """
    events, later = data.users.events, after_launch_day(data)
    age, item = ages(data.timeline, events.time), events.item.astype(np.intp)

    def total(values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return group.sum(totals_by(item[rows], values, data.n_items)) + PRIOR_COUNT

    def over_days(values: np.ndarray) -> np.ndarray:
        return totals_by(daily_item, values, data.n_items) + PRIOR_COUNT

    def decayed(half_life: float) -> np.ndarray:
        rows = np.flatnonzero(later & (age < half_life * MAX_HALVINGS))
        return total(interest[rows] * decay(age[rows], half_life), rows)

    by_day = _daily_sums(data.n_items, np.floor(events.time), events.item, interest * later)
    if group.size > 1:
        by_day = _daily_sums(data.n_items, *map(group.gather, by_day))
    day, daily_item, sums = by_day
    daily, daily_age = np.sqrt(sums, dtype=np.float64), ages(data.timeline, day)

    # With neither a date nor an event, an item has gone unnoticed for as long as there are records.
    launch = data.catalogue.launch
    item_age = np.where(np.isfinite(launch), ages(data.timeline, launch), data.timeline.n_intervals)
    idle = item_age.copy()
    np.minimum.at(idle, item, age)
    idle = group.min(idle)
    liked, ever = total(events.weight > 0), total(interest)
    columns = [
        *map(decayed, HALF_LIVES.values()),
        *(over_days(daily * decay(daily_age, HALF_LIVES[name])) for name in STEADY),
        ever,
        total(interest * ~later),
        over_days(daily > 0),
        item_age + 0.1,
        idle + 0.1,
        (total(events.goal) + 1) / (liked + 1),
        (liked + 1) / (total(np.ones(len(events))) + 1),
    ]
    activity = np.log1p(totals_by(events.user, interest, data.n_users))
    activity -= group.mean(activity[activity > 0])
    of_adopters = total(interest * activity[events.user]) - PRIOR_COUNT
    logs = np.log(np.column_stack(columns))
    return np.column_stack([logs, of_adopters / (ever + 1)]).astype(np.float32)


def _daily_sums(
    n_items: int, day: np.ndarray, item: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same columns, with one row per day and item whose sum is positive."""
    first, last = (day.min(), day.max()) if len(day) else (0, 0)
    n_days = int(last - first) + 1
    # NumPy sorts narrow integers in linear time.
    offset = (day - first).astype(np.min_scalar_type(n_days))
    order = np.argsort(offset, kind="stable")
    sums = summed(offset[order], item[order], values[order], (n_days, n_items))
    return np.float64(first) + row_numbers(sums), sums.indices.astype(np.int32), sums.data
