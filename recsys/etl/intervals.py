"""Bucket daily counts into intervals that count back from the run's date."""

from datetime import date
from itertools import takewhile

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys.columns import USER
from recsys.config.period import Period, day_number
from recsys.data.snapshot import Timeline
from recsys.serving.text_model import COUNT_UNIT

MAX_INTERVALS = 10_000
COUNT_KEYS = [USER, "network", "interval", "feature"]


def timeline_back_from(as_of: date, interval: Period, first_time: float) -> Timeline:
    days = (day_number(interval.before(as_of, times)) for times in range(MAX_INTERVALS))
    return Timeline(np.fromiter(takewhile(lambda day: day > first_time, days), np.int32))


def interval_counts(daily: DataFrame, timeline: Timeline) -> DataFrame:
    """From (user, network, day, feature, units) to (user, network, interval, feature, count)."""
    days = np.arange(timeline.cutoffs[-1], timeline.as_of + 1)
    calendar = daily.sparkSession.createDataFrame(
        pd.DataFrame({"day": days, "interval": timeline.interval_of(days)}), "day int, interval int"
    )
    return (
        daily.join(F.broadcast(calendar), "day", "left")
        .fillna(timeline.n_intervals - 1, "interval")
        .groupBy(COUNT_KEYS)
        .agg((F.sum("units") * COUNT_UNIT).alias("count"))
    )
