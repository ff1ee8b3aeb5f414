"""The folder of features for one date: its index, its text model and its datasets."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from scipy import sparse

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, ITEM, SIMILARITY, TIME, USER
from recsys.datasets import open_dataset, read_dataset, spark_url, write_dataset
from recsys.features.intervals import COUNT_KEYS
from recsys.features.neighbourhoods import NEIGHBOUR_TYPES
from recsys.models.neighbours import Neighbours
from recsys.models.rating.base import RatingData, Ratings
from recsys.models.snapshot import Catalogue, Counts, Events, Snapshot, Users
from recsys.recommender.index import ITEMS_FILE, Index
from recsys.recommender.state import (
    COLUMN_TYPES,
    EVENTS,
    RATINGS,
    TERM_COUNTS,
    TOPIC_COUNTS,
    RowsT,
    by_user,
)
from recsys.recommender.text_model import TextModel

ITEM_TEXT = "item_text"
NEIGHBOURS = "neighbours"
_TYPES = {
    **COLUMN_TYPES,
    ITEM_TEXT: {ITEM: "i4", "is_topic": "?", "feature": "i4", "count": "f4"},
    NEIGHBOURS: NEIGHBOUR_TYPES,
}
_USER_ORDER = {
    EVENTS: [USER, TIME, ITEM],
    RATINGS: [USER, ITEM],
    TOPIC_COUNTS: COUNT_KEYS,
    TERM_COUNTS: COUNT_KEYS,
}


@dataclass(frozen=True)
class FeatureStore:
    """A dataset that the inputs give no reason to write reads as empty."""

    folder: Path

    @cached_property
    def index(self) -> Index:
        return Index.load(self.folder)

    @cached_property
    def text_model(self) -> TextModel:
        return TextModel.load(self.folder)

    def dataset(self, name: str) -> Path:
        return self.folder / "datasets" / name

    def write(self, name: str, rows: DataFrame) -> None:
        n_buckets = self.index.n_buckets if name in _USER_ORDER else None
        write_dataset(rows, self.dataset(name), _TYPES[name], n_buckets, _USER_ORDER.get(name, ()))

    def frame(self, spark: SparkSession, name: str) -> DataFrame:
        return open_dataset(spark, self.dataset(name), _TYPES[name])

    def items(self, spark: SparkSession) -> DataFrame:
        return spark.read.parquet(spark_url(self.folder / ITEMS_FILE))

    def snapshot(self) -> Snapshot:
        users = Users(
            np.arange(len(self.index.users), dtype=np.int32),
            self._user_rows(Events, EVENTS),
            self._user_rows(Counts, TOPIC_COUNTS),
            self._user_rows(Counts, TERM_COUNTS),
        )
        return Snapshot(self.index.timeline, self._catalogue(), users, len(self.index.sources))

    def rating_data(self) -> RatingData:
        n_items, rows = len(self.index.items), self._read(NEIGHBOURS)
        return RatingData(
            len(self.index.users),
            n_items,
            self._user_rows(Ratings, RATINGS),
            Neighbours.from_rows(n_items, rows[ITEM], rows["neighbour"], rows[SIMILARITY]),
            self.index.timeline.timed,
        )

    def _catalogue(self) -> Catalogue:
        items, text = self.index.items, self._read(ITEM_TEXT)

        def matrix(kept: np.ndarray, width: int) -> sparse.csr_array:
            cells = (text[ITEM][kept], text["feature"][kept])
            return sparse.csr_array((text["count"][kept], cells), (len(items), width))

        return Catalogue(
            available_from=items[AVAILABLE_FROM].to_numpy(),
            available_until=items[AVAILABLE_UNTIL].to_numpy(),
            launch=items["launch"].to_numpy(),
            topics=matrix(text["is_topic"], self.text_model.n_topics).toarray(),
            terms=matrix(~text["is_topic"], len(self.text_model.terms)),
        )

    def _user_rows(self, kind: type[RowsT], name: str) -> RowsT:
        return by_user(kind, self._read(name))

    def _read(self, name: str) -> dict[str, np.ndarray]:
        return read_dataset(self.dataset(name), _TYPES[name])
