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
from recsys.data.index import ITEMS_FILE, Index
from recsys.data.manifest import MANIFEST
from recsys.data.state import EVENTS, STATE
from recsys.errors import InputError
from recsys.publish.report.pages import Sample
from recsys.storage import parquet_dataset
from recsys.workspace.run import OUTPUTS, Run

SAMPLED_BUCKETS = 16
RECENT_DAYS = 3
MIN_RECENT_EVENTS = 200
SAMPLES_PER_BASIS = 2
_WHO = {
    "history": "From their history, for the existing user",
    "source": "From their activity elsewhere, for the new user",
    "attributes": "From their attributes, for the new user",
    "popular": "What is popular, for the user",
}
_WHY_ABSENT = {
    c.RECOMMENDATIONS: "ranking.model was none",
    c.ITEM_TOPICS: "no input had text",
    c.SIMILAR_ITEMS: "it did not finish",
    c.BOUGHT_TOGETHER: "it is from release 0.1.0, or did not finish",
}


def open_table(run: Run, name: str) -> ds.Dataset:
    if not run.table(name).exists():
        raise InputError(f"Run {run.id} has no {name} table, because {_WHY_ABSENT[name]}.")
    return parquet_dataset(run.table(name))


def lists_of(run: Run, users: list[str]) -> pd.DataFrame:
    """Their rows of the recommendations table in order, with titles."""
    rows = open_table(run, c.RECOMMENDATIONS).to_table(filter=ds.field(c.USER).isin(users))
    lists = rows.to_pandas().sort_values([c.USER, c.RANK], ignore_index=True)
    listed = ds.field(c.ITEM).isin(rows[c.ITEM].unique())
    items = parquet_dataset(run.model / ITEMS_FILE).to_table([c.ITEM, c.TITLE], listed)
    titles = items.to_pandas().set_index(c.ITEM)[c.TITLE]
    return lists.assign(**{c.TITLE: lists[c.ITEM].map(titles).fillna("")})


def sample_lists(run: Run, per_basis: int = SAMPLES_PER_BASIS) -> list[Sample]:
    """A few users' lists for each basis."""
    if not (run.record.lists and run.record.lists.users):
        return []
    table, samples = open_table(run, c.RECOMMENDATIONS), []
    for basis in sorted(run.record.lists.by_basis):
        firsts = (ds.field(c.BASIS) == basis) & (ds.field(c.RANK) == 1)
        samples += table.head(per_basis, [c.USER], firsts)[c.USER].to_pylist()
    lists = lists_of(run, samples)
    return [as_sample(lists[lists[c.USER] == user]) for user in samples]


def as_sample(rows: pd.DataFrame) -> Sample:
    """One user's rows, as people read them."""
    user, basis = rows.iloc[0][[c.USER, c.BASIS]]
    shown = [c.RANK, c.ITEM, c.TITLE, c.PREDICTED_RATING, c.REASON]
    return Sample(f"{_WHO[basis]} {user}", rows.filter(shown).round(1))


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
        for rows in in_large_batches(parquet_dataset(folder), [column]) if folder.exists() else ():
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


def in_large_batches(
    table: ds.Dataset, columns: list[str], size: int = 1 << 22
) -> Iterator[pa.Table]:
    """A look-up of many ids hashes the whole catalogue, so there should be few."""
    held: list[pa.RecordBatch] = []
    for batch in table.to_batches(columns=columns):
        held.append(batch)
        if sum(map(len, held)) > size:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)
