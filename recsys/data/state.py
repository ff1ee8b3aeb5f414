"""Per-user tables as Parquet, one folder per bucket of users, each file sorted by user."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.data.manifest import reading
from recsys.data.snapshot import Counts, Events, Ratings, Segments, UserRows, Users, rows_of_users
from recsys.storage import Place, copy_file, file_sizes, make_folder

STATE = "state"
BUCKET = "bucket"
TYPICAL_BUCKETS = 4
CACHED_READS = 64
ROW_GROUP_SIZE = 1 << 14
# A dictionary in every small group would take more room than it saves.
_SMALL_GROUPS = {"compression": "zstd", "use_dictionary": False, "write_statistics": ["user"]}
RowsT = TypeVar("RowsT", bound=UserRows)
Columns = dict[str, np.ndarray]

EVENTS = "events"
TOPIC_COUNTS = "topic_counts"
TERM_COUNTS = "term_counts"
RATINGS = "ratings"
RESTED = "rested"
"""The items that rotation puts last. `list` is a place among the index's policies."""

_COUNTS = {"user": "i4", "network": "i4", "interval": "i4", "feature": "i4", "count": "f4"}
COLUMN_TYPES = {
    EVENTS: {"user": "i4", "item": "i4", "time": "f8", "weight": "f4", "goal": "?", "had": "?"},
    TOPIC_COUNTS: _COUNTS,
    TERM_COUNTS: _COUNTS,
    RATINGS: {"user": "i4", "item": "i4", "rating": "f4", "time": "f8"},
    RESTED: {"user": "i4", "list": "i4", "item": "i4"},
}


@dataclass(frozen=True)
class Rested(UserRows):
    list: np.ndarray
    item: np.ndarray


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


def copy_state(dataset: Place, folder: Place) -> None:
    """Copy a table into a model, in row groups small enough to read for one user's sake.

    Training sets have large ones, because Petastorm spends time on each.
    """

    def copy(name: str) -> None:
        with (dataset / name).open("rb") as stream:
            rows = pq.ParquetFile(stream)
            if rows.metadata.num_rows <= 2 * ROW_GROUP_SIZE:
                copy_file(dataset / name, folder / name)
                return
            make_folder((folder / name).parent)
            with (
                (folder / name).open("wb") as written,
                pq.ParquetWriter(written, rows.schema_arrow, **_SMALL_GROUPS) as writer,
            ):
                for batch in rows.iter_batches(ROW_GROUP_SIZE, use_threads=False):
                    writer.write_batch(batch)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(copy, file_sizes(dataset)))


@dataclass
class UserState:
    """Reads only the row groups that hold the users asked for, and keeps the last few.

    `files` are the model's, listed beforehand, so that one that is gone later is an error and
    not an empty history. `segments` looks users up in the index, which is in memory.
    """

    model: Place
    n_buckets: int
    files: Iterable[str]
    segments: Callable[[np.ndarray], Segments] | None = None

    def __post_init__(self) -> None:
        self._files = defaultdict(list)
        for name in self.files:
            self._files[name.rpartition("/")[0]].append(name)
        self._footer = lru_cache(CACHED_READS)(self._read_footer)
        self._groups = lru_cache(CACHED_READS)(self._read_groups)

    def users(self, numbers: np.ndarray) -> Users:
        """In the order given. A stranger has no rows."""
        return Users(
            numbers,
            self._rows(Events, EVENTS, numbers),
            self._rows(Counts, TOPIC_COUNTS, numbers),
            self._rows(Counts, TERM_COUNTS, numbers),
            segments=self.segments(numbers) if self.segments else Segments.empty(),
        )

    def ratings(self, numbers: np.ndarray) -> Ratings:
        """All ratings of these users, under their own numbers."""
        numbers = np.unique(numbers).astype(np.int32)
        rows = self._rows(Ratings, RATINGS, numbers)
        return replace(rows, user=numbers[rows.user])

    def rested(self, numbers: np.ndarray) -> Rested:
        """Of these users, renumbered 0, 1, ..."""
        return self._rows(Rested, RESTED, numbers)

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
            wanted = numbers[positions]
            for stored in self._between(table, bucket, wanted.min(), wanted.max()):
                found, owner = rows_of_users(stored["user"], wanted)
                own = {name: column[found] for name, column in stored.items()}
                parts.append(own | {"user": positions[owner]})
        return by_user(kind, join_parts(parts, COLUMN_TYPES[table]))

    def _bucket(self, table: str, bucket: int) -> Columns:
        return join_parts(self._between(table, bucket, 0, np.inf), COLUMN_TYPES[table])

    def _between(self, table: str, bucket: int, first: float, last: float) -> list[Columns]:
        """From each of the bucket's files, rows that include all of the users `first` to `last`."""
        folder = bucket_folder(table, bucket)
        with reading(self.model, f"a file in {folder}"):
            return [
                self._groups(table, file, _groups_between(self._footer(file), first, last))
                for file in self._files[folder]
            ]

    def _read_footer(self, file: str) -> pq.FileMetaData:
        with (self.model / file).open("rb") as stream:
            return pq.read_metadata(stream)

    def _read_groups(self, table: str, file: str, groups: range) -> Columns:
        types = COLUMN_TYPES[table]
        with (self.model / file).open("rb") as stream:
            reader = pq.ParquetFile(stream, metadata=self._footer(file))
            rows = reader.read_row_groups(groups, list(types), use_threads=False)
        return {name: rows[name].to_numpy() for name in types}


def _groups_between(footer: pq.FileMetaData, first: float, last: float) -> range:
    """A user's rows may straddle several."""
    groups = range(footer.num_row_groups)
    if len(groups) < 2:
        return groups
    column = footer.schema.names.index("user")

    def users(group: int) -> pq.Statistics:
        return footer.row_group(group).column(column).statistics

    start = bisect_left(groups, first, key=lambda group: users(group).max)
    return range(start, bisect_right(groups, last, start, key=lambda group: users(group).min))
