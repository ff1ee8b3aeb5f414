"""What a run may see: the inputs before its moment, with time in local days."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, RATING, TEXT, TIME, TITLE
from recsys.config.job import Config
from recsys.config.period import date_of, day_number
from recsys.etl.returns import CHANGED_AT, net_of_returns
from recsys.ingest import Inputs

MICROSECONDS_PER_DAY = 86_400_000_000
IN_HISTORY = "in_history"


@dataclass(frozen=True)
class Visible:
    """Interactions and posts also have `in_history`: false if the `history` window excludes them.

    An item that is not out yet keeps only its dates. A value that means unrated is no rating.
    Interactions are as `net_of_returns` gives them, for the returns that were made by then.
    """

    interactions: DataFrame
    posts: DataFrame
    items: DataFrame
    users: DataFrame
    time_of_day: float = 0.0
    """When the run's days begin, as a fraction of a day."""


def local_days(column: Column | str, timezone: str) -> Column:
    local = column if timezone == "UTC" else F.from_utc_timestamp(column, timezone)
    return F.unix_micros(local) / MICROSECONDS_PER_DAY


def day_after_newest(interactions: DataFrame, config: Config) -> date:
    """The default date of a run. Without time, it is today."""
    if not config.timed:
        return config.today
    newest = interactions.agg(F.max(local_days(TIME, config.timezone))).collect()[0][0]
    return date_of(newest) + timedelta(days=1)


def visible_at(inputs: Inputs, config: Config, as_of: date) -> Visible:
    today = day_number(as_of)
    start = config.history.before(as_of) if config.history else date.min

    def days(time: Column) -> Column:
        return local_days(time, config.timezone)

    def is_past(time: Column) -> Column:
        if not isinstance(as_of, datetime):
            return days(time) < today
        # An hour that the clocks repeat is taken at its first passing.
        instant = as_of.replace(tzinfo=ZoneInfo(config.timezone)).timestamp()
        return (F.unix_micros(time) < round(instant * 1e6)) & (days(time) < today)

    def earlier(rows: DataFrame) -> DataFrame:
        if not config.timed:
            return rows.withColumns({TIME: F.lit(0.0), IN_HISTORY: F.lit(True)})
        dated = rows.where(is_past(F.col(TIME))).withColumn(TIME, days(F.col(TIME)))
        return dated.withColumn(IN_HISTORY, F.col(TIME) >= day_number(start))

    items = inputs.items.withColumns(
        {name: local_days(name, config.timezone) for name in (AVAILABLE_FROM, AVAILABLE_UNTIL)}
    )
    is_out = F.coalesce(F.col(AVAILABLE_FROM) < today, F.lit(True))
    items = items.withColumns({name: F.when(is_out, F.col(name)) for name in (TITLE, TEXT)})
    interactions = earlier(_on_the_scale(inputs.interactions, config))
    interactions = net_of_returns(interactions, is_past if config.timed else None)
    if CHANGED_AT in interactions.columns:
        in_days = F.transform(CHANGED_AT, lambda at: days(F.timestamp_micros(at)))
        interactions = interactions.withColumn(CHANGED_AT, in_days)
    return Visible(
        interactions, earlier(inputs.posts), items, inputs.users, today % 1 * config.timed
    )


def _on_the_scale(interactions: DataFrame, config: Config) -> DataFrame:
    """Where rows outside a stated scale may not be skipped, `rating_scale` refuses them."""
    rules, rating = config.feedback, F.col(RATING)
    if rules.unrated:
        interactions = interactions.withColumn(RATING, F.when(~rating.isin(rules.unrated), rating))
    if rules.scale and config.inputs.interactions.bad_rows == "skip":
        interactions = interactions.where(rating.isNull() | rating.between(*rules.scale))
    return interactions
