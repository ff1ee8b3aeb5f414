"""What the target domain's rows mean: interest, goals, items had, and ratings."""

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.inputs import Feedback
from recsys.data.snapshot import Verdict
from recsys.etl.cutoff import IN_HISTORY
from recsys.etl.returns import AMOUNTS, CHANGED_AT, IS_RETURN, KEEPS_OUT, VOID
from recsys.etl.user_batches import map_users


def latest_ratings(interactions: DataFrame, partition_by: Column | str = USER) -> DataFrame:
    """(user, item, rating, time): each pair's latest rating, or the mean where times tie.

    `partition_by` may be anything that keeps a user's rows together.
    """
    rated = interactions.where(F.col(RATING).isNotNull() & F.col(IN_HISTORY))
    rated = rated.select(USER, ITEM, RATING, TIME)

    def latest(rows: pd.DataFrame) -> pd.DataFrame:
        pairs = rows.groupby([USER, ITEM], as_index=False)
        return pairs.max().assign(**{RATING: _latest_rating(rows, pairs.ngroup())})

    return map_users(rated.repartition(partition_by), latest, rated.schema)


def daily_events(
    interactions: DataFrame,
    feedback: Feedback,
    lowest: float | None,
    partition_by: Column | str = USER,
    time_of_day: float = 0.0,
) -> DataFrame:
    """(user, item, time, weight, goal, had), a row per pair and day. Days begin at `time_of_day`.

    A pair whose latest rating is below `lowest`, or a row older than the history window, shows no
    interest but is still had. With `lowest`, the columns of `RatedEvents` follow, and on a log
    with returns also `void`.
    """
    has_returns = VOID in interactions.columns
    had = _is_of(feedback.had) | F.col(KEEPS_OUT) if has_returns else _is_of(feedback.had)
    merges = {TIME: "max", WEIGHT: "sum", "goal": "max", "had": "max"}
    if has_returns:
        merges[VOID], lowest = "min", -np.inf if lowest is None else lowest
    events = interactions.select(
        USER,
        ITEM,
        TIME,
        _interest(feedback).alias(WEIGHT),
        is_goal(feedback).alias("goal"),
        had.alias("had"),
        *([VOID] if has_returns else []),
        counted_rating().alias(RATING),
    )

    def by_day(rows: pd.DataFrame) -> pd.DataFrame:
        day = np.floor(rows[TIME] - time_of_day)
        days = rows.assign(day=day).groupby([USER, ITEM, "day"], as_index=False)
        summed = days.agg(merges)
        if lowest is not None:
            summed = _judged(summed, _latest_rating(rows, days.ngroup()), lowest)
        return summed.drop(columns="day").sort_values([USER, TIME, ITEM])

    result = events.drop(RATING)
    if lowest is not None:
        full = {"full_weight": F.col(WEIGHT), "full_goal": F.col("goal")}
        result = result.withColumns(full | {"verdict": F.lit(0)})
    return map_users(events.repartition(partition_by), by_day, result.schema)


def revisions(interactions: DataFrame, feedback: Feedback) -> DataFrame:
    """(user, item, time) of a row, and the columns of `Revisions`: what it lost, and when."""
    rows = interactions.select("*", F.posexplode(CHANGED_AT).alias("step", "at"))
    before, after = (F.get(AMOUNTS, F.col("step") + n) for n in (0, 1))
    lost = rows.withColumn(WEIGHT, F.when(F.col(IS_RETURN), 0.0).otherwise(before - after))
    meaning = _interest(feedback).alias(WEIGHT), is_goal(feedback).alias("goal")
    return lost.select(USER, ITEM, TIME, "at", *meaning, F.col(IS_RETURN).alias("had"))


def is_goal(feedback: Feedback) -> Column:
    """The row shows interest, unless a rating says otherwise, and is of a type to predict."""
    return (_interest(feedback) > 0) & _is_of(feedback.predict)


def counted_rating() -> Column:
    return F.when(F.col(IN_HISTORY), F.col(RATING))


def is_disliked(rows: pd.DataFrame, lowest: float) -> np.ndarray:
    """For all rows of some users: whether the latest rating of the row's pair is below `lowest`."""
    pair = rows.groupby([USER, ITEM]).ngroup()
    return _latest_rating(rows, pair)[pair] < lowest


def _judged(days: pd.DataFrame, rating: np.ndarray, lowest: float) -> pd.DataFrame:
    """`days` are in order of pair and day, and `rating` is the latest of each."""
    pair, is_low = days.groupby([USER, ITEM], sort=False).ngroup().to_numpy(), rating < lowest
    disliked = pd.Series(rating).groupby(pair).last().to_numpy()[pair] < lowest
    is_settled = ((np.bincount(pair) == 1) | (np.bincount(pair, is_low) == 0))[pair]
    verdict = np.select(
        [is_settled, np.isnan(rating), is_low],
        [Verdict.SETTLED, Verdict.UNRATED, Verdict.DISLIKED],
        Verdict.LIKED,
    )
    kept = days.assign(full_weight=days[WEIGHT], full_goal=days["goal"], verdict=verdict)
    kept.loc[disliked, [WEIGHT, "goal"]] = 0.0, False
    return kept


def _latest_rating(rows: pd.DataFrame, group: pd.Series) -> np.ndarray:
    """For each group, its latest rating, or the mean where times tie; NaN if it has none."""
    rated_at = rows[TIME].where(rows[RATING].notna())
    newest = rows[RATING].where(rated_at == rated_at.groupby(group).transform("max"))
    return newest.groupby(group).mean().to_numpy()


def _interest(feedback: Feedback) -> Column:
    type_weight = F.coalesce(
        *(F.when(F.col(EVENT) == name, weight) for name, weight in feedback.weights.items()),
        F.lit(1.0),
    )
    return F.when(F.col(IN_HISTORY), F.col(WEIGHT) * type_weight).otherwise(0.0)


def _is_of(types: list[str] | None) -> Column:
    return F.lit(True) if types is None else F.coalesce(F.col(EVENT).isin(types), F.lit(False))
