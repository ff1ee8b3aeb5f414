"""Rotation's state: the items that a user was shown for days, and ignored."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recsys import columns as c
from recsys.config.job import Config
from recsys.config.period import date_of, day_number
from recsys.config.rules import WEEKDAYS, Rotate
from recsys.data.index import Index, per_distinct
from recsys.data.state import (
    COLUMN_TYPES,
    EVENTS,
    RESTED,
    ROW_GROUP_SIZE,
    STATE,
    UserState,
    bucket_folder,
)
from recsys.publish.list_log import Entry, ListLog, Span
from recsys.storage import Place, file_sizes, make_folder, remove_tree

_WORN = np.dtype([(c.USER, "i4"), (c.LIST, "i4"), (c.ITEM, "i4"), ("since", "f8")])
"""A pair that was listed often enough to be rested, and when it first was."""


def write_rested(config: Config, model: Place) -> None:
    """Replace the model's state table RESTED, from the log of published lists.

    Args:
        config: Gives the workspace and `rotations`. Without any, no table is left.
        model: A folder that has the run's index and its state of events. Save its manifest after.
    """
    remove_tree(model / STATE / RESTED)
    if not config.rotations:
        return
    index, log = Index.load(model), ListLog(config)
    dates = _entries_by_date(log.spans(), index, config)
    if not dates:
        return
    prefix = f"{STATE}/{EVENTS}/"
    events = [name for name in file_sizes(model) if name.startswith(prefix)]
    state = UserState(model, index.n_buckets, events)
    n_parts = max(entry.parts for entries in dates.values() for entry in entries)
    parts = (_worn(log, dates, part, n_parts, index, config.rotations) for part in range(n_parts))
    for bucket, worn in _by_bucket(parts, index.n_buckets):
        if len(rested := _ignored(worn, state, len(index.items))):
            rested = rested[np.lexsort([rested[c.ITEM], rested[c.LIST], rested[c.USER]])]
            table = pa.table({name: rested[name] for name in COLUMN_TYPES[RESTED]})
            make_folder(folder := model / bucket_folder(RESTED, bucket))
            with (folder / "part-0.parquet").open("wb") as stream:
                pq.write_table(table, stream, ROW_GROUP_SIZE, compression="zstd")


def _entries_by_date(spans: list[Span], index: Index, config: Config) -> dict[int, list[Entry]]:
    """For each date that some rotation counts: what went live on it, or else stayed live all day.

    Last night's lists are live in the small hours too, which must not count as a second date.
    """
    own, found = day_number(index.as_of), {}
    started = defaultdict(list)
    for span in spans:
        started[math.floor(span.entry.since)].append(span.entry)
    for day in range(min(started, default=int(own)), int(own)):
        is_over = day < day_number(config.today)
        stayed = [entry for entry, until in spans if is_over and entry.since < day < until]
        # A run for this date may have gone live the evening before, and its rerun must not see it.
        entries = [entry for entry in started.get(day, stayed) if entry.moment < own]
        if entries and any(_counts(each, day, index) for each in config.rotations.values()):
            found[day] = entries
    return found


def _counts(rotate: Rotate, day: int, index: Index) -> bool:
    date = date_of(day)
    is_seen = WEEKDAYS[date.weekday()] in (rotate.days or WEEKDAYS)
    return is_seen and date >= rotate.within.before(index.as_of)


def _worn(
    log: ListLog,
    dates: Mapping[int, list[Entry]],
    part: int,
    n_parts: int,
    index: Index,
    rotations: Mapping[str, Rotate],
) -> np.ndarray:
    """For one part of the users."""
    n_items, names = len(index.items), pd.Index(list(index.policies))
    entries = {entry.run: entry for each in dates.values() for entry in each}

    @lru_cache(1)
    def listed(run: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's list, and its pair as one number."""
        rows = log.rows(entries[run], part, n_parts, [c.LIST, c.USER, c.ITEM])
        places = per_distinct(rows[c.LIST], lambda found: names.get_indexer(found.to_pylist()))
        users = per_distinct(rows[c.USER], index.user_numbers).astype(np.int64)
        items = per_distinct(rows[c.ITEM], index.item_numbers)
        known = (users >= 0) & (items >= 0)
        return places[known], (users * n_items + items)[known]

    pairs, times = defaultdict(list), defaultdict(list)
    for day, live in dates.items():
        shown = [(max(entry.since, day), *listed(entry.run)) for entry in live]
        for name in (name for name, each in rotations.items() if _counts(each, day, index)):
            own = [pair[places == names.get_loc(name)] for _, places, pair in shown]
            distinct, first = np.unique(np.concatenate(own), return_index=True)
            pairs[name].append(distinct)
            times[name].append(np.repeat([each[0] for each in shown], list(map(len, own)))[first])
    found = [np.zeros(0, _WORN)]
    for name, daily in pairs.items():
        distinct, first, n_dates = np.unique(np.concatenate(daily), True, return_counts=True)
        often = n_dates >= rotations[name].after
        found.append(worn := np.zeros(often.sum(), _WORN))
        worn[c.USER], worn[c.ITEM] = np.divmod(distinct[often], n_items)
        worn[c.LIST], worn["since"] = names.get_loc(name), np.concatenate(times[name])[first[often]]
    return np.concatenate(found)


def _by_bucket(parts: Iterator[np.ndarray], n_buckets: int) -> Iterator[tuple[int, np.ndarray]]:
    """The log divides users by id and the state by number, so the rows wait on the local disk."""
    with tempfile.TemporaryDirectory() as scratch:
        saved = []
        for number, rows in enumerate(parts):
            buckets = rows[c.USER] % n_buckets
            rows[np.argsort(buckets, kind="stable")].tofile(file := Path(scratch, str(number)))
            sizes = np.bincount(buckets, minlength=n_buckets)
            saved.append((file, sizes, (sizes.cumsum() - sizes) * _WORN.itemsize))
        for bucket in range(n_buckets):
            own = [
                np.fromfile(file, _WORN, sizes[bucket], offset=starts[bucket])
                for file, sizes, starts in saved
            ]
            yield bucket, np.concatenate(own)


def _ignored(worn: np.ndarray, state: UserState, n_items: int) -> np.ndarray:
    """The pairs without an event of any type since they were first listed."""
    users, place = np.unique(worn[c.USER], return_inverse=True)
    events = state.users(users).events
    newest = pd.Series(events.time).groupby(events.user.astype(np.int64) * n_items + events.item)
    last = newest.max().reindex(place * n_items + worn[c.ITEM]).to_numpy()
    # An event with a date alone is at 00:00, and may well have followed that day's lists.
    return worn[~((last >= worn["since"]) | (last == np.floor(worn["since"])))]
