"""When each user and item of each domain was active, from one pass over the events.

The index, the interval and the gate's counts all come from it. Each task reduces its rows to one
per id, with that id's days packed, so that the shuffle moves ids and not events.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM, TIME, USER
from recsys.data.snapshot import TARGET
from recsys.etl.cutoff import IN_HISTORY, Visible
from recsys.etl.hashing import hashes
from recsys.etl.returns import stands

ID, DAY, ROWS, HISTORY_ROWS = "id", "day", "rows", "history_rows"
FIRST, FIRST_IN_HISTORY, LAST, SPREAD = "first", "first_in_history", "last", "spread"
ACTIVE, NEW, TOP, TOP_ROWS = "active", "new", "top", "top_rows"

_KIND, _SIDES = "kind", (USER, ITEM)
_TIMES: dict[str, np.ufunc] = {FIRST: np.fmin, FIRST_IN_HISTORY: np.fmin, LAST: np.fmax}
_COUNTS = (ROWS, HISTORY_ROWS)
_IDS = [(_KIND, pa.int32()), (ID, pa.string()), *((name, pa.float64()) for name in _TIMES)]
_PACKED = pa.schema([*_IDS, (DAY, pa.binary())])
_ONE_DAY = np.dtype([(name, "<i4") for name in (DAY, *_COUNTS)])
_TOTALS = [*((name, pa.int64()) for name in _COUNTS), (SPREAD, pa.float64())]
_SUMMED = pa.schema([*_IDS, *_TOTALS, *((n, pa.int32()) for n in (DAY, ACTIVE, NEW, TOP_ROWS))])
Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Activity:
    """A domain is TARGET, or a source's number from 1. A side is USER or ITEM."""

    _summed: pa.Table

    def ids(self, side: str, domain: int = TARGET) -> pa.Table:
        """A row per id, with its ROWS and HISTORY_ROWS, and times that may be null.

        LAST is that of its last row that no return took back. Within the history, SPREAD is a
        user's mean days between active days, or an item's mean age in days when it was chosen.
        """
        rows = self._of(side, domain, pc.field(DAY).is_null())
        return pa.table({n: rows[n] for n in (ID, *_TIMES, *_COUNTS, SPREAD)})

    def days(self, side: str, domain: int = TARGET) -> pd.DataFrame:
        """By calendar DAY: rows, ACTIVE and NEW ids, and the TOP id with its TOP_ROWS."""
        rows = self._of(side, domain, pc.field(DAY).is_valid()).to_pandas()
        top = rows.sort_values([TOP_ROWS, ID]).groupby(DAY)[[ID, TOP_ROWS]].last()
        sums = rows.groupby(DAY)[[*_COUNTS, ACTIVE, NEW]].sum()
        return sums.join(top.rename(columns={ID: TOP})).reset_index()

    def _of(self, side: str, domain: int, which: pc.Expression) -> pa.Table:
        return self._summed.filter((pc.field(_KIND) == 2 * domain + _SIDES.index(side)) & which)


def activity_of(visible: Visible, sources: Sequence[str]) -> Activity:
    """Collects a row per id and domain, and a few per day; never one per event."""
    found = [_SUMMED.empty_table()]
    for domain, rows in enumerate(visible.domains(sources)):
        packed = rows.map(partial(_packed, domain))
        by_id = packed.shuffle(lambda ids: hashes(ids.select([ID])), len(rows.parts))
        found += by_id.each(lambda _, ids: _summed(ids.to_pandas()))
    return Activity(pa.concat_tables(found))


def _packed(domain: int, rows: pa.Table) -> pa.Table:
    found = []
    for kind, side in enumerate(_SIDES, 2 * domain):
        own = rows.filter(rows[side].is_valid()) if rows[side].null_count else rows
        if not len(own):
            continue
        ids, time = own[side].combine_chunks().dictionary_encode(), own[TIME].to_numpy()
        code, recent = ids.indices.to_numpy(), own[IN_HISTORY].to_numpy()
        times = {FIRST: time, FIRST_IN_HISTORY: np.where(recent, time, np.nan)}
        times[LAST] = np.where(stands(own), time, np.nan)
        starts, days = _by_id_and_day(code, np.floor(time), [np.ones_like(recent), recent])
        offsets = np.append(starts, len(days)).astype(np.int32) * days.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(days.tobytes())]
        columns = [
            np.full(len(starts), kind, np.int32),
            ids.dictionary,
            *_extremes(code, len(starts), times).values(),
            pa.Array.from_buffers(pa.binary(), len(starts), buffers),
        ]
        found.append(pa.record_batch(columns, schema=_PACKED))
    return pa.Table.from_batches(found, _PACKED)


