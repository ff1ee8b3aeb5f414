"""Number the users, items and networks that a run can see."""

from datetime import date
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, ITEM, TIME, TITLE, USER
from recsys.config.job import Config
from recsys.config.period import day_number
from recsys.errors import InputError
from recsys.features.cutoff import IN_HISTORY, Visible
from recsys.features.intervals import timeline_back_from
from recsys.features.listing import with_listable
from recsys.inputs.saved import ATTRIBUTES
from recsys.models.snapshot import Timeline
from recsys.recommender.index import (
    ITEMS_FILE,
    LISTABLE,
    NUMBER,
    USERS_FILE,
    Index,
    attribute_column,
)
from recsys.storage import Place, spark_url

MAX_ROWS_PER_USER = 5_000_000


def build_index(visible: Visible, config: Config, as_of: date) -> Index:
    """Collects one row per user and per item, never one per event."""
    active = [rows.select(USER, TIME, IN_HISTORY) for rows in (visible.interactions, visible.posts)]
    listed = visible.users.select(USER, F.lit(None).alias(TIME), F.lit(False).alias(IN_HISTORY))
    first_time = F.min(F.when(F.col(IN_HISTORY), F.col(TIME))).alias(TIME)
    rows = F.count(TIME).alias("rows")
    everyone = active[0].union(active[1]).union(listed).groupBy(USER).agg(first_time, rows)
    described = everyone.join(visible.users.dropna(subset=ATTRIBUTES), USER, "left")
    users = described.select(
        USER, TIME, "rows", *_attributes(config.rules.user_attributes)
    ).toArrow()
    for row in users.filter(pc.field("rows") > MAX_ROWS_PER_USER).slice(0, 1).to_pylist():
        raise InputError(
            f"The user '{row[USER]}' has {row['rows']:,} rows, over the limit of "
            f"{MAX_ROWS_PER_USER:,}. If it is a bot or all guests, leave it out with `where`."
        )
    items = _catalogue(visible, config, as_of).toArrow()
    if not pc.any(items[IN_HISTORY]).as_py():
        raise InputError(
            f"inputs.interactions has no row before {as_of}"
            + (f" and within history: {config.history}." if config.history else ".")
        )
    timeline = Timeline.untimed()
    if config.timed:
        timeline = timeline_back_from(as_of, config.interval, np.nanmin(users[TIME].to_numpy()))
    _check_item_ids(items)
    return Index(
        as_of,
        timeline,
        config.timezone,
        list(config.inputs.sources),
        _number(users.drop_columns([TIME, "rows"]), USER),
        _number(items.drop_columns(["listed", "chosen", IN_HISTORY]), ITEM),
        [(match.user, match.item) for match in config.rules.match],
        config.rules.cap,
    )


def with_numbers(rows: DataFrame, index_folder: Place, *columns: str) -> DataFrame:
    """Replace the ids in the `user` or `item` columns by numbers; unknown ids lose their rows."""
    for column in columns:
        file = index_folder / {USER: USERS_FILE, ITEM: ITEMS_FILE}[column]
        numbers = rows.sparkSession.read.schema(f"{column} string, {NUMBER} int")
        joined = rows.join(numbers.parquet(spark_url(file)), column, "inner")
        rows = joined.drop(column).withColumnRenamed(NUMBER, column)
    return rows


def with_network_numbers(posts: DataFrame, sources: list[str]) -> DataFrame:
    names = F.array(*map(F.lit, sources)).cast("array<string>")
    return posts.withColumn("network", F.array_position(names, F.col("network")).cast("int"))


def _catalogue(visible: Visible, config: Config, as_of: date) -> DataFrame:
    today, stated, first = day_number(as_of), F.col(AVAILABLE_FROM), F.col("first")
    events = visible.interactions.groupBy(ITEM).agg(
        F.floor(F.min(TIME)).alias("first"),
        F.max(TIME).alias("last"),
        F.bool_or(IN_HISTORY).alias(IN_HISTORY),
    )
    items = visible.items.withColumn("listed", F.lit(True)).join(events, ITEM, "full")
    start = F.coalesce(stated, F.when(F.col("listed"), -inf), first)
    end = F.coalesce(F.col(AVAILABLE_UNTIL), F.lit(inf))
    launch = F.coalesce(F.when(stated < today, F.floor(stated)), first, F.lit(inf))
    is_available = (start < today) & (end > today)
    known = items.where(first.isNotNull() | (start < today))
    known = with_listable(
        known.withColumn("last_active", F.greatest("last", stated)), config.rules, as_of
    )
    if not config.timed:
        # Events have no calendar to share with these dates, so settle them now.
        start = F.when(is_available, -inf).otherwise(inf)
        end, launch = F.lit(inf), F.coalesce(first, F.lit(inf))
    return known.select(
        ITEM,
        TITLE,
        start.cast("double").alias(AVAILABLE_FROM),
        end.alias(AVAILABLE_UNTIL),
        launch.cast("double").alias("launch"),
        (F.col(LISTABLE) & is_available).alias(LISTABLE),
        *_attributes(config.rules.item_attributes),
        "listed",
        first.isNotNull().alias("chosen"),
        IN_HISTORY,
    )


def _check_item_ids(items: pa.Table) -> None:
    """Ids such as 7 and 7.0 would otherwise split every item in two."""
    listed, chosen = (items.filter(pc.field(name)) for name in ("listed", "chosen"))
    if len(listed) and not len(listed.filter(pc.field("chosen"))):
        theirs, ours = (pc.min(rows[ITEM]).as_py() for rows in (listed, chosen))
        raise InputError(
            f"inputs.items has none of the items of inputs.interactions: its ids are like "
            f"'{theirs}', and those are like '{ours}'. Check both `columns.item`."
        )


def _attributes(names: list[str]) -> list[Column]:
    return [F.col(ATTRIBUTES)[name].alias(attribute_column(name)) for name in names]


def _number(table: pa.Table, column: str) -> pa.Table:
    numbers = pa.array(np.arange(len(table), dtype=np.int32))
    return table.sort_by(column).add_column(0, NUMBER, numbers).combine_chunks()
