"""Derive the interval from the log, count intervals back from the run, and bucket daily counts."""

from datetime import date
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import ITEM, TIME, USER
from recsys.config.period import Period, day_number, split_moment
from recsys.data.snapshot import Timeline
from recsys.etl.cutoff import IN_HISTORY, Visible
from recsys.serving.text_model import COUNT_UNIT

MAX_INTERVALS = 10_000
COUNT_KEYS = [USER, "network", "interval", "feature"]
LADDER_DAYS = np.array([1, 2, 4, 7, 14, 28, 56])
STRAY_OLD_SHARE = 0.05
ACTIVE_DAY, GAP, DAY_ROWS = "active_day", "gap", "day_rows"
LIFE, ITEM_ROWS = "life", "item_rows"


def choose_interval(gap: float, span: float, life: float) -> Period:
    """Short enough for the log to hold twenty, and for users and items to outlast one.

    Args:
        gap: The median returning user's mean days between active days; inf if nobody returns.
        span: The days that the log covers, without its oldest few rows.
        life: For the median interaction, the mean age in days at which its item was chosen.
    """
    days = max(min(span / 20, 4 * gap, 2 * life), 1)
    return Period(int(LADDER_DAYS[np.abs(np.log(LADDER_DAYS / days)).argmin()]), "d")


def active_day() -> Column:
    """An interaction's calendar day, if it is inside the history."""
    return F.when(F.col(IN_HISTORY), F.floor(TIME)).alias(ACTIVE_DAY)


def by_user_and_by_day(rows: DataFrame, *facts: Column) -> DataFrame:
    """One aggregate with a row per user, and a row per `active_day` that has no user."""
    day = F.col(ACTIVE_DAY)
    gap = F.try_divide(F.max(day) - F.min(day), F.count_distinct(day) - 1)
    groups = rows.groupingSets([[F.col(USER)], [day]], USER, ACTIVE_DAY)
    return groups.agg(gap.alias(GAP), F.count(day).alias(DAY_ROWS), *facts)


def item_lives() -> list[Column]:
    """For an aggregate of the interactions by item. In whole days, so that the sums are exact."""
    day = F.when(F.col(IN_HISTORY), F.floor(TIME))
    return [(F.avg(day) - F.min(day)).alias(LIFE), F.count(day).alias(ITEM_ROWS)]


def derived_interval(totals: pa.Table, items: pa.Table, as_of: date) -> Period:
    """From the rows of `by_user_and_by_day` and of `item_lives`. Partitioning changes nothing."""
    gaps = totals[GAP].drop_null().to_numpy()
    span = day_number(as_of) - _quantile(totals, ACTIVE_DAY, DAY_ROWS, STRAY_OLD_SHARE)
    gap = float(np.median(gaps)) if len(gaps) else np.inf
    return choose_interval(gap, span, _quantile(items, LIFE, ITEM_ROWS, 0.5))


def _quantile(table: pa.Table, column: str, weight: str, share: float) -> float:
    """Infinite if there are no rows."""
    rows = table.select([column, weight]).drop_null().sort_by(column)
    so_far = np.cumsum(rows[weight].to_numpy())
    place = np.searchsorted(so_far, share * so_far[-1:].sum(), side="right")
    return float(np.append(rows[column].to_numpy(), np.inf)[place])


def only_users(totals: pa.Table) -> pa.Table:
    """The rows and columns that a plain aggregate by user would have had."""
    return totals.filter(pc.field(USER).is_valid()).drop_columns([ACTIVE_DAY, GAP, DAY_ROWS])


def interval_of_log(visible: Visible, as_of: date) -> Period:
    """What a refit at that moment would derive, in Spark jobs of its own."""
    totals = by_user_and_by_day(visible.interactions.select(USER, active_day()))
    items = visible.interactions.groupBy(ITEM).agg(*item_lives()).drop(ITEM)
    return derived_interval(totals.toArrow(), items.toArrow(), as_of)


def timeline_back_from(as_of: date, interval: Period, first_time: float) -> Timeline:
    """The oldest interval takes in whatever lies more than MAX_INTERVALS back."""
    start, time_of_day = split_moment(as_of)[0], day_number(as_of) % 1
    days = (day_number(interval.before(start, n)) + time_of_day for n in range(MAX_INTERVALS))
    return Timeline(np.fromiter(takewhile(lambda day: day > first_time, days), np.float64))


def interval_counts(daily: DataFrame, timeline: Timeline) -> DataFrame:
    """From (user, network, day, feature, units) to (user, network, interval, feature, count)."""
    days = np.arange(timeline.cutoffs[-1] // 1, timeline.as_of // 1 + 1, dtype=np.int32)
    intervals = timeline.interval_of(days + timeline.as_of % 1)
    calendar = daily.sparkSession.createDataFrame(
        pd.DataFrame({"day": days, "interval": intervals}), "day int, interval int"
    )
    return (
        daily.join(F.broadcast(calendar), "day", "left")
        .fillna(timeline.n_intervals - 1, "interval")
        .groupBy(COUNT_KEYS)
        .agg((F.sum("units") * COUNT_UNIT).alias("count"))
    )
