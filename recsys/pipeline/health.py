"""Measure a run's inputs and lists, for the gate and the report."""

from functools import partial
from math import ceil

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys import columns as c
from recsys.config.job import Config
from recsys.data.index import Index
from recsys.etl.cutoff import Visible
from recsys.ingest import Inputs
from recsys.ingest.checking import ATTRIBUTE
from recsys.ingest.saved import ATTRIBUTES
from recsys.models.ranking.lists import BLOCK_USERS
from recsys.serving.recommender import Recommender
from recsys.spark.background import in_background
from recsys.storage import Place
from recsys.workspace.run import INTERACTIONS, DomainHealth, IdHealth, ListHealth

DAYS_KEPT = 400
DAYS_OF_IDS = 90
_DAILY = ("daily_rows", "daily_distinct", "daily_useful")


def domain_health(visible: Visible, index: Index, config: Config) -> dict[str, DomainHealth]:
    """Collects a few numbers per day, never per event, user or item."""
    names = [INTERACTIONS, *(f"sources.{name}" for name in index.sources)]
    rows, timed = _rows_by_age(visible, index, config), index.timeline.timed
    counts = [F.count("*"), F.approx_count_distinct("content"), F.count_if("useful")]
    named = (count.alias(name) for count, name in zip(counts, _DAILY, strict=True))
    with in_background(rows.sparkSession, partial(_ids_by_age, rows)) as counting_ids:
        days = (
            rows.groupBy("network", "age")
            .agg(*named, F.max(c.TIME).alias(c.TIME))
            .toArrow()
            .to_pandas()
        )
        overlaps = _overlaps(rows, names[1:]) if index.sources else {}
    ids, health = counting_ids.result(), {}
    for name in names:
        own = days[days["network"] == name]
        sides = ids[ids["network"] == name].groupby("side")
        health[name] = DomainHealth(
            rows=int(own[_DAILY[0]].sum()),
            **{column: _series(own, column, DAYS_KEPT * timed) for column in _DAILY},
            ids={str(side): _id_health(each, DAYS_OF_IDS * timed) for side, each in sides},
            newest=own[c.TIME].max() if timed and len(own) else None,
            overlap=overlaps.get(name),
        )
    return health


def filled_shares(inputs: Inputs, config: Config) -> dict[str, float]:
    """For each mapped column of the items and users that may be empty."""
    shares: dict[str, float] = {}
    for name in ("items", "users"):
        mapped = getattr(config.inputs, name)
        keys = (
            sorted({key for key, _ in mapped.columns.mapped()} - {c.USER, c.ITEM}) if mapped else []
        )
        if keys:
            means = (F.avg(_has_value(key).cast("int")) for key in keys)
            row = getattr(inputs, name).agg(*means).collect()[0]
            shares |= {f"{name}.{key}": share for key, share in zip(keys, row, strict=True)}
    return shares


def list_health(lists: DataFrame, model: Place, top_n: int) -> ListHealth:
    numbers = [name for name in (c.SCORE, c.PREDICTED_RATING) if name in lists.columns]
    total = sum((F.abs(name) for name in numbers), F.lit(0.0))
    # Spark orders NaN above infinity.
    broken = F.count_if(total.isNull() | (total >= float("inf"))).alias("broken")
    firsts = F.count_if(F.col(c.RANK) == 1).alias("users")
    counts = lists.groupBy(c.BASIS, c.ITEM).agg(F.count("*").alias("places"), firsts, broken)
    found = counts.toArrow().to_pandas()
    places, users = found.groupby(c.ITEM)["places"].sum(), int(found["users"].sum())
    recommender = Recommender(model)
    missing = len(recommender.index.users) - users
    if missing and users:
        missing = _could_have_had_a_list(lists, recommender)
    return ListHealth(
        users=users,
        missing_users=missing,
        not_finite=int(found["broken"].sum()),
        sameness=places.nlargest(2 * top_n).sum() / max(places.sum(), 1),
        by_basis=found.groupby(c.BASIS)["users"].sum().to_dict(),
    )


