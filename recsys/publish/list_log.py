"""The log of published lists, for rotation and outcomes. See docs/outcomes.md.

log.json             which run went live when
users.parquet        everyone who may be in the log
RUN/part-N.parquet   the run's rows for the users whose id hashes to N

A user is in the same part every day, so readers hold one part at a time, and removing a user
rewrites one file of each run.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from recsys import columns as c
from recsys.config.job import Config
from recsys.config.period import Period, date_of, day_number, local_moment
from recsys.data.index import Index, per_distinct
from recsys.data.policy import GROUPS, HoldoutShare
from recsys.errors import CrossloopError, require_format
from recsys.publish.tables import is_whole
from recsys.publish.totals import in_large_batches
from recsys.storage import (
    Place,
    cancel_writes,
    children,
    located,
    make_folder,
    parquet_dataset,
    read_whole,
    remove_tree,
    remove_whole,
    tidying,
    write_atomically,
)
from recsys.workspace.folder import Workspace
from recsys.workspace.layout import LIST_LOG_MARK, POINTER, RUN_ID, is_list_log, list_log_folder
from recsys.workspace.run import INTERACTIONS, Record, Run

FORMAT = 1
JOURNAL = "log.json"
USERS = "users.parquet"
USERS_PER_PART = 16_384
MAX_PARTS = 128
ROWS_HELD = 1 << 20
# A run that begins later than this after its moment replays the past. An export may lag.
DAYS_LATE_IF_GIVEN, DAYS_LATE_BY_DEFAULT = 1, 3
SCHEMA = pa.schema(
    [(name, pa.string()) for name in (c.LIST, c.SHELF, c.USER, c.ITEM, c.GROUP)]
    + [(c.RANK, pa.int32())]
)
_PARQUET: dict[str, Any] = {"compression": "zstd", "write_statistics": False}
_SMALLEST_UPLOAD = 5 << 20


class Entry(BaseModel):
    """A run went live. Times are in days since 1970 on the local clock, as events' are."""

    run: str
    moment: float
    since: float
    replayed: bool
    """The run was for a past date, so `since` is not when it was really published."""
    parts: int
    holdout: HoldoutShare


class Journal(BaseModel):
    format: int = FORMAT
    users_of: str = ""
    """The newest night that was live. Its inputs say who the users are."""
    entries: list[Entry] = []


class Span(NamedTuple):
    """The entry's lists were live from its `since` to just before `until`."""

    entry: Entry
    until: float


def parts_of(users: pa.Array | pa.ChunkedArray, n_parts: int) -> np.ndarray:
    """(users,) CRC-32 of each id modulo `n_parts`."""

    def of_distinct(ids: pa.Array) -> np.ndarray:
        return np.fromiter(map(zlib.crc32, ids.cast(pa.binary()).to_pylist()), np.int64) % n_parts

    return per_distinct(users, of_distinct)


