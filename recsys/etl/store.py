"""The folder of features for one date: its index, its text model and its datasets."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from scipy import sparse

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, ITEM, TIME, USER
from recsys.data.index import Index
from recsys.data.neighbours import RANKING_CUT, Cut, Neighbours, Rows
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import (
    Catalogue,
    Counts,
    Events,
    NetEvents,
    RatedEvents,
    Ratings,
    Revisions,
    Snapshot,
    Timeline,
    Users,
    Verdict,
)
from recsys.data.state import (
    COLUMN_TYPES,
    EVENTS,
    RATINGS,
    TERM_COUNTS,
    TOPIC_COUNTS,
    Columns,
    RowsT,
    join_parts,
    rows_of,
)
from recsys.datasets import Writer, count_rows, dataset_batches, read_dataset, writing
from recsys.etl import attributes
from recsys.etl.feedback import pair_keys
from recsys.etl.neighbourhoods import NEIGHBOUR_TYPES
from recsys.memory import release_own_memory
from recsys.models.rating.base import RatingData
from recsys.serving.text_model import TextModel
from recsys.spark.tasks import run_tasks
from recsys.storage import Place, file_sizes

SAMPLED_USERS, SAMPLED_ROWS = 200_000, 2_000_000
ITEM_TEXT = "item_text"
NEIGHBOURS = "neighbours"
REVISIONS = "revisions"
RATING_CUT_FILE = "rating-cut.json"
ITEM_TEXT_TYPES = {ITEM: "i4", "is_topic": "?", "feature": "i4", "count": "f4"}
_TYPES = {
    **COLUMN_TYPES,
    ITEM_TEXT: ITEM_TEXT_TYPES,
    NEIGHBOURS: NEIGHBOUR_TYPES,
    REVISIONS: COLUMN_TYPES[EVENTS] | {"at": "f8"},
}
# Only training looks back at past cut-offs, so a model's state is read without these.
_FOR_LOOKING_BACK = {"full_weight": "f4", "full_goal": "?", "verdict": "i4", "void": "?"}


@dataclass(frozen=True)
class FeatureStore:
    """A dataset that the inputs give no reason to write reads as empty."""

    folder: Place

    @cached_property
    def index(self) -> Index:
        return Index.load(self.folder)

    @cached_property
    def text_model(self) -> TextModel:
        return TextModel.load(self.folder)

    def dataset(self, name: str) -> Place:
        return self.folder / "datasets" / name

    @property
    def product_pages(self) -> Place:
        """What the tables for product pages are picked from."""
        return self.folder / "product-pages"

    def write_index(self, index: Index, item_attributes: dict[str, attributes.Encoded]) -> None:
        index.save(self.folder)
        attributes.save_item_attributes(item_attributes, self.folder)

    def writing(
        self, spark: SparkSession, name: str, present: Collection[str] = ()
    ) -> AbstractContextManager[Writer]:
        """`present` are the rows' columns, if they may have more than a model's state does."""
        return writing(spark, self.dataset(name), _types(name, present))

    def finish_neighbours(self, rating_cut: Cut) -> None:
        """`rating_cut` says which of the rows are the rater's. Its file marks the table whole."""
        (self.folder / RATING_CUT_FILE).write_text(json.dumps(rating_cut))

    def term_users(self, spark: SparkSession, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
        """(terms,) each: how many people used it on any source, and how many items' texts."""
        folder, items = self.dataset(TERM_COUNTS), np.zeros(n_terms, int)

        def users(buckets: range) -> np.ndarray:
            total = np.zeros(n_terms, int)
            for bucket in buckets:
                rows = read_dataset(folder, {USER: "i4", "feature": "i4"}, [bucket])
                pairs = pd.unique(rows["feature"].astype(np.int64) << 32 | rows[USER])
                total += np.bincount(pairs >> 32, minlength=n_terms)
            return total

        buckets, cores = range(self.index.n_buckets), spark.sparkContext.defaultParallelism
        found = run_tasks(spark, users, [buckets[task::cores] for task in range(cores)])
        for rows in self.item_text():
            items += np.bincount(rows["feature"][~rows["is_topic"]], minlength=n_terms)
        return np.sum(found, axis=0), items

    def item_text(self) -> Iterator[Mapping[str, np.ndarray]]:
        return dataset_batches(self.dataset(ITEM_TEXT), list(ITEM_TEXT_TYPES))

    def snapshot(
        self, group: ProcessGroup = SINGLE_PROCESS, samples_sources: bool = False
    ) -> Snapshot:
        """With this worker's share of the users, and with `neighbours` if they are written."""
        numbers = np.arange(len(self.index.users), dtype=np.int32)
        buckets, sampled = self._buckets(group), None
        own = numbers[np.isin(numbers % self.index.n_buckets, buckets)]
        if samples_sources and (share := self._sampled_share()) < 1:
            buckets = buckets[: math.ceil(share * len(buckets))]
            sampled = np.isin(own % self.index.n_buckets, buckets)

        def renumbered(found: RowsT) -> RowsT:
            if len(own) == len(numbers):
                return found
            return replace(found, user=np.searchsorted(own, found.user).astype(np.int32))

        counts = (self._user_rows(Counts, name, buckets) for name in (TOPIC_COUNTS, TERM_COUNTS))
        events, segments = renumbered(self._events(group)), self.index.segments(own)
        users = Users(own, events, *map(renumbered, counts), segments=segments)
        timeline, n_sources = self.index.timeline, len(self.index.sources)
        neighbours = self.neighbours if (self.folder / RATING_CUT_FILE).exists() else None
        catalogue, sizes = self.catalogue(), tuple(map(len, self.index.segmentations))
        data = Snapshot(timeline, catalogue, users, n_sources, neighbours, sampled, sizes)
        release_own_memory()
        return data

    def rating_data(self, group: ProcessGroup = SINGLE_PROCESS) -> RatingData:
        """With the ratings of this worker's share of the users."""
        release_own_memory()  # what the ranker left
        cut = Cut(*json.loads((self.folder / RATING_CUT_FILE).read_text()))
        return RatingData(
            len(self.index.users),
            len(self.index.items),
            self._user_rows(Ratings, RATINGS, self._buckets(group)),
            self.neighbours(cut),
            self.index.timeline.timed,
        )

    def neighbours(self, cut: Cut = RANKING_CUT) -> Neighbours:
        """One reader's part of the Jaccard table, which is never in memory as a whole."""
        table = Neighbours.from_batches(len(self.index.items), self.neighbour_rows(), cut)
        release_own_memory()
        return table

    def neighbour_rows(self) -> Iterator[Rows]:
        batches = dataset_batches(self.dataset(NEIGHBOURS), list(NEIGHBOUR_TYPES))
        return (itemgetter(*NEIGHBOUR_TYPES)(batch) for batch in batches)

    def catalogue(self) -> Catalogue:
        items, model = self.index.items, self.text_model
        topics, words = np.zeros((len(items), model.n_topics), np.float32), []
        for batch in self.item_text():
            is_topic = batch["is_topic"]
            topics[batch[ITEM][is_topic], batch["feature"][is_topic]] = batch["count"][is_topic]
            words.append({name: column[~is_topic] for name, column in batch.items()})
        terms = join_parts(words, ITEM_TEXT_TYPES)
        cells = (terms["count"], (terms[ITEM], terms["feature"]))
        return Catalogue(
            available_from=items[AVAILABLE_FROM].to_numpy(),
            available_until=items[AVAILABLE_UNTIL].to_numpy(),
            launch=items["launch"].to_numpy(),
            topics=topics,
            terms=sparse.csr_array(cells, (len(items), len(model.terms))),
            attributes=attributes.load_item_attributes(self.folder, len(items)),
        )

    def _events(self, group: ProcessGroup) -> Events:
        """Plain events, which take less memory, unless ratings or returns change other days."""
        folder, types = self.dataset(EVENTS), _TYPES[EVENTS]
        stored = []
        for name in list(file_sizes(folder))[:1]:
            with (folder / name).open("rb") as file:
                stored = pq.read_schema(file).names
        columns = read_dataset(folder, _types(EVENTS, stored), self._buckets(group))
        if "verdict" in columns:
            columns["verdict"] = columns["verdict"].astype(np.int8)
        if "void" in columns:
            changes = read_dataset(self.dataset(REVISIONS), _TYPES[REVISIONS], self._buckets(group))
            return _with_revisions(_sorted_by_user(columns), changes, self.index.timeline)
        if "verdict" in columns and (columns["verdict"] != Verdict.SETTLED).any():
            return _by_user(RatedEvents, columns)
        columns = {name: columns[name] for name in types}
        return _by_user(Events, columns)

    def _sampled_share(self) -> float:
        """The share of users that gives enough of them and enough source rows."""
        rows = count_rows(self.dataset(TERM_COUNTS))
        return max(SAMPLED_USERS / max(len(self.index.users), 1), SAMPLED_ROWS / max(rows, 1))

    def _buckets(self, group: ProcessGroup) -> range:
        return range(group.rank, self.index.n_buckets, group.size)

    def _user_rows(self, kind: type[RowsT], name: str, buckets: range) -> RowsT:
        return _by_user(kind, read_dataset(self.dataset(name), _TYPES[name], buckets))


def _types(name: str, present: Collection[str]) -> dict[str, str]:
    return _TYPES[name] | {key: kind for key, kind in _FOR_LOOKING_BACK.items() if key in present}


def _with_revisions(events: Columns, changes: Columns, timeline: Timeline) -> NetEvents:
    """A change within the day of its row is left out, since no cut-off comes between them."""
    later = timeline.day_of(changes["at"]) > timeline.day_of(changes[TIME])
    changes = {name: column[later] for name, column in changes.items()}

    revised = np.flatnonzero(np.isin(pair_keys(events), pair_keys(changes)))
    days = pd.MultiIndex.from_arrays(
        [pair_keys(events)[revised], timeline.day_of(events[TIME][revised])]
    )
    wanted = pd.MultiIndex.from_arrays([pair_keys(changes), timeline.day_of(changes[TIME])])
    number = np.full(len(events[USER]), -1, np.int32)
    number[revised] = np.arange(len(revised))
    what = (changes[name] for name in ("at", "weight", "goal", "had"))
    revisions = Revisions(days.get_indexer(wanted).astype(np.int32), *what)
    return NetEvents(**events, revision=number, revisions=revisions)


def _by_user(kind: type[RowsT], columns: Columns) -> RowsT:
    return rows_of(kind, _sorted_by_user(columns))


def _sorted_by_user(columns: Columns) -> Columns:
    """Sorts in place, a column at a time, so that the rows are never in memory twice."""
    order = np.argsort(columns[USER], kind="stable")
    for column in columns.values():
        column[:] = column[order]
    return columns