def _rows_by_age(visible: Visible, index: Index, config: Config) -> DataFrame:
    """(network, user, item, time, age, content, useful). Age 0 is the last calendar day begun."""
    last_day = ceil(index.timeline.as_of) - 1
    age = F.least(last_day - F.floor(c.TIME), F.lit(DAYS_KEPT)).alias("age")

    def described(rows: DataFrame, domain: Column, useful: Column) -> DataFrame:
        content = F.xxhash64(*rows.columns).alias("content")
        return rows.select(
            domain.alias("network"), c.USER, c.ITEM, c.TIME, age, content, useful.alias("useful")
        )

    predict = config.feedback.predict
    is_goal = (F.col(c.WEIGHT) > 0) & (F.col(c.EVENT).isin(predict) if predict else F.lit(True))
    has_content = F.coalesce(c.TEXT, c.ITEM).isNotNull()
    return described(visible.interactions, F.lit(INTERACTIONS), is_goal).union(
        described(visible.posts, F.concat(F.lit("sources."), "network"), has_content)
    )


def _ids_by_age(rows: DataFrame) -> pd.DataFrame:
    """(network, side, age) and the columns of IdHealth. All older days count as one."""
    age = F.least("age", F.lit(DAYS_OF_IDS)).alias("age")
    ids = rows.select("network", age, c.USER, c.ITEM).unpivot(
        ["network", "age"], [c.USER, c.ITEM], "side", "id"
    )
    one_id = ["network", "side", "id"]
    days = ids.dropna().groupBy(*one_id, "age").count()
    days = days.withColumn("new", F.col("age") == F.max("age").over(Window.partitionBy(one_id)))
    found = days.groupBy("network", "side", "age").agg(
        F.count("*").alias("active"),
        F.count_if("new").alias("new"),
        F.max(F.struct(F.col("count").alias("top_rows"), F.col("id").alias("top"))).alias("most"),
    )
    return found.select("*", "most.*").drop("most").toArrow().to_pandas()


def _id_health(days: pd.DataFrame, length: int) -> IdHealth:
    counts = {name: _series(days, name, length) for name in ("active", "new", "top_rows")}
    return IdHealth(total=int(days["new"].sum()), top=_series(days, "top", length, ""), **counts)


def _series(days: pd.DataFrame, column: str, length: int, empty: int | str = 0) -> list:
    return days.set_index("age")[column].reindex(range(length), fill_value=empty).tolist()


def _has_value(key: str) -> Column:
    if key.startswith(ATTRIBUTE):
        return F.size(F.col(ATTRIBUTES)[key.removeprefix(ATTRIBUTE)]) > 0
    return F.col(key).isNotNull()


def _overlaps(rows: DataFrame, sources: list[str]) -> dict[str, float]:
    domains = rows.groupBy(c.USER).agg(F.collect_set("network").alias("on"))
    shares = (F.avg(F.array_contains("on", name).cast("int")) for name in sources)
    row = domains.where(F.array_contains("on", INTERACTIONS)).agg(*shares).collect()[0]
    return dict(zip(sources, row, strict=True))


def _could_have_had_a_list(lists: DataFrame, recommender: Recommender) -> int:
    """Among users without one: they may have had, or be barred from, every item."""
    index, listed = recommender.index, lists.where(F.col(c.RANK) == 1).select(c.USER).toArrow()
    unlisted = np.setdiff1d(np.arange(len(index.users)), index.user_numbers(listed[c.USER]))
    by_bucket = unlisted[np.argsort(unlisted % index.n_buckets, kind="stable")]
    blocks = np.array_split(by_bucket, len(unlisted) // BLOCK_USERS + 1)
    users = map(recommender.artifact.state.users, blocks)
    return sum(int(recommender.could_get_a_list(block).sum()) for block in users)
