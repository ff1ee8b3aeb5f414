"""Measure a run's inputs and lists, for the gate and the report."""

from functools import reduce
from math import ceil
from operator import or_

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys import columns as c
from recsys.config.job import Config
from recsys.data.index import Index
from recsys.data.snapshot import TARGET
from recsys.etl.activity import DAY, ID, Activity
from recsys.etl.cutoff import Visible
from recsys.ingest import Inputs
from recsys.ingest.checking import ATTRIBUTE
from recsys.ingest.saved import ATTRIBUTES
from recsys.models.ranking.lists import BLOCK_USERS
from recsys.publish.totals import (
    PLACES,
    USERS,
    add_up,
    counted,
    in_large_batches,
    is_first,
    list_name,
)
from recsys.serving.recommender import Recommender
from recsys.storage import Place, parquet_dataset
from recsys.workspace.run import INTERACTIONS, DomainHealth, IdHealth, ListHealth, Run

DAYS_KEPT = 400
DAYS_OF_IDS = 90
ROWS_AT_ONCE = 1 << 20
_DAILY = ("daily_rows", "daily_distinct", "daily_useful")


def domain_health(
    visible: Visible, activity: Activity, index: Index, config: Config
) -> dict[str, DomainHealth]:
    """The interactions first, and then the sources in their order."""
    names = [INTERACTIONS, *(f"sources.{name}" for name in index.sources)]
    last_day, timed = ceil(index.timeline.as_of) - 1, index.timeline.timed
    counts = [F.count("*"), F.approx_count_distinct("content"), F.count_if("useful")]
    named = (count.alias(name) for count, name in zip(counts, _DAILY, strict=True))
    by_age = _rows_by_age(visible, last_day, config).groupBy("network", "age")
    days, health = by_age.agg(*named, F.max(c.TIME).alias(c.TIME)).toArrow().to_pandas(), {}
    for domain, name in enumerate(names):
        own = days[days["network"] == name]
        sides = {side: activity.days(side, domain) for side in (c.ITEM, c.USER)}
        health[name] = DomainHealth(
            rows=int(own[_DAILY[0]].sum()),
            **{column: _series(own, column, DAYS_KEPT * timed) for column in _DAILY},
            ids={
                side: _id_health(each.assign(age=last_day - each[DAY]), DAYS_OF_IDS * timed)
                for side, each in sides.items()
                if len(each)
            },
            newest=own[c.TIME].max() if timed and len(own) else None,
            overlap=_overlap(activity, domain) if domain else None,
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


def filled_in(rows: pa.Table, key: str) -> dict[str, float]:
    """As `filled_shares`, for the rows of one input on the driver."""

    def has_value(name: str) -> pa.ChunkedArray:
        is_attribute = name.startswith(ATTRIBUTE)
        return (
            pc.list_value_length(rows[name]).cast("bool") if is_attribute else rows[name].is_valid()
        )

    return {name: pc.mean(has_value(name)).as_py() for name in rows.column_names if name != key}


def list_health(run: Run, recommender: Recommender) -> dict[str, ListHealth]:
    """For the default list and each named one, as written. The tables are read as streams."""
    index, health = recommender.index, {}
    named = list(index.policies)[1:]
    for table, names in [(c.RECOMMENDATIONS, [c.RECOMMENDATIONS]), (c.LISTS, named)]:
        totals = _totals(parquet_dataset(run.table(table))) if names else pd.DataFrame()
        for name in names:
            own, policy = totals[totals[c.LIST] == name], index.policies[name]
            places, users = own.groupby(c.ITEM)[PLACES].sum(), int(own[USERS].sum())
            missing = len(index.users) - users
            # Only a named list may be empty by its rules.
            if missing and (users or table == c.LISTS):
                missing = _could_have_had_a_list(run.table(table), name, recommender)
            length = (policy.top_n or recommender.artifact.top_n) * policy.shelves
            health[name] = ListHealth(
                users=users,
                missing_users=missing,
                not_finite=int(own["broken"].sum()),
                sameness=places.nlargest(2 * length).sum() / max(places.sum(), 1),
                by_basis=own.groupby(c.BASIS)[USERS].sum().to_dict(),
                rows=int(places.sum()),
                items=len(places),
            )
    return health


def not_finite(run: Run) -> dict[str, int]:
    """For the tables that are for no user. A similar item that only fills a list has no score."""
    broken = {
        c.POPULAR: _is_broken(c.SCORE),
        c.BOUGHT_TOGETHER: _is_broken(c.SCORE),
        c.SIMILAR_ITEMS: ~pc.is_finite(ds.field(c.SIMILARITY)),
    }
    present = (name for name in broken if run.table(name).exists())
    return {name: parquet_dataset(run.table(name)).count_rows(broken[name]) for name in present}


def _is_broken(column: str) -> ds.Expression:
    return ds.field(column).is_null() | ~pc.is_finite(ds.field(column))


def _totals(table: ds.Dataset) -> pd.DataFrame:
    """As `counted`, by basis too, and with the broken rows."""
    numbers = (name for name in (c.SCORE, c.PREDICTED_RATING) if name in table.schema.names)
    broken = reduce(or_, map(_is_broken, numbers)).cast(pa.int64())
    columns = counted(table) | {c.BASIS: ds.field(c.BASIS), "broken": broken}
    batches = in_large_batches(table, columns, ROWS_AT_ONCE)
    return reduce(add_up, batches, table.head(0, columns)).to_pandas()


def _rows_by_age(visible: Visible, last_day: int, config: Config) -> DataFrame:
    """(network, time, age, content, useful). Age 0 is the last calendar day begun."""
    age = F.least(last_day - F.floor(c.TIME), F.lit(DAYS_KEPT)).alias("age")

    def described(rows: DataFrame, domain: Column, useful: Column) -> DataFrame:
        content = F.xxhash64(*rows.columns).alias("content")
        return rows.select(domain.alias("network"), c.TIME, age, content, useful.alias("useful"))

    predict = config.feedback.predict
    is_goal = (F.col(c.WEIGHT) > 0) & (F.col(c.EVENT).isin(predict) if predict else F.lit(True))
    has_content = F.coalesce(c.TEXT, c.ITEM).isNotNull()
    return described(visible.interactions, F.lit(INTERACTIONS), is_goal).union(
        described(visible.posts, F.concat(F.lit("sources."), "network"), has_content)
    )


def _id_health(days: pd.DataFrame, length: int) -> IdHealth:
    counts = {name: _series(days, name, length) for name in ("active", "new", "top_rows")}
    return IdHealth(total=int(days["new"].sum()), top=_series(days, "top", length, ""), **counts)


def _series(days: pd.DataFrame, column: str, length: int, empty: int | str = 0) -> list:
    return days.set_index("age")[column].reindex(range(length), fill_value=empty).tolist()


def _has_value(key: str) -> Column:
    if key.startswith(ATTRIBUTE):
        return F.size(F.col(ATTRIBUTES)[key.removeprefix(ATTRIBUTE)]) > 0
    return F.col(key).isNotNull()


def _overlap(activity: Activity, domain: int) -> float | None:
    users, on_source = (activity.ids(c.USER, each)[ID] for each in (TARGET, domain))
    return pc.mean(pc.is_in(users, value_set=on_source)).as_py()


def _could_have_had_a_list(folder: Place, name: str, recommender: Recommender) -> int:
    """Among users without one: they may have had, or be barred from, every item."""
    index, table = recommender.index, parquet_dataset(folder)
    listed = table.to_table([c.USER], is_first(table) & (list_name(table) == name))
    unlisted = np.setdiff1d(np.arange(len(index.users)), index.user_numbers(listed[c.USER]))
    by_bucket = unlisted[np.argsort(unlisted % index.n_buckets, kind="stable")]
    blocks = np.array_split(by_bucket, len(unlisted) // BLOCK_USERS + 1)
    users = map(recommender.artifact.state.users, blocks)
    return sum(int(recommender.could_get_a_list(block, name).sum()) for block in users)
