"""Derive the interval from the log, count intervals back from the run, and bucket daily counts."""

from datetime import date
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import TIME, USER
from recsys.config.period import Period, day_number, split_moment
from recsys.data.snapshot import Timeline
from recsys.etl.cutoff import IN_HISTORY, Visible
from recsys.serving.text_model import COUNT_UNIT

MAX_INTERVALS = 10_000
COUNT_KEYS = [USER, "network", "interval", "feature"]
LADDER_DAYS = np.array([1, 2, 4, 7, 14, 28, 56, 91])
STRAY_OLD_SHARE = 0.05
ACTIVE_DAY, GAP, DAY_ROWS = "active_day", "gap", "day_rows"


def choose_interval(gap: float, span: float) -> Period:
    """Long enough for a returning user to be back, and short enough for the log to hold many.

    Args:
        gap: The median returning user's mean days between active days; inf if nobody returns.
        span: The days that the log covers, without its oldest few rows.
    """
    days = max(min(2 * gap, span / 10), 1)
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


def derived_interval(totals: pa.Table, as_of: date) -> Period:
    """From the collected rows of `by_user_and_by_day`. Exact, so partitioning changes nothing."""
    gaps = totals[GAP].drop_null().to_numpy()
    days = totals.select([ACTIVE_DAY, DAY_ROWS]).drop_null().sort_by(ACTIVE_DAY)
    so_far, span = np.cumsum(days[DAY_ROWS].to_numpy()), 0.0
    if len(days):
        first = np.searchsorted(so_far, STRAY_OLD_SHARE * so_far[-1], side="right")
        span = day_number(as_of) - days[ACTIVE_DAY].to_numpy()[first]
    return choose_interval(float(np.median(gaps)) if len(gaps) else np.inf, span)


def only_users(totals: pa.Table) -> pa.Table:
    """The rows and columns that a plain aggregate by user would have had."""
    return totals.filter(pc.field(USER).is_valid()).drop_columns([ACTIVE_DAY, GAP, DAY_ROWS])


def interval_of_log(visible: Visible, as_of: date) -> Period:
    """What a refit at that moment would derive, in a Spark job of its own."""
    totals = by_user_and_by_day(visible.interactions.select(USER, active_day()))
    return derived_interval(totals.toArrow(), as_of)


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
