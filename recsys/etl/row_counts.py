"""What tasks count for the gate: a domain's rows by day, and the cells that have a value."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns as c
from recsys.config.inputs import Feedback
from recsys.etl.feedback import is_of
from recsys.etl.hashing import Distinct
from recsys.ingest.checking import ATTRIBUTE

DAYS_KEPT = 400


class RowsByAge(NamedTuple):
    """A domain's rows by age. 0 is the last calendar day begun, and the last has all old ones."""

    rows: np.ndarray
    useful: np.ndarray
    distinct: Distinct
    newest: float

    @classmethod
    def of(cls, last_day: int, feedback: Feedback, rows: pa.Table) -> "RowsByAge":
        time = rows[c.TIME].to_numpy()
        age = np.minimum(last_day - np.floor(time), DAYS_KEPT).astype(int)
        if c.WEIGHT in rows.column_names:
            useful = (rows[c.WEIGHT].to_numpy() > 0) & is_of(rows, feedback.predict)
        else:
            useful = pc.or_(rows[c.TEXT].is_valid(), rows[c.ITEM].is_valid()).to_numpy()
        content = rows.select(
            [each.name for each in rows.schema if not pa.types.is_list(each.type)]
        )
        counts = (np.bincount(each, minlength=DAYS_KEPT + 1) for each in (age, age[useful]))
        return cls(next(counts), next(counts), Distinct.of(content, age), time.max(initial=-np.inf))

    def merged(self, other: "RowsByAge") -> "RowsByAge":
        sums = self.rows + other.rows, self.useful + other.useful, self.distinct + other.distinct
        return RowsByAge(*sums, max(self.newest, other.newest))


def filled_counts(keys: list[str], rows: pa.Table) -> np.ndarray:
    """How many rows have a value for each key, and then how many there are."""

    def count(name: str) -> int:
        if name.startswith(ATTRIBUTE):
            return np.count_nonzero(pc.list_value_length(rows[name]).fill_null(0))
        return len(rows) - rows[name].null_count

    return np.array([*map(count, keys), len(rows)])