@dataclass(frozen=True)
class ListLog:
    config: Config

    @cached_property
    def folder(self) -> Place:
        return list_log_folder(self.config.workspace)

    def spans(self) -> list[Span]:
        """In order of time. An entry that a later one replaced from its start has none."""
        return [span for span in _spans(self._journal().entries) if span.entry.since < span.until]

    def rows(self, entry: Entry, part: int, n_parts: int, columns: Sequence[str]) -> pa.Table:
        """The rows of one part of the users, with text as dictionaries.

        `n_parts` is the most that any entry of interest has. `columns` include the user.
        """
        rows = self._read(self._file(entry.run, part % entry.parts), columns)
        if entry.parts < n_parts:
            rows = rows.filter(parts_of(rows[c.USER], n_parts) == part)
        return rows

    def users_back_in(self, live: Run) -> list[str]:
        """A warning of its users whom a later night's inputs lacked, as after a rollback."""
        try:
            newest = self._journal().users_of if is_list_log(self.folder) else ""
            if live.night_id >= newest or not is_whole(live):
                return []
            count = len(_without(Index.load(live.model).users[c.USER], self._users()))
        except CrossloopError:  # `follow` says that the log is damaged
            return []
        warning = (
            f"The live tables and model hold {count:,} user{'s' * (count > 1)} whom the inputs of "
            f"the later run {newest} no longer had. The next `recsys run` that is published "
            "removes them; a refresh does not."
        )
        return [warning] if count else []

    def is_late(self, record: Record) -> bool:
        """Whether the run began long after its moment, as one that replays the past does."""
        begun = self._local_days(datetime.strptime(f"{record.run_id[:15]}Z", "%Y%m%d-%H%M%S%z"))
        allowed = DAYS_LATE_IF_GIVEN if record.as_of_given else DAYS_LATE_BY_DEFAULT
        return begun >= record.cutoff + allowed

    def follow(self, workspace: Workspace) -> bool:
        """Log the live run, and drop what is too old or about users who are gone.

        The caller holds the lock. The journal is written last, so a killed call can be repeated.
        Returns whether the log was behind.
        """
        live, exists = workspace.live(), is_list_log(self.folder)
        if not (
            live and is_whole(live) and (exists or (self.config.keep_lists and live.record.lists))
        ):
            return False
        journal = self._journal()
        is_behind = [entry.run for entry in journal.entries[-1:]] != [live.id]
        if is_behind:
            keep = self.config.keep_lists
            journal = self._add(journal, live, keep, workspace) if keep else Journal()
        if not journal.entries:  # the log is turned off
            workspace.confirm()
            remove_whole(self.folder / JOURNAL)
            remove_whole(self.folder / USERS)
        kept = {entry.run for entry in journal.entries}
        for folder in children(self.folder):
            if RUN_ID.fullmatch(folder.name) and folder.name not in kept:
                workspace.confirm()
                with tidying():
                    remove_tree(folder)
        return is_behind and bool(journal.entries)

    def _add(self, journal: Journal, live: Run, keep: Period, workspace: Workspace) -> Journal:
        workspace.confirm()
        if not is_list_log(self.folder):
            workspace.access.make_folder(self.folder)
            (self.folder / LIST_LOG_MARK).write_text("The log of published lists.\n")
        index = Index.load(live.model)
        logged = {entry.run: entry.parts for entry in journal.entries}
        moved = (workspace.folder / POINTER).stat().st_mtime
        now = self._local_days(datetime.fromtimestamp(moved, UTC))
        since, replayed = self._start(live, journal.entries, now)
        n_parts = logged.get(live.id) or _parts_for(len(index.users))
        entry = Entry(
            run=live.id,
            moment=live.record.cutoff,
            since=since,
            replayed=replayed,
            parts=n_parts,
            holdout=index.holdout if index.holdout.share else HoldoutShare(),
        )
        oldest = day_number(keep.before(date_of(min(since, now))))
        entries = [each for each, until in _spans([*journal.entries, entry]) if until > oldest]
        # After a rollback, the users are those of older inputs.
        if is_newest := live.night_id >= journal.users_of:
            self._keep_only_users_of(workspace.run(live.night_id), index, entries[:-1], workspace)
        if live.id not in logged:
            known = None if is_newest else self._users()
            self._copy(_published(live, index), entry, known)
        journal = Journal(users_of=max(live.night_id, journal.users_of), entries=entries)
        self._write(self.folder / JOURNAL, journal.model_dump_json(indent=1).encode(), workspace)
        return journal

    def _start(self, run: Run, earlier: list[Entry], now: float) -> tuple[float, bool]:
        """From when the run's lists count, and whether that is in a replay."""
        record = run.record
        # A refresh or a rollback may come days after its date, and follows the runs around it.
        goes_back = bool(earlier) and record.cutoff <= earlier[-1].moment
        peers = earlier[-1:] if goes_back else [e for e in earlier if e.moment == record.cutoff]
        if not self.is_late(record) or any(not each.replayed for each in peers):
            return max(now, record.cutoff) if record.as_of_given else now, False
        return earlier[-1].since if goes_back else record.cutoff, True

    def _keep_only_users_of(
        self, run: Run, index: Index, entries: list[Entry], workspace: Workspace
    ) -> None:
        users = index.users[c.USER]
        gone = _without(self._users(), users) if entries else users[:0]
        if len(gone) and any(entry.moment > run.record.cutoff for entry in entries):
            absent = _absent_from_inputs(gone, run)
            users, gone = pa.chunked_array(users.chunks + _without(gone, absent).chunks), absent
        for name, n_parts in {entry.run: entry.parts for entry in entries}.items():
            for part in np.unique(parts_of(gone, n_parts)):
                self._remove_from(self._file(name, part), gone, workspace)
        self._write(self.folder / USERS, _as_parquet(pa.table([users], [c.USER])), workspace)

    def _remove_from(self, file: Place, users: pa.ChunkedArray, workspace: Workspace) -> None:
        rows = self._read(file, SCHEMA.names)
        is_gone = per_distinct(rows[c.USER], lambda ids: np.asarray(pc.is_in(ids, users)))
        if is_gone.any():
            # The cast leaves the dictionary behind, which still has their ids.
            self._write(file, _as_parquet(rows.filter(~is_gone).cast(SCHEMA)), workspace)

    def _copy(self, tables: Iterator[pa.Table], entry: Entry, only: pa.ChunkedArray | None) -> None:
        remove_tree(self.folder / entry.run)
        make_folder(self.folder / entry.run)
        with ExitStack() as stack:
            writers = []
            for part in range(entry.parts):
                filesystem, path = located(self._file(entry.run, part))
                stream = stack.enter_context(filesystem.open(path, "wb", _SMALLEST_UPLOAD))
                writers.append(stack.enter_context(pq.ParquetWriter(stream, SCHEMA, **_PARQUET)))
            for rows in tables:
                rows = rows if only is None else rows.filter(pc.is_in(rows[c.USER], only))
                if entry.parts == 1:
                    writers[0].write_table(rows)
                    continue
                parts = parts_of(rows[c.USER], entry.parts).astype(np.uint8)
                rows, start = rows.combine_chunks().take(np.argsort(parts, kind="stable")), 0
                for writer, size in zip(writers, np.bincount(parts), strict=False):
                    writer.write_table(rows.slice(start, size))
                    start += size

    def _journal(self) -> Journal:
        if (saved := read_whole(self.folder / JOURNAL)) is None:
            return Journal()
        try:
            journal = Journal.model_validate_json(saved)
        except ValidationError:
            raise self._damaged(self.folder / JOURNAL) from None
        require_format(journal.format, FORMAT, f"The log in {self.folder}")
        return journal

    def _users(self) -> pa.ChunkedArray:
        return self._read(self.folder / USERS, [c.USER])[c.USER].cast(pa.string())

    def _file(self, run: str, part: int) -> Place:
        return self.folder / run / f"part-{part}.parquet"

    def _read(self, file: Place, columns: Sequence[str]) -> pa.Table:
        texts = [name for name in columns if name != c.RANK]
        try:
            saved = pa.BufferReader(read_whole(file) or b"")
            return pq.ParquetFile(saved, read_dictionary=texts).read(columns)
        except pa.ArrowInvalid:
            raise self._damaged(file) from None

    def _write(self, file: Place, content: bytes, workspace: Workspace) -> None:
        cancel_writes(file)
        write_atomically(file, content, workspace.confirm)

    def _local_days(self, instant: datetime) -> float:
        return day_number(local_moment(instant, self.config.timezone))

    def _damaged(self, file: Place) -> CrossloopError:
        return CrossloopError(
            f"{file} is lost or damaged. Restore it, or delete {self.folder} to start a new log."
        )