def _summed(packed: pd.DataFrame) -> pa.Table:
    kinds = (_summed_kind(rows).assign(**{_KIND: kind}) for kind, rows in packed.groupby(_KIND))
    rows = pa.Table.from_pandas(pd.concat(kinds), _SUMMED, preserve_index=False, nthreads=1)
    return rows.replace_schema_metadata()


def _summed_kind(packed: pd.DataFrame) -> pd.DataFrame:
    """Rows for the ids, and rows for their days."""
    code, ids = pd.factorize(packed[ID], sort=True)
    given = np.frombuffer(b"".join(packed[DAY]), _ONE_DAY)
    owners = code.repeat(packed[DAY].map(len) // given.itemsize)
    starts, days = _by_id_and_day(owners, given[DAY], [given[name] for name in _COUNTS])
    owner = np.repeat(np.arange(len(ids)), np.diff(starts, append=len(days[DAY])))
    by_id = {ID: ids, **_extremes(code, len(ids), {n: packed[n].to_numpy() for n in _TIMES})}
    by_id |= {name: np.add.reduceat(days[name], starts, dtype=np.int64) for name in _COUNTS}
    by_id[SPREAD] = _spread(_SIDES[packed[_KIND].iloc[0] % 2], days, starts, by_id)

    calendar, place = np.unique(days[DAY], return_inverse=True)
    most = np.zeros(len(calendar), np.int64)
    np.maximum.at(most, place, (days[ROWS].astype(np.int64) << 32) + owner)
    by_day = {DAY: calendar, ID: ids[most % 2**32], TOP_ROWS: most >> 32}
    by_day |= {name: np.bincount(place, days[name]).astype(np.int64) for name in _COUNTS}
    by_day |= {ACTIVE: np.bincount(place), NEW: np.bincount(place[starts], None, len(calendar))}
    return pd.concat([pd.DataFrame(by_id), pd.DataFrame(by_day)], ignore_index=True)


def _spread(side: str, days: np.ndarray, starts: np.ndarray, by_id: Arrays) -> np.ndarray:
    """In whole days, so that the sums are exact and partitioning changes nothing."""
    day, rows = days[DAY].astype(np.float64), days[HISTORY_ROWS]
    first = np.floor(by_id[FIRST_IN_HISTORY])
    with np.errstate(all="ignore"):
        if side == ITEM:
            return np.add.reduceat(day * rows, starts) / by_id[HISTORY_ROWS] - first
        last = np.maximum.reduceat(day, starts)
        return (last - first) / (np.add.reduceat(rows > 0, starts, dtype=np.int64) - 1)


def _by_id_and_day(
    code: np.ndarray, day: np.ndarray, counts: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Where each id's days start, and the days in order with the sums of their `counts`."""
    keys = (code.astype(np.int64) << 32) + (day.astype(np.int64) + 2**31)
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys := keys[order], prepend=-1))
    days, keys = np.empty(len(firsts), _ONE_DAY), keys[firsts]
    days[DAY] = (keys & 0xFFFFFFFF) - 2**31
    for name, each in zip(_COUNTS, counts, strict=True):
        days[name] = np.add.reduceat(each[order], firsts, dtype=np.int32)
    return np.flatnonzero(np.diff(keys >> 32, prepend=-1)), days


def _extremes(code: np.ndarray, count: int, times: Arrays) -> dict[str, np.ndarray]:
    found = {name: np.full(count, np.nan) for name in _TIMES}
    for name, choose in _TIMES.items():
        choose.at(found[name], code, times[name])
    return found
