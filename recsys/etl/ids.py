"""Number the users, items and domains that a run can see."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, ITEM, TIME, TITLE, USER
from recsys.config.job import Config
from recsys.config.period import day_number, split_moment
from recsys.data.index import (
    ITEMS_FILE,
    NUMBER,
    USERS_FILE,
    Index,
    attribute_column,
)
from recsys.data.policy import Repeats
from recsys.data.snapshot import TARGET, Timeline
from recsys.errors import InputError
from recsys.etl import attributes, intervals
from recsys.etl.catalogue import (
    FIRST_CHOSEN,
    HAS_ROW,
    LAST_CHOSEN,
    check_item_ids,
    check_same_ids,
    with_availability,
)
from recsys.etl.cutoff import IN_HISTORY, Visible
from recsys.etl.listing import with_rules
from recsys.etl.returns import stands
from recsys.ingest.saved import ATTRIBUTES
from recsys.memory import with_wide_offsets
from recsys.storage import Place, spark_url

MAX_ROWS_PER_USER = 5_000_000
LISTED = -1
"""In place of a domain's number: the user has a row in inputs.users."""


def build_index(
    visible: Visible, config: Config, as_of: date, hides_users: bool = False, strict: bool = False
) -> tuple[Index, dict[str, attributes.Encoded]]:
    """The index, and the item attributes to learn from, which a model's index need not carry.

    Collects one row per user and per item, never one per event.
    With `hides_users`, an evaluation has taken some listed users' events away.
    `strict` is as for `with_rules`.
    """
    users, interval = _population(visible, config).toArrow(), config.interval
    items = _catalogue(visible, config, as_of)
    if config.derives_interval:
        interval = intervals.derived_interval(users, items, as_of)
        users = intervals.only_users(users)
    for row in users.filter(pc.field("rows") > MAX_ROWS_PER_USER).slice(0, 1).to_pylist():
        raise InputError(
            f"The user '{row[USER]}' has {row['rows']:,} rows, over the limit of "
            f"{MAX_ROWS_PER_USER:,}. If it is a bot or all guests, leave it out with `where`."
        )
    if not pc.any(items[IN_HISTORY]).as_py():
        raise InputError(
            f"inputs.interactions has no row before {as_of}"
            + (f" and within history: {config.history}." if config.history else ".")
        )
    timeline = Timeline.untimed()
    if config.timed and interval:
        timeline = intervals.timeline_back_from(as_of, interval, np.nanmin(users[TIME].to_numpy()))
    check_item_ids(items[ITEM].filter(items[HAS_ROW]), items)
    _check_user_ids(users, config, hides_users)
    users = _number(users.drop_columns([TIME, "rows", "inputs"]), USER)
    spent = [IN_HISTORY, intervals.LIFE, intervals.ITEM_ROWS]
    items = _number(items.drop_columns(spent), ITEM)
    users, segmentations = attributes.encode_users(users, config.inputs.users)
    items, item_attributes = attributes.encode_items(items, config.inputs.items)
    index = Index(
        split_moment(as_of)[0],
        timeline,
        config.timezone,
        list(config.inputs.sources),
        users,
        items,
        interval=str(interval) if config.timed else None,
        segmentations=segmentations,
        learned_user_attributes=attributes.learned_names(config.inputs.users),
        learned_repeats=list(map(Repeats, config.learned_repeats)),
        unliked_are_repeats=config.feedback.had == [] and all(config.feedback.weights.values()),
    )
    ruled = with_rules(index, lambda: visible.items.sparkSession, config, as_of, strict)
    return ruled, item_attributes


def with_numbers(rows: DataFrame, index_folder: Place, *columns: str) -> DataFrame:
    """Replace the ids in the `user` or `item` columns by numbers; unknown ids lose their rows."""
    for column in columns:
        file = index_folder / {USER: USERS_FILE, ITEM: ITEMS_FILE}[column]
        numbers = rows.sparkSession.read.schema(f"{column} string, {NUMBER} int")
        joined = rows.join(numbers.parquet(spark_url(file)), column, "inner")
        rows = joined.drop(column).withColumnRenamed(NUMBER, column)
    return rows


