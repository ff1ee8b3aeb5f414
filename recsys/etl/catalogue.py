"""When items are available, and an index brought up to date with today's items and users."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, ITEM, TITLE, USER
from recsys.config.job import Config
from recsys.config.period import day_number
from recsys.data.clock import local_days
from recsys.data.index import LAST_ACTIVE, LISTABLE, Index, attribute_column
from recsys.errors import InputError
from recsys.etl.spelling import Ids, absent, respelt
from recsys.ingest.checking import ATTRIBUTE
from recsys.memory import with_wide_offsets
from recsys.spark.tasks import with_columns

FIRST_CHOSEN, LAST_CHOSEN = "first_chosen", "last_chosen"
"""The day of an item's first event, and the time of its last. Null without events."""
HAS_ROW = "has_row"
"""The item has a row in inputs.items."""
MOST_TWINS_BY_CHANCE = 0.1
Updated = tuple[Index, list[str]]
"""An index, and sentences about what could not be applied to it."""


def with_availability(items: pa.Table, moment: date, time_of_day: float, timed: bool) -> pa.Table:
    """Settles the dates that the items state, and adds `launch`, `last_active` and `listable`.

    Args:
        items: With the stated `available_from` and `available_until` in local days or null, and
            HAS_ROW, FIRST_CHOSEN and LAST_CHOSEN.
        moment: When they are to be available.
        time_of_day: When the model's days begin, as a fraction of a day.
        timed: Whether events have a time.
    """
    now, listed = day_number(moment), items[HAS_ROW].to_numpy()
    stated, until, first, last = (
        items[name].cast(pa.float64()).to_numpy()
        for name in (AVAILABLE_FROM, AVAILABLE_UNTIL, FIRST_CHOSEN, LAST_CHOSEN)
    )
    first, end = (np.where(np.isnan(each), np.inf, each) for each in (first, until))
    start = np.where(np.isnan(stated), np.where(listed, -np.inf, first), stated)
    launch = np.where(stated < now, np.floor(stated - time_of_day) + time_of_day, first)
    is_available = (start < now) & (end > now)
    if not timed:
        # Events have no calendar to share with these dates, so settle them now.
        start, launch = np.where(is_available, -np.inf, np.inf), first
    settled = {AVAILABLE_FROM: start, AVAILABLE_UNTIL: end, "launch": launch}
    settled |= {
        LAST_ACTIVE: pa.array(np.fmax(last, stated), from_pandas=True),
        LISTABLE: is_available,
    }
    return with_columns(items, settled)


def with_items(index: Index, rows: pa.Table | None, config: Config, moment: date) -> Updated:
    """The model's items as a night would find them in `rows`, which are those of inputs.items.

    They are ready for `with_rules`. No item is added, since the model knows nothing of it.
    """
    items, now = index.items, day_number(moment)
    rows = pa.table({ITEM: pa.array([], pa.string())}) if rows is None else with_wide_offsets(rows)
    row = pc.index_in(items[ITEM], value_set=rows[ITEM])
    dates = {name: _days(rows, name, index.timezone) for name in (AVAILABLE_FROM, AVAILABLE_UNTIL)}
    is_out = ~(dates[AVAILABLE_FROM] >= now)
    check_item_ids(rows[ITEM].filter(is_out), items)
    titles = pa.nulls(len(rows), pa.string())
    titles = pc.if_else(is_out, rows[TITLE], None) if TITLE in rows.column_names else titles
    found = {name: pa.array(days).take(row) for name, days in dates.items()}
    found |= {TITLE: titles.take(row), HAS_ROW: row.is_valid()}
    described = _with_attributes(items, rows, row, config.ruled_item_attributes)
    timeline = index.timeline
    updated = with_availability(
        with_columns(described, found), moment, timeline.as_of % 1 * timeline.timed, timeline.timed
    )
    notes = _waiting(absent(rows[ITEM].filter(is_out), items[ITEM]), ITEM)
    left = pc.and_(items[HAS_ROW], row.is_null())
    if len(gone := items[ITEM].filter(left)):
        staying = pc.sum(pc.and_(left, updated[LISTABLE])).as_py()
        notes.append(f"inputs.items has lost {_some(gone, ITEM)}.")
        if staying:
            notes[-1] += (
                f" {staying:,} of them can still be listed, as any item with events and no row "
                "can. `available_until` or `rules.allow` keeps an item out."
            )
    return replace(index, items=updated), notes


def with_users(index: Index, rows: pa.Table | None, config: Config) -> Updated:
    """With the attributes that rules read from `rows`, which are those of inputs.users."""
    rows = pa.table({USER: pa.array([], pa.string())}) if rows is None else rows
    known = index.users[USER]
    check_same_ids("inputs.users", USER, rows[USER], known, must_meet=True)
    row = pc.index_in(known, value_set=rows[USER])
    users = _with_attributes(index.users, rows, row, config.ruled_user_attributes)
    return replace(index, users=users), _waiting(absent(rows[USER], known), USER)


def check_item_ids(listed: Ids, items: pa.Table) -> None:
    """The ids of inputs.items, against those of the `items` that have events."""
    chosen = items[ITEM].filter(items[FIRST_CHOSEN].is_valid())
    check_same_ids("inputs.items", ITEM, listed, chosen, must_meet=True)


def check_same_ids(key: str, column: str, ids: Ids, active: Ids, must_meet: bool) -> None:
    """Ids such as 7 and 7.0 would otherwise split every user or item in two."""
    strangers = absent(ids, active)
    shared = len(ids) - len(strangers)
    twins = respelt(strangers, absent(active, ids))
    fix = f"Check both `columns.{column}`, and export the ids alike."
    if len(ids) and not shared and (must_meet or twins):
        theirs, ours = twins[0] if twins else (pc.min(ids), pc.min(active))
        raise InputError(
            f"{key} has none of the {column}s of inputs.interactions: its ids are like "
            f"'{theirs}', and those are like '{ours}'. {fix}"
        )
    if len(twins) > max(MOST_TWINS_BY_CHANCE * min(len(ids), len(active)), 1):
        raise InputError(
            f"{key} spells {len(twins):,} {column}s otherwise than inputs.interactions does, "
            f"such as '{twins[0][0]}' for '{twins[0][1]}'. {fix}"
        )


def _days(rows: pa.Table, column: str, timezone: str) -> np.ndarray:
    if column not in rows.column_names:
        return np.full(len(rows), np.nan)
    return local_days(rows[column], timezone)


def _with_attributes(table: pa.Table, rows: pa.Table, row: Ids, names: list[str]) -> pa.Table:
    """An attribute that no rule reads any more goes."""
    old = [name for name in table.column_names if name.startswith(attribute_column(""))]
    new = {attribute_column(name): rows[ATTRIBUTE + name].take(row) for name in names}
    return with_columns(table.drop_columns(old), new)


def _waiting(new: Ids, kind: str) -> list[str]:
    return [f"New since training, and left for the next run: {_some(new, kind)}."] * (len(new) > 0)


def _some(ids: Ids, kind: str) -> str:
    first = pc.min(ids)
    return f"{len(ids):,} {kind}s, such as '{first}'" if len(ids) > 1 else f"1 {kind}, '{first}'"
