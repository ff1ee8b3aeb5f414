"""What a run's lists hold, and how that differs from another run's. Tables are read as streams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.publish.totals import PLACES, USERS, add_up, counted, in_large_batches
from recsys.storage import parquet_dataset
from recsys.workspace.run import Run

ROWS_AT_ONCE = 1 << 20
_PLACE = [c.USER, c.SHELF_RANK, c.RANK]


@dataclass(frozen=True)
class Listed:
    """One list, as published.

    users    how many have it
    shares   by item id, the share of those users who have it, the most first
    sample   user, shelf_rank, rank, item and basis, for the users who were asked for
    """

    users: int
    shares: pd.Series
    sample: pd.DataFrame

    @classmethod
    def empty(cls) -> "Listed":
        return cls(0, pd.Series([], dtype=float), pd.DataFrame(columns=[*_PLACE, c.ITEM]))


class Turnover(NamedTuple):
    """Of the places in some `users`' lists, against other lists of theirs:

    replaced   the share whose item the other list lacks
    moved      the share whose item the other list does not have at that place
    """

    users: int
    replaced: float
    moved: float

    @classmethod
    def between(cls, other: pd.DataFrame, own: pd.DataFrame) -> "Turnover":
        """Both are as `Listed.sample`."""
        shares = []
        for key in ([c.USER, c.ITEM], [*_PLACE, c.ITEM]):
            theirs, ours = (
                zip(*(rows[n].tolist() for n in key), strict=True) for rows in (other, own)
            )
            shares.append(len(set(ours).difference(theirs)) / max(len(own), 1))
        return cls(own[c.USER].nunique(), *shares)


def table_of(name: str) -> str:
    """The table that holds a list."""
    return c.RECOMMENDATIONS if name == c.RECOMMENDATIONS else c.LISTS


def with_shelves(rows: pa.Table) -> pa.Table:
    """With `list` and `shelf_rank` in every row, from whichever table the rows are."""
    if c.LIST not in rows.column_names:
        rows = rows.append_column(c.LIST, pa.repeat(c.RECOMMENDATIONS, len(rows)))
    if c.SHELF_RANK not in rows.column_names:
        return rows.append_column(c.SHELF_RANK, pa.array(np.ones(len(rows), np.int32)))
    place = rows.column_names.index(c.SHELF_RANK)
    return rows.set_column(place, c.SHELF_RANK, rows[c.SHELF_RANK].fill_null(1))


def read_listed(run: Run, names: list[str], sampled: pa.Array) -> dict[str, Listed]:
    """Those of the lists that the run has rows for. Memory follows the items and the sample."""
    found: dict[str, Listed] = {}
    for table in dict.fromkeys(map(table_of, names)):
        if run.table(table).exists():
            found |= {
                name: listed
                for name, listed in _read(run, table, sampled)
                if name in names and table_of(name) == table
            }
    return {name: found[name] for name in names if name in found}


def _read(run: Run, table: str, sampled: pa.Array) -> Iterator[tuple[str, Listed]]:
    dataset, samples = parquet_dataset(run.table(table)), []
    shown = [name for name in (*_PLACE, c.BASIS) if name in dataset.schema.names]
    columns = counted(dataset) | {name: ds.field(name) for name in shown}
    totals = dataset.head(0, counted(dataset))
    for rows in in_large_batches(dataset, columns, ROWS_AT_ONCE):
        totals = add_up(totals, rows)
        samples.append(rows.filter(pc.is_in(rows[c.USER], value_set=sampled)))
    if not samples:
        return
    sample = with_shelves(pa.concat_tables(samples).drop_columns([PLACES, USERS])).to_pandas()
    ordered = totals.sort_by([(PLACES, "descending"), (c.ITEM, "ascending")]).to_pandas()
    for name, own in ordered.groupby(c.LIST):
        users = int(own[USERS].sum())
        shares = own.set_index(c.ITEM)[PLACES] / users
        yield name, Listed(users, shares, sample[sample[c.LIST] == name])
