"""Measure a run's inputs and lists, for the gate and the report."""

from functools import partial, reduce
from math import ceil
from operator import or_

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.config.job import Config
from recsys.data.index import Index
from recsys.data.snapshot import TARGET
from recsys.etl.activity import DAY, ID, Activity
from recsys.etl.cutoff import Visible
from recsys.etl.row_counts import DAYS_KEPT, RowsByAge, filled_counts
from recsys.ingest import Inputs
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

DAYS_OF_IDS = 90
ROWS_AT_ONCE = 1 << 20
_DAILY = ("daily_rows", "daily_distinct", "daily_useful")


def domain_health(
    visible: Visible, activity: Activity, index: Index, config: Config
) -> dict[str, DomainHealth]:
    """The interactions first, and then the sources in their order."""
    names = [INTERACTIONS, *(f"sources.{name}" for name in index.sources)]
    last_day, timed = ceil(index.timeline.as_of) - 1, index.timeline.timed
    health = {}
    for domain, rows in enumerate(visible.domains(index.sources)):
        days = rows.reduce(partial(RowsByAge.of, last_day, config.feedback), RowsByAge.merged)
        daily = days.rows, days.distinct.counts(DAYS_KEPT + 1), days.useful
        sides = {side: activity.days(side, domain) for side in (c.ITEM, c.USER)}
        health[names[domain]] = DomainHealth(
            rows=int(days.rows.sum()),
            **{
                n: each[: DAYS_KEPT * timed].tolist() for n, each in zip(_DAILY, daily, strict=True)
            },
            ids={
                side: _id_health(each.assign(age=last_day - each[DAY]), DAYS_OF_IDS * timed)
                for side, each in sides.items()
                if len(each)
            },
            newest=days.newest if timed and days.rows.any() else None,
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
            *counts, total = (
                getattr(inputs, name).reduce(partial(filled_counts, keys), np.add).tolist()
            )
            shares |= {f"{name}.{key}": n / total for key, n in zip(keys, counts, strict=True)}
    return shares


def filled_in(rows: pa.Table, key: str) -> dict[str, float]:
    """As `filled_shares`, for the rows of one input on the driver."""
    keys = [name for name in rows.column_names if name != key]
    return dict(zip(keys, (filled_counts(keys, rows)[:-1] / len(rows)).tolist(), strict=True))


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


def _id_health(days: pd.DataFrame, length: int) -> IdHealth:
    counts = {name: _series(days, name, length) for name in ("active", "new", "top_rows")}
    return IdHealth(total=int(days["new"].sum()), top=_series(days, "top", length, ""), **counts)


def _series(days: pd.DataFrame, column: str, length: int, empty: int | str = 0) -> list:
    return days.set_index("age")[column].reindex(range(length), fill_value=empty).tolist()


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
