"""Measure a run's inputs and lists, for the gate and the report."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys import columns as c
from recsys.config.period import day_number
from recsys.features.cutoff import Visible
from recsys.models.ranking.lists import BLOCK_CELLS
from recsys.pipeline.record import ListHealth, NetworkHealth
from recsys.recommender.index import Index
from recsys.recommender.recommender import Recommender
from recsys.storage import Place

INTERACTIONS = "interactions"
DAYS_KEPT = 365


def network_health(visible: Visible, index: Index) -> dict[str, NetworkHealth]:
    names = [INTERACTIONS, *(f"sources.{name}" for name in index.sources)]
    rows = visible.interactions.select(F.lit(INTERACTIONS).alias("network"), c.USER, c.TIME).union(
        visible.posts.select(F.concat(F.lit("sources."), "network"), c.USER, c.TIME)
    )
    age = F.least(day_number(index.as_of) - 1 - F.floor(c.TIME), F.lit(DAYS_KEPT)).alias("age")
    by_day = rows.groupBy("network", age).count().toArrow().to_pandas()
    overlaps = _overlaps(rows, names[1:]) if index.sources else {}
    health = {}
    for name in names:
        days = by_day[by_day["network"] == name]
        daily = np.bincount(days["age"].astype(int), days["count"].astype(int)).astype(int)
        health[name] = NetworkHealth(
            rows=int(daily.sum()),
            daily_rows=daily[:DAYS_KEPT].tolist() if index.timeline.timed else [],
            overlap=overlaps.get(name),
        )
    return health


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


def _overlaps(rows: DataFrame, sources: list[str]) -> dict[str, float]:
    networks = rows.groupBy(c.USER).agg(F.collect_set("network").alias("on"))
    shares = (F.avg(F.array_contains("on", name).cast("int")) for name in sources)
    row = networks.where(F.array_contains("on", INTERACTIONS)).agg(*shares).collect()[0]
    return dict(zip(sources, row, strict=True))


def _could_have_had_a_list(lists: DataFrame, recommender: Recommender) -> int:
    """Among users without one: they may have had, or be barred from, every item."""
    index, listed = recommender.index, lists.where(F.col(c.RANK) == 1).select(c.USER).toArrow()
    unlisted = np.setdiff1d(np.arange(len(index.users)), index.user_numbers(listed[c.USER]))
    by_bucket = unlisted[np.argsort(unlisted % index.n_buckets, kind="stable")]
    blocks = np.array_split(by_bucket, len(unlisted) * len(index.items) // BLOCK_CELLS + 1)
    users = map(recommender.artifact.state.users, blocks)
    return sum(int(recommender.allowed(block).any(axis=1).sum()) for block in users)
