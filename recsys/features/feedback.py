"""What the target network's rows mean: interest, goals, items had, and ratings."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys.columns import EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.job import Feedback
from recsys.config.section import unknown_name
from recsys.errors import ConfigError
from recsys.features.cutoff import IN_HISTORY


def check_event_types(interactions: DataFrame, feedback: Feedback) -> None:
    """A misspelt type would otherwise silently weigh or predict the wrong thing."""
    if feedback.event_types:
        types = interactions.select(EVENT).distinct()
        found = {row[0] for row in types.where(F.col(EVENT).isin(feedback.event_types)).collect()}
        for missing in sorted(feedback.event_types - found):
            present = [row[0] for row in types.dropna().orderBy(EVENT).limit(30).collect()]
            raise ConfigError(f"feedback: {unknown_name('event type', missing, present)}")


def latest_ratings(interactions: DataFrame) -> DataFrame:
    """(user, item, rating, time): each pair's latest rating, or the mean where times tie."""
    rated = interactions.where(F.col(RATING).isNotNull() & F.col(IN_HISTORY))
    newest = F.max(TIME).over(Window.partitionBy(USER, ITEM))
    return (
        rated.withColumn("newest", newest)
        .where(F.col(TIME) == F.col("newest"))
        .groupBy(USER, ITEM)
        .agg(F.avg(RATING).alias(RATING), F.max(TIME).alias(TIME))
    )


def lowest_like(ratings: DataFrame, feedback: Feedback) -> float | None:
    """The stated `min_rating`, or else the middle of the scale in use."""
    if feedback.min_rating is not None:
        return feedback.min_rating
    return ratings.agg((F.min(RATING) + F.max(RATING)) / 2).collect()[0][0]


def disliked_pairs(ratings: DataFrame, lowest: float | None) -> DataFrame:
    return ratings.where(F.col(RATING) < F.lit(lowest).cast("double")).select(USER, ITEM)


def daily_events(interactions: DataFrame, disliked: DataFrame, feedback: Feedback) -> DataFrame:
    """(user, item, time, weight, goal, had), a row per pair and day.

    A disliked pair, or a row older than the history window, shows no interest but is still had.
    """
    rows = interactions.join(disliked.withColumn("disliked", F.lit(True)), [USER, ITEM], "left")
    type_weight = F.coalesce(
        *(F.when(F.col(EVENT) == name, weight) for name, weight in feedback.weights.items()),
        F.lit(1.0),
    )
    counts = F.col(IN_HISTORY) & F.col("disliked").isNull()
    weight = F.when(counts, F.col(WEIGHT) * type_weight).otherwise(0.0)
    return (
        rows.groupBy(USER, ITEM, F.floor(TIME).alias("day"))
        .agg(
            F.max(TIME).alias(TIME),
            F.sum(weight).alias(WEIGHT),
            F.bool_or((weight > 0) & _is_of(feedback.predict)).alias("goal"),
            F.bool_or(_is_of(feedback.had)).alias("had"),
        )
        .drop("day")
    )


def _is_of(types: list[str] | None) -> Column:
    return F.lit(True) if types is None else F.coalesce(F.col(EVENT).isin(types), F.lit(False))
