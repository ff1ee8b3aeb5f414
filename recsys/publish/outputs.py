"""A finished run's tables and events, read without Spark in memory that does not follow events."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.data.index import Index
from recsys.data.state import EVENTS, STATE
from recsys.serving.artifact import MANIFEST
from recsys.storage import parquet_dataset
from recsys.workspace.run import OUTPUTS, Run

SAMPLED_BUCKETS = 16
RECENT_DAYS = 3
MIN_RECENT_EVENTS = 200


def is_whole(run: Run) -> bool:
    """Whether its outputs can be read."""
    return "score" in run.record.seconds and not run.damaged_file(OUTPUTS)


@dataclass(frozen=True)
class Outputs:
    """Users and items are numbers of `index`."""

    run: Run

    @cached_property
    def index(self) -> Index:
        return Index.load(self.run.model)

    @cached_property
    def top_n(self) -> int:
        return json.loads((self.run.model / MANIFEST).read_bytes())["top_n"]

    def rows_of(self, table: str) -> int | None:
        folder = self.run.table(table)
        return parquet_dataset(folder).count_rows() if folder.exists() else None

    @cached_property
    def places(self) -> np.ndarray:
        """(items,) in how many lists each is."""
        return self.count_items(c.RECOMMENDATIONS, c.ITEM)

    def count_items(self, table: str, column: str) -> np.ndarray:
        counts, folder = np.zeros(len(self.index.items), np.int64), self.run.table(table)
        for rows in _in_large_batches(parquet_dataset(folder), column) if folder.exists() else ():
            counts += np.bincount(self.index.item_numbers(rows[column]), minlength=len(counts))
        return counts

    @property
    def events(self) -> ds.Dataset:
        return parquet_dataset(self.run.model / STATE / EVENTS)

    def sampled_events(self) -> Iterator[pd.DataFrame]:
        """All events of some users, a bucket of users at a time."""
        for bucket in islice(self.events.get_fragments(), SAMPLED_BUCKETS):
            yield bucket.to_table().to_pandas()

    @cached_property
    def recent_choices(self) -> pd.DataFrame:
        """(user, item, by_newcomer) for the sample's goal events of the last days that have any."""
        newest = []
        for events in self.sampled_events():
            first = events.groupby(c.USER)[c.TIME].transform("min")
            goals = events.assign(first=first)[events["goal"]]
            newest.append(_last_days(goals[[c.USER, c.ITEM, c.TIME, "first"]]))
        recent = _last_days(pd.concat(newest, ignore_index=True))
        by_newcomer = recent["first"] >= np.floor(recent[c.TIME].min())
        return recent[[c.USER, c.ITEM]].assign(by_newcomer=by_newcomer)


def _last_days(events: pd.DataFrame) -> pd.DataFrame:
    day = np.floor(events[c.TIME])
    so_far = day.value_counts().sort_index(ascending=False).cumsum()
    n_days = max(RECENT_DAYS, 1 + int((so_far < MIN_RECENT_EVENTS).sum()))
    return events[day.isin(so_far.index[:n_days])]


def _in_large_batches(table: ds.Dataset, column: str) -> Iterator[pa.Table]:
    """Each look-up of ids hashes the whole catalogue, so there should be few."""
    held: list[pa.RecordBatch] = []
    for batch in table.to_batches(columns=[column]):
        held.append(batch)
        if sum(map(len, held)) > 1 << 22:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)
