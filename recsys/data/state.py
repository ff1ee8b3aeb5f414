"""Per-user tables as Parquet, one folder per bucket of users."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from recsys.data.completeness import reading
from recsys.data.snapshot import Counts, Events, Ratings, UserRows, Users, rows_of_users
from recsys.storage import Place, read_table

STATE = "state"
BUCKET = "bucket"
TYPICAL_BUCKETS = 4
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


def bucket_folder(table: str, bucket: int) -> str:
    return f"{STATE}/{table}/{BUCKET}={bucket}"


def rows_of(kind: type[RowsT], columns: Mapping[str, np.ndarray]) -> RowsT:
    """From stored columns, among which the domain's is called "network"."""
    return kind(**{"domain" if name == "network" else name: v for name, v in columns.items()})


def by_user(kind: type[RowsT], columns: Mapping[str, np.ndarray]) -> RowsT:
    """Each user's rows are in order already, and stay so."""
    return rows_of(kind, columns).where(np.argsort(columns["user"], kind="stable"))


@dataclass
class UserState:
    """Opens only the buckets that hold the users asked for, and keeps the last few.

    `files` are the model's, listed beforehand, so that one that is gone later is an error and
    not an empty history.
    """

    model: Place
    n_buckets: int
    files: Iterable[str]

    def __post_init__(self) -> None:
        self._files = defaultdict(list)
        for name in self.files:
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

    @cached_property
    def typical_weight(self) -> float:
        """The median weight of the events that show interest. A few buckets are a fair sample."""
        sample = [self._bucket(EVENTS, each) for each in self.buckets(EVENTS)[:TYPICAL_BUCKETS]]
        weights = join_parts(sample, {"weight": "f4"})["weight"]
        return float(np.median(weights[weights > 0])) if weights.any() else 1.0

    def buckets(self, table: str) -> list[int]:
        """Those that have rows."""
        return [each for each in range(self.n_buckets) if self._files[bucket_folder(table, each)]]

    def users_with_rows(self, table: str, bucket: int) -> np.ndarray:
        return np.unique(self._bucket(table, bucket)["user"])

    def _rows(self, kind: type[RowsT], table: str, numbers: np.ndarray) -> RowsT:
        buckets = np.where(numbers >= 0, numbers % self.n_buckets, -1)
        parts = []
        for bucket in np.unique(buckets[buckets >= 0]):
            positions = np.flatnonzero(buckets == bucket).astype(np.int32)
            stored = self._bucket(table, bucket)
            found, owner = rows_of_users(stored["user"], numbers[positions])
            own = {name: column[found] for name, column in stored.items()}
            parts.append(own | {"user": positions[owner]})
        return by_user(kind, join_parts(parts, COLUMN_TYPES[table]))

    def _read_bucket(self, table: str, bucket: int) -> dict[str, np.ndarray]:
        folder, types = bucket_folder(table, bucket), COLUMN_TYPES[table]
        with reading(self.model, f"a file in {folder}"):
            tables = [read_table(self.model / file) for file in self._files[folder]]
        return join_parts([{name: t[name].to_numpy() for name in types} for t in tables], types)