def _spans(entries: list[Entry]) -> list[Span]:
    """Each lasts until the earliest start of those that were published after it."""
    starts = np.array([entry.since for entry in entries] + [math.inf])
    ends = np.minimum.accumulate(starts[::-1])[::-1][1:]
    return [Span(entry, until) for entry, until in zip(entries, ends.tolist(), strict=True)]


def _parts_for(n_users: int) -> int:
    """A power of two, so that the parts of a larger run divide those of a smaller one."""
    return min(MAX_PARTS, 1 << (max(n_users - 1, 0) // USERS_PER_PART).bit_length())


def _published(run: Run, index: Index) -> Iterator[pa.Table]:
    """`lists`, and `recommendations` unless it is among them. 0.1.0 made only the latter."""
    has_lists = run.table(c.LISTS).exists()
    if has_lists:
        table = parquet_dataset(run.table(c.LISTS))
        yield from (rows.cast(SCHEMA) for rows in in_large_batches(table, SCHEMA.names, ROWS_HELD))
    if run.record.lists and not (has_lists and c.RECOMMENDATIONS in index.published):
        table = parquet_dataset(run.table(c.RECOMMENDATIONS))
        for rows in in_large_batches(table, [c.USER, c.ITEM, c.RANK], ROWS_HELD):
            held_out = per_distinct(rows[c.USER], index.holdout.holds)
            groups = pa.array(GROUPS).take(held_out.astype(np.int8))
            names, shelves = pa.repeat(c.RECOMMENDATIONS, len(rows)), pa.nulls(len(rows), "string")
            columns = [names, shelves, rows[c.USER], rows[c.ITEM], groups, rows[c.RANK]]
            yield pa.table(columns, schema=SCHEMA)


def _absent_from_inputs(users: pa.ChunkedArray, run: Run) -> pa.ChunkedArray:
    """A run's index lacks those who came after its moment, but its copy of the inputs has them."""
    for folder in children(run.inputs):
        is_rows = folder.name == INTERACTIONS or folder.name.startswith("sources.")
        if is_rows and folder.name.count(".") < 2:
            wanted = ds.field(c.USER).isin(users)
            for rows in parquet_dataset(folder).to_batches([c.USER], wanted):
                users = _without(users, rows[c.USER])
    return users


def _without(ids: pa.ChunkedArray, others: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return ids.filter(pc.invert(pc.is_in(ids, others)))


def _as_parquet(rows: pa.Table) -> bytes:
    stream = pa.BufferOutputStream()
    pq.write_table(rows, stream, **_PARQUET)
    return stream.getvalue().to_pybytes()