def with_domain_numbers(posts: DataFrame, sources: list[str]) -> DataFrame:
    names = F.array(*map(F.lit, sources)).cast("array<string>")
    return posts.withColumn("network", F.array_position(names, F.col("network")).cast("int"))


def _population(visible: Visible, config: Config) -> DataFrame:
    """Each user's first time in the history, their rows, and the `inputs` that have them.

    What the interval is derived from comes out of the same aggregate.
    """
    posts = with_domain_numbers(visible.posts, list(config.inputs.sources))
    target, none = F.lit(TARGET).alias("network"), F.lit(None)
    everyone = (
        visible.interactions.select(USER, TIME, IN_HISTORY, target, intervals.active_day())
        .union(posts.select(USER, TIME, IN_HISTORY, "network", none))
        .union(visible.users.select(USER, none, F.lit(False), F.lit(LISTED), none))
    )
    facts = [
        F.min(F.when(F.col(IN_HISTORY), F.col(TIME))).alias(TIME),
        F.count(TIME).alias("rows"),
        F.bit_or(F.expr(f"shiftleft(1L, network - {LISTED})")).alias("inputs"),
    ]
    if config.derives_interval:
        users = intervals.by_user_and_by_day(everyone, *facts)
    else:
        users = everyone.groupBy(USER).agg(*facts)
    described = users.join(visible.users.dropna(subset=ATTRIBUTES), USER, "left")
    learned = attributes.user_columns(config.inputs.users)
    return described.select(*users.columns, *_attributes(config.ruled_user_attributes), *learned)


def _catalogue(visible: Visible, config: Config, as_of: date) -> pa.Table:
    standing = F.when(stands(visible.interactions), F.col(TIME))
    last_chosen = F.coalesce(F.max(standing), F.min(TIME))
    events = visible.interactions.groupBy(ITEM).agg(
        visible.day_of(F.min(TIME)).cast("double").alias(FIRST_CHOSEN),
        last_chosen.alias(LAST_CHOSEN),
        F.bool_or(IN_HISTORY).alias(IN_HISTORY),
        *intervals.item_lives(),
    )
    items = visible.items.withColumn(HAS_ROW, F.lit(True)).join(events, ITEM, "full")
    is_out = F.coalesce(F.col(AVAILABLE_FROM) < day_number(as_of), F.lit(True))
    known = items.where(F.col(FIRST_CHOSEN).isNotNull() | is_out).select(
        ITEM,
        TITLE,
        AVAILABLE_FROM,
        AVAILABLE_UNTIL,
        F.col(HAS_ROW).isNotNull().alias(HAS_ROW),
        FIRST_CHOSEN,
        LAST_CHOSEN,
        *_attributes(config.ruled_item_attributes),
        *attributes.item_columns(config.inputs.items, is_out),
        IN_HISTORY,
        intervals.LIFE,
        intervals.ITEM_ROWS,
    )
    return with_availability(known.toArrow(), as_of, visible.time_of_day, config.timed)


def _check_user_ids(users: pa.Table, config: Config, hides_users: bool) -> None:
    """A short users file may hold only newcomers, and a source may share no user yet."""

    def of(domains: range) -> pa.ChunkedArray:
        bits = sum(1 << (domain - LISTED) % 64 for domain in domains)
        return users[USER].filter(users["inputs"].to_numpy().view(np.uint64) & np.uint64(bits) > 0)

    sources = list(config.inputs.sources)
    listed, active = of(range(LISTED, TARGET)), of(range(TARGET, len(sources) + 1))
    must_meet = bool(config.ruled_user_attributes) or 2 * len(listed) >= len(active) > 2
    check_same_ids("inputs.users", USER, listed, active, must_meet and not hides_users)
    for domain, name in enumerate(sources, start=1):
        posting, choosing = of(range(domain, domain + 1)), of(range(TARGET, TARGET + 1))
        check_same_ids(f"inputs.sources.{name}", USER, posting, choosing, must_meet=False)


def _attributes(names: list[str]) -> list[Column]:
    return [F.col(ATTRIBUTES)[name].alias(attribute_column(name)) for name in names]


def _number(table: pa.Table, column: str) -> pa.Table:
    numbers = pa.array(np.arange(len(table), dtype=np.int32))
    return with_wide_offsets(table).sort_by(column).add_column(0, NUMBER, numbers).combine_chunks()
