"""A finished run's tables and events, read without Spark in memory that does not follow events."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.config.section import unknown_name
from recsys.data.index import ITEMS_FILE, Index
from recsys.data.manifest import MANIFEST
from recsys.data.policy import IN_HOLDOUT
from recsys.data.state import EVENTS, STATE
from recsys.errors import InputError
from recsys.publish.report.pages import Sample
from recsys.publish.totals import in_large_batches
from recsys.storage import parquet_dataset
from recsys.workspace.run import OUTPUTS, Run

SAMPLED_BUCKETS = 16
RECENT_DAYS = 3
MIN_RECENT_EVENTS = 200
_WHO = {
    "history": "From their history, for the existing user",
    "source": "From their activity elsewhere, for the new user",
    "attributes": "From their attributes, for the new user",
    "popular": "What is popular, for the user",
}
_HOW_RELATED = {c.BOUGHT_TOGETHER: "Bought together with", c.SIMILAR_ITEMS: "Similar to"}
_SHOWN = [c.RANK, c.ITEM, c.TITLE, c.PREDICTED_RATING, c.REASON]
_WHY_ABSENT = {
    **dict.fromkeys([c.LISTS, c.POPULAR], "it is from release 0.1.0, or ranking.model was none"),
    c.RECOMMENDATIONS: "ranking.model was none",
    c.ITEM_TOPICS: "no input had text",
    c.SIMILAR_ITEMS: "it did not finish",
    c.BOUGHT_TOGETHER: "it is from release 0.1.0, or did not finish",
}


def open_table(run: Run, name: str) -> ds.Dataset:
    if not run.table(name).exists():
        raise InputError(f"Run {run.id} has no {name} table, because {_WHY_ABSENT[name]}.")
    return parquet_dataset(run.table(name))


def shop_window(run: Run) -> list[Sample]:
    """All lists of an existing user, a new user's default list, and a product page."""
    samples: list[Sample] = []
    for basis in sorted(run.record.lists.by_basis) if run.record.lists else ():
        firsts = (ds.field(c.BASIS) == basis) & (ds.field(c.RANK) == 1)
        users = open_table(run, c.RECOMMENDATIONS).to_table([c.USER], firsts)[c.USER]
        only = None if basis == "history" else c.RECOMMENDATIONS
        samples += user_lists(run, pc.min(users).as_py(), only)
    items = open_table(run, c.BOUGHT_TOGETHER).to_table([c.ITEM])[c.ITEM].to_pandas()
    return samples + [sample for item in items.mode()[:1] for sample in product_page(run, item)]


def user_lists(run: Run, user: str, only: str | None = None) -> list[Sample]:
    """The user's default list, and then each named one and its shelves. Or `only` one of them."""
    names = [c.RECOMMENDATIONS, *run.record.named_lists]
    if only is not None and only not in names:
        raise InputError(f"--list: {unknown_name('list', only, names)}")

    def rows_in(table: str) -> pd.DataFrame:
        return _titled(run, open_table(run, table).to_table(filter=ds.field(c.USER) == user))

    default = rows_in(c.RECOMMENDATIONS).sort_values(c.RANK)
    named = rows_in(c.LISTS) if run.record.named_lists else default
    if default.empty and named.empty:
        return []
    samples = {name: _shelves(name, named[named[c.LIST] == name]) for name in names[1:]}
    heading = f"{_WHO[default[c.BASIS].iloc[0]]} {user}" if len(default) else "No default list"
    samples[c.RECOMMENDATIONS] = [Sample(heading, default.filter(_SHOWN).round(1))]
    return [sample for name in names if only in (None, name) for sample in samples[name]]


def product_page(run: Run, item: str) -> list[Sample]:
    """What is bought with the item, and what is like it."""
    samples, title = [], _titled(run, pa.table({c.ITEM: [item]}))[c.TITLE][0]
    for table, other in c.PRODUCT_PAGE.items():
        wanted = ds.field(c.ITEM) == item
        rows = open_table(run, table).to_table([other, c.RANK], wanted).sort_by(c.RANK)
        shown = _titled(run, rows.rename_columns([c.ITEM, c.RANK])).filter(_SHOWN)
        samples.append(Sample(f"{_HOW_RELATED[table]} {item} {title}".strip(), shown))
    return samples


def _shelves(name: str, rows: pd.DataFrame) -> list[Sample]:
    heading = f"The list {name}"
    if rows.empty:
        return [Sample(f"{heading} has nothing for them", pd.DataFrame())]
    if rows[c.GROUP].iloc[0] == IN_HOLDOUT:
        heading += ", for the holdout"
    rows = rows.sort_values([c.SHELF_RANK, c.RANK])
    return [
        Sample(heading if pd.isna(shelf) else f"{heading}, shelf {shelf}", own.filter(_SHOWN))
        for shelf, own in rows.groupby(c.SHELF, sort=False, dropna=False)
    ]


def _titled(run: Run, rows: pa.Table) -> pd.DataFrame:
    listed = ds.field(c.ITEM).isin(rows[c.ITEM].unique())
    items = parquet_dataset(run.model / ITEMS_FILE).to_table([c.ITEM, c.TITLE], listed)
    titles, frame = items.to_pandas().set_index(c.ITEM)[c.TITLE], rows.to_pandas()
    return frame.assign(**{c.TITLE: frame[c.ITEM].map(titles).fillna("")})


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
        """Without the similar items that only fill a list up."""
        folder = self.run.table(table)
        counted = ds.field(c.SIMILARITY).is_valid() if table == c.SIMILAR_ITEMS else None
        return parquet_dataset(folder).count_rows(counted) if folder.exists() else None

    @cached_property
    def places(self) -> np.ndarray:
        """(items,) in how many lists each is."""
        return self.count_items(c.RECOMMENDATIONS, c.ITEM)

    def count_items(self, table: str, column: str, only: ds.Expression | None = None) -> np.ndarray:
        counts, folder = np.zeros(len(self.index.items), np.int64), self.run.table(table)
        if not folder.exists():
            return counts
        for rows in in_large_batches(parquet_dataset(folder), [column], only=only):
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
