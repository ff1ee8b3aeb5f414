"""The numbering of users, items, networks and intervals at one date."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.columns import ITEM, USER
from recsys.models.snapshot import STRANGER, Timeline

USERS_FILE = "users.parquet"
ITEMS_FILE = "items.parquet"
NUMBER = "number"
USERS_PER_BUCKET = 4096
MIN_BUCKETS = 4


@dataclass(frozen=True)
class Index:
    """Users and items are numbered in the order of their ids.

    users   number, user
    items   number, item, title, available_from, available_until, launch
    """

    as_of: date
    timeline: Timeline
    timezone: str
    sources: list[str]
    users: pa.Table
    items: pa.Table

    @property
    def n_buckets(self) -> int:
        """Per-user state is stored by user number modulo this."""
        return max(MIN_BUCKETS, -(-len(self.users) // USERS_PER_BUCKET))

    def users_of_bucket(self, bucket: int) -> np.ndarray:
        return np.arange(bucket, len(self.users), self.n_buckets, dtype=np.int32)

    def user_numbers(self, ids: Sequence[str] | pa.Array) -> np.ndarray:
        return _numbers(ids, self.users[USER])

    def item_numbers(self, ids: Sequence[str] | pa.Array) -> np.ndarray:
        return _numbers(ids, self.items[ITEM])

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(self.users, folder / USERS_FILE)
        pq.write_table(self.items, folder / ITEMS_FILE)
        facts = {
            "as_of": self.as_of.isoformat(),
            "cutoffs": self.timeline.cutoffs.tolist(),
            "timed": self.timeline.timed,
            "timezone": self.timezone,
            "sources": self.sources,
        }
        (folder / "index.json").write_text(json.dumps(facts))

    @classmethod
    def load(cls, folder: Path) -> Self:
        facts = json.loads((folder / "index.json").read_text())
        return cls(
            date.fromisoformat(facts["as_of"]),
            Timeline(np.array(facts["cutoffs"], np.int32), facts["timed"]),
            facts["timezone"],
            facts["sources"],
            pq.read_table(folder / USERS_FILE).combine_chunks(),
            pq.read_table(folder / ITEMS_FILE).combine_chunks(),
        )


def _numbers(ids: Sequence[str] | pa.Array, known: pa.ChunkedArray) -> np.ndarray:
    """An unknown id gives -1."""
    ids = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids, pa.string())
    return np.asarray(pc.index_in(ids, value_set=known).fill_null(STRANGER))
