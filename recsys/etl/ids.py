"""Number the users, items and domains that a run can see."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, ITEM, TIME, TITLE, USER
from recsys.config.job import Config
from recsys.config.period import day_number, split_moment
from recsys.data.index import (
    ITEMS_FILE,
    NUMBER,
    USERS_FILE,
    Index,
    attribute_column,
    numbers_among,
    per_distinct,
)
from recsys.data.policy import Repeats
from recsys.data.snapshot import TARGET, Timeline
from recsys.errors import InputError
from recsys.etl import attributes, intervals
from recsys.etl.activity import FIRST, FIRST_IN_HISTORY, HISTORY_ROWS, ID, LAST, ROWS, Activity
from recsys.etl.catalogue import (
    FIRST_CHOSEN,
    HAS_ROW,
    LAST_CHOSEN,
    check_item_ids,
    check_same_ids,
    with_availability,
)
from recsys.etl.cutoff import Visible
from recsys.etl.listing import with_rules
from recsys.ingest.checking import ATTRIBUTE
from recsys.memory import with_wide_offsets
from recsys.spark.tasks import Tables, with_columns
from recsys.storage import Place, read_table

MAX_ROWS_PER_USER = 5_000_000
LISTED = -1
"""In place of a domain's number: the user has a row in inputs.users."""


def build_index(
    visible: Visible,
    activity: Activity,
    config: Config,
    as_of: date,
    hidden: Sequence[str] = (),
    strict: bool = False,
) -> tuple[Index, dict[str, attributes.Encoded]]:
    """The index, and the item attributes to learn from, which a model's index need not carry.

    An evaluation has taken the events of the `hidden` users away, who then count as listed.
    `strict` is as for `with_rules`.
    """
    users, items = (
        _population(visible, activity, config, hidden),
        _catalogue(visible, activity, config, as_of),
    )
    interval = config.interval
    if config.derives_interval:
        interval = intervals.derived_interval(activity, as_of)
    for row in users.filter(pc.field("rows") > MAX_ROWS_PER_USER).slice(0, 1).to_pylist():
        raise InputError(
            f"The user '{row[USER]}' has {row['rows']:,} rows, over the limit of "
            f"{MAX_ROWS_PER_USER:,}. If it is a bot or all guests, leave it out with `where`."
        )
    if not pc.sum(activity.ids(ITEM)[HISTORY_ROWS]).as_py():
        raise InputError(
            f"inputs.interactions has no row before {as_of}"
            + (f" and within history: {config.history}." if config.history else ".")
        )
    timeline = Timeline.untimed()
    if config.timed and interval:
        timeline = intervals.timeline_back_from(as_of, interval, np.nanmin(users[TIME].to_numpy()))
    check_item_ids(items[ITEM].filter(items[HAS_ROW]), items)
    _check_user_ids(users, config, bool(hidden))
    users = _number(users.drop_columns([TIME, "rows", "inputs"]), USER)
    items = _number(items, ITEM)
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
    ruled = with_rules(index, lambda: visible.items.spark, config, as_of, strict)
    return ruled, item_attributes


def with_numbers(rows: Tables, index_folder: Place, *columns: str) -> Tables:
    """Replace the ids in the `user` or `item` columns by numbers; unknown ids lose their rows."""
    known: dict[str, pa.ChunkedArray] = {}  # each task fills its own copy

    def numbered(table: pa.Table) -> pa.Table:
        for column in columns:
            if len(table) and column not in known:
                file = index_folder / {USER: USERS_FILE, ITEM: ITEMS_FILE}[column]
                known[column] = read_table(file, [column]).combine_chunks()[column]
            look_up = partial(numbers_among, known=known.get(column, table[column]))
            numbers = per_distinct(table[column].combine_chunks(), look_up)
            table = with_columns(table, {column: numbers})
            table = table.filter(numbers >= 0) if (numbers < 0).any() else table
        return table

    return rows.map(numbered)


def user_numbers(rows: pa.Table) -> np.ndarray:
    return rows[USER].to_numpy()


