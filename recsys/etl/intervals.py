"""Derive the interval from the log, and count intervals back from the run."""

from datetime import date
from itertools import takewhile

import numpy as np
import pyarrow as pa

from recsys.columns import ITEM, USER
from recsys.config.period import Period, day_number, split_moment
from recsys.data.snapshot import Timeline
from recsys.etl.activity import DAY, HISTORY_ROWS, SPREAD, Activity, activity_of
from recsys.etl.cutoff import Visible

MAX_INTERVALS = 10_000
LADDER_DAYS = np.array([1, 2, 4, 7, 14, 28, 56])
STRAY_OLD_SHARE = 0.05


def choose_interval(gap: float, span: float, life: float) -> Period:
    """Short enough for the log to hold twenty, and for users and items to outlast one.

    Args:
        gap: The median returning user's mean days between active days; inf if nobody returns.
        span: The days that the log covers, without its oldest few rows.
        life: For the median interaction, the mean age in days at which its item was chosen.
    """
    days = max(min(span / 20, 4 * gap, 2 * life), 1)
    return Period(int(LADDER_DAYS[np.abs(np.log(LADDER_DAYS / days)).argmin()]), "d")


def derived_interval(activity: Activity, as_of: date) -> Period:
    gaps = activity.ids(USER)[SPREAD].drop_null().to_numpy()
    days = pa.Table.from_pandas(activity.days(USER)[[DAY, HISTORY_ROWS]])
    span = day_number(as_of) - _quantile(days, DAY, HISTORY_ROWS, STRAY_OLD_SHARE)
    gap = float(np.median(gaps)) if len(gaps) else np.inf
    return choose_interval(gap, span, _quantile(activity.ids(ITEM), SPREAD, HISTORY_ROWS, 0.5))


def _quantile(table: pa.Table, column: str, weight: str, share: float) -> float:
    """Infinite if there are no rows."""
    rows = table.select([column, weight]).drop_null().sort_by(column)
    so_far = np.cumsum(rows[weight].to_numpy())
    place = np.searchsorted(so_far, share * so_far[-1:].sum(), side="right")
    return float(np.append(rows[column].to_numpy(), np.inf)[place])


def interval_of_log(visible: Visible, as_of: date) -> Period:
    """What a refit at that moment would derive, in a Spark job of its own."""
    return derived_interval(activity_of(visible, []), as_of)


def timeline_back_from(as_of: date, interval: Period, first_time: float) -> Timeline:
    """The oldest interval takes in whatever lies more than MAX_INTERVALS back."""
    start, time_of_day = split_moment(as_of)[0], day_number(as_of) % 1
    days = (day_number(interval.before(start, n)) + time_of_day for n in range(MAX_INTERVALS))
    return Timeline(np.fromiter(takewhile(lambda day: day > first_time, days), np.float64))
