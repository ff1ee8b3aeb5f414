"""Per-user tables as Parquet, one folder per bucket of users."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from recsys.models.rating.base import Ratings
from recsys.models.snapshot import Counts, Events, UserRows, Users
from recsys.storage import Place, file_sizes, read_table

BUCKET = "bucket"
OPEN_BUCKETS = 16
RowsT = TypeVar("RowsT", bound=UserRows)

EVENTS = "events"
TOPIC_COUNTS = "topic_counts"
TERM_COUNTS = "term_counts"
RATINGS = "ratings"

_COUNTS = {"user": "i4", "network": "i4", "interval": "i4", "feature": "i4", "count": "f4"}
COLUMN_TYPES = {
    EVENTS: {"user": "i4", "item": "i4", "time": "f8", "weight": "f4", "goal": "?", "had": "?"},
    TOPIC_COUNTS: _COUNTS,
    TERM_COUNTS: _COUNTS,
    RATINGS: {"user": "i4", "item": "i4", "rating": "f4", "time": "f8"},
}


def join_parts(
    parts: Sequence[Mapping[str, np.ndarray]], types: Mapping[str, str]
) -> dict[str, np.ndarray]:
    return {
        name: np.concatenate([np.zeros(0, dtype), *(part[name] for part in parts)], dtype=dtype)
        for name, dtype in types.items()
    }


def by_user(kind: type[RowsT], columns: Mapping[str, np.ndarray]) -> RowsT:
    """Each user's rows are in order already, and stay so."""
    return kind(**columns).where(np.argsort(columns["user"], kind="stable"))


@dataclass
class UserState:
    """Opens only the buckets that hold the users asked for, and keeps the last few."""

    folder: Place
    n_buckets: int

    def __post_init__(self) -> None:
        # Listed now, so that a file that is gone later is an error and not an empty history.
        self._files = defaultdict(list)
        for name in file_sizes(self.folder):
            self._files[name.rpartition("/")[0]].append(name)
        self._bucket = lru_cache(OPEN_BUCKETS * len(COLUMN_TYPES))(self._read_bucket)

    def users(self, numbers: np.ndarray) -> Users:
        """In the order given. A stranger has no rows."""
        return Users(
            numbers,
            self._rows(Events, EVENTS, numbers),
            self._rows(Counts, TOPIC_COUNTS, numbers),
            self._rows(Counts, TERM_COUNTS, numbers),
        )

    def ratings(self, numbers: np.ndarray) -> Ratings:
        numbers = np.unique(numbers).astype(np.int32)
        rows = self._rows(Ratings, RATINGS, numbers)
        return replace(rows, user=numbers[rows.user])

    def _rows(self, kind: type[RowsT], table: str, numbers: np.ndarray) -> RowsT:
        buckets = np.where(numbers >= 0, numbers % self.n_buckets, -1)
        parts = []
        for bucket in np.unique(buckets[buckets >= 0]):
            positions = np.flatnonzero(buckets == bucket).astype(np.int32)
            rows = kind(**self._bucket(table, bucket)).of_users(numbers[positions])
            parts.append(vars(replace(rows, user=positions[rows.user])))
        return by_user(kind, join_parts(parts, COLUMN_TYPES[table]))

    def _read_bucket(self, table: str, bucket: int) -> dict[str, np.ndarray]:
        files = self._files[f"{table}/{BUCKET}={bucket}"]
        types = COLUMN_TYPES[table]
        tables = [read_table(self.folder / file) for file in files]
        return join_parts([{name: t[name].to_numpy() for name in types} for t in tables], types)