def _population(
    visible: Visible, activity: Activity, config: Config, hidden: Sequence[str]
) -> pa.Table:
    """Each user's first time in the history, their rows, and the `inputs` that have them."""

    def described(rows: pa.Table) -> pa.Table:
        learned = attributes.user_columns(rows, config.inputs.users)
        return pa.table({USER: rows[USER]} | _ruled(rows, config.ruled_user_attributes) | learned)

    listed = with_wide_offsets(visible.users.map(described).collect())
    signed_up = _union(listed[USER], pa.chunked_array([hidden], pa.string()))
    domains = [activity.ids(USER, domain) for domain in range(len(config.inputs.sources) + 1)]
    ids = _union(pa.chunked_array([signed_up]), *(each[ID] for each in domains))
    first, rows, inputs = (
        np.full(len(ids), np.nan),
        np.zeros(len(ids), int),
        np.zeros(len(ids), int),
    )
    inputs[: len(signed_up)] = 1
    for domain, own in enumerate(domains):
        at = pc.index_in(own[ID], value_set=ids).to_numpy()
        first[at] = np.fmin(first[at], own[FIRST_IN_HISTORY].to_numpy())
        rows[at] += own[ROWS].to_numpy()
        inputs[at] |= np.int64(1) << (domain - LISTED) % 64
    users = pa.table({USER: ids, TIME: first, "rows": rows, "inputs": inputs})
    return _with_listed(users, listed, listed.column_names[1:])


def _catalogue(visible: Visible, activity: Activity, config: Config, as_of: date) -> pa.Table:
    stated = [TITLE, AVAILABLE_FROM, AVAILABLE_UNTIL]

    def described(rows: pa.Table) -> pa.Table:
        learned = attributes.item_columns(rows, config.inputs.items)
        ruled = _ruled(rows, config.ruled_item_attributes)
        return with_columns(rows.select([ITEM, *stated]), ruled | learned)

    listed, chosen = with_wide_offsets(visible.items.map(described).collect()), activity.ids(ITEM)
    ids = _union(listed[ITEM], chosen[ID])
    at, time_of_day = pc.index_in(ids, value_set=chosen[ID]), visible.time_of_day
    first = chosen[FIRST].take(at)
    items = _with_listed(pa.table({ITEM: ids}), listed, stated)
    facts = {
        HAS_ROW: pa.array(np.arange(len(ids)) < len(listed)),
        FIRST_CHOSEN: pc.add(pc.floor(pc.subtract(first, time_of_day)), time_of_day),
        LAST_CHOSEN: pc.coalesce(chosen[LAST].take(at), first),
    }
    for name, column in facts.items():
        items = items.append_column(name, column)
    items = _with_listed(items, listed, listed.column_names[1 + len(stated) :])
    is_known = pc.field(FIRST_CHOSEN).is_valid() | pc.field(AVAILABLE_FROM).is_null()
    items = items.filter(is_known | (pc.field(AVAILABLE_FROM) < day_number(as_of)))
    return with_availability(items, as_of, time_of_day, config.timed)


def _union(*ids: pa.ChunkedArray) -> pa.Array:
    """In the order in which they first occur."""
    return pc.unique(pa.chunked_array([part for each in ids for part in each.chunks], pa.string()))


def _with_listed(table: pa.Table, listed: pa.Table, names: list[str]) -> pa.Table:
    """The table's first rows are those of `listed`, and the others get nulls."""
    for name in names:
        column = listed[name]
        rest = pa.nulls(len(table) - len(listed), column.type)
        table = table.append_column(name, pa.chunked_array([*column.chunks, rest], column.type))
    return table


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


def _ruled(rows: pa.Table, names: list[str]) -> dict[str, pa.ChunkedArray]:
    return {attribute_column(name): rows[ATTRIBUTE + name] for name in names}


def _number(table: pa.Table, column: str) -> pa.Table:
    numbers = pa.array(np.arange(len(table), dtype=np.int32))
    return with_wide_offsets(table).sort_by(column).add_column(0, NUMBER, numbers).combine_chunks()
