"""What the target domain's rows mean: interest, goals, items had, and ratings."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recsys.columns import EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.inputs import Feedback
from recsys.config.section import unknown_name
from recsys.data.snapshot import Verdict
from recsys.errors import ConfigError
from recsys.etl.cutoff import IN_HISTORY


def check_event_types(interactions: DataFrame, feedback: Feedback) -> None:
    """A misspelt type would otherwise silently weigh or predict the wrong thing."""
    if feedback.event_types:
        types = interactions.select(EVENT).distinct()
        found = {row[0] for row in types.where(F.col(EVENT).isin(feedback.event_types)).collect()}
        for missing in sorted(feedback.event_types - found):
            present = [row[0] for row in types.dropna().orderBy(EVENT).limit(30).collect()]
            raise ConfigError(f"feedback: {unknown_name('event type', missing, present)}")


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
    interest but is still had. With `lowest`, the columns of `RatedEvents` follow.
    """
    events = interactions.select(
        USER,
        ITEM,
        TIME,
        _interest(feedback).alias(WEIGHT),
        is_goal(feedback).alias("goal"),
        _is_of(feedback.had).alias("had"),
        counted_rating().alias(RATING),
    )

    def by_day(rows: pd.DataFrame) -> pd.DataFrame:
        day = np.floor(rows[TIME] - time_of_day)
        days = rows.assign(day=day).groupby([USER, ITEM, "day"], as_index=False)
        summed = days.agg({TIME: "max", WEIGHT: "sum", "goal": "max", "had": "max"})
        if lowest is not None:
            summed = _judged(summed, _latest_rating(rows, days.ngroup()), lowest)
        return summed.drop(columns="day").sort_values([USER, TIME, ITEM])

    result = events.drop(RATING)
    if lowest is not None:
        full = {"full_weight": F.col(WEIGHT), "full_goal": F.col("goal")}
        result = result.withColumns(full | {"verdict": F.lit(0)})
    return map_users(events.repartition(partition_by), by_day, result.schema)


def is_goal(feedback: Feedback) -> Column:
    """The row shows interest, unless a rating says otherwise, and is of a type to predict."""
    return (_interest(feedback) > 0) & _is_of(feedback.predict)


def counted_rating() -> Column:
    return F.when(F.col(IN_HISTORY), F.col(RATING))


def is_disliked(rows: pd.DataFrame, lowest: float) -> np.ndarray:
    """For all rows of some users: whether the latest rating of the row's pair is below `lowest`."""
    pair = rows.groupby([USER, ITEM]).ngroup()
    return _latest_rating(rows, pair)[pair] < lowest


def map_users(
    rows: DataFrame, transform: Callable[[pd.DataFrame], pd.DataFrame], schema: StructType
) -> DataFrame:
    """`transform` gets all rows of some users. None of a user's `rows` may be in two partitions.

    Grouping by user and item hardly shrinks the rows, which makes Spark's own aggregates slow.
    """
    return rows.sortWithinPartitions(USER).mapInPandas(
        lambda batches: map(transform, whole_users(batches)), schema
    )


def whole_users(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Holds back each batch's last user, who may go on in the next."""
    held: list[pd.DataFrame] = []
    for batch in batches:
        last = batch[USER].to_numpy() == batch[USER].iloc[-1]
        if not last.all() or (held and held[0][USER].iloc[0] != batch[USER].iloc[0]):
            yield pd.concat([*held, batch[~last]], ignore_index=True)
            held = []
        held.append(batch[last])
    if held:
        yield pd.concat(held, ignore_index=True)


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
