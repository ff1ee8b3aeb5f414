"""A recommender's folder: its runs, the pointer to the live one, and its lock."""

import errno
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from recsys.config.job import Config
from recsys.errors import BusyError, ConfigError, InputError
from recsys.storage import (
    Place,
    cancel_writes,
    is_bad_input,
    read_whole,
    remove_file,
    remove_tree,
    remove_whole,
    tidying,
    write_atomically,
)
from recsys.workspace.access import Access
from recsys.workspace.layout import (
    LEASES,
    POINTER,
    RUNS,
    establish_identity,
    log_folder,
    read_identity,
    refuse_others_files,
    run_folders,
)
from recsys.workspace.lease import Lease
from recsys.workspace.overlap import check_workspace
from recsys.workspace.run import RECORD, Record, Run

OCCUPIED = ".occupied"


class Pointer(BaseModel):
    """The truth about what is live. `earlier` has the runs that were live before, oldest first.

    `rolled_back` has those that were taken back on the way to this one.
    """

    run: str
    earlier: list[str] = []
    hold: bool = False
    rolled_back: list[str] = []


class Workspace:
    def __init__(self, config: Config) -> None:
        self.folder, self._config, self.access = config.workspace, config, Access(config)
        self.spark_log = log_folder(config) / f"spark-{datetime.now(UTC):%Y-%m-%d}.log"
        self._lease: Lease | None = None
        self._occupied: list[Place] = []
        self._pointer = self.folder / POINTER
        read_identity(config)

    @property
    def id(self) -> str:
        """Tells it from other workspaces of the same name, once a run has locked it."""
        found = read_identity(self._config)
        return found.id if found else ""

    @contextmanager
    def locked(self, activity: str = "run") -> Iterator[None]:
        """Whoever holds it, a killed process does not keep it."""
        check_workspace(self._config)
        refuse_others_files(self._config)
        busy, runs = f"Another {activity} is at work in {self.folder}.", activity == "run"
        lock: AbstractContextManager[object]
        if isinstance(self.folder, Path):
            lock = _file_lock(self.folder / f".{activity}.lock", busy)
        else:
            lock = self._lease = Lease(self.folder / LEASES / activity, busy)
        with lock:
            establish_identity(self._config, with_id=runs)
            if runs:
                cancel_writes(self._pointer)
            with self.access.guarding(activity):
                try:
                    yield
                finally:
                    self._vacate()

    def occupy(self, folder: Place) -> bool:
        """Take a folder to write in, unless an earlier holder of the lease never left it.

        That one may only be stalled, and nothing can stop a Spark job that it has begun.
        """
        marker = folder / OCCUPIED
        if self._lease and marker not in self._occupied:
            if marker.exists():
                return False
            self.confirm()
            marker.write_bytes(b"occupied")
            self._occupied.append(marker)
        self.access.make_folder(folder)
        return True

    def _vacate(self) -> None:
        markers, self._occupied = self._occupied, []
        with suppress(BusyError):
            for marker in markers:
                self.confirm()
                remove_file(marker)

    def runs(self) -> list[Run]:
        """Oldest first."""
        return list(filter(None, map(Run.find, run_folders(self.folder))))

    def delete(self, runs: list[Run]) -> None:
        """Records go first, so that a half-deleted run is never taken for a whole one."""
        for run in runs:
            self.confirm()
            with tidying():
                remove_whole(run.folder / RECORD)
        for folder in run_folders(self.folder):
            if read_whole(folder / RECORD) is None:
                self.confirm()
                with tidying():
                    remove_tree(folder)

    def find(self, run_id: str | None) -> Run | None:
        return next((run for run in self.runs() if run.id == run_id), None)

    def run(self, run_id: str) -> Run:
        if run := self.find(run_id):
            return run
        raise InputError(f"{self.folder} has no run {run_id}. `recsys status` lists its runs.")

    def new_run(self, key: str, full: bool = False, **facts: Any) -> Run:
        now = datetime.now(UTC)
        run_id = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(1)}"
        run = Run(self.folder / RUNS / run_id, Record(run_id=run_id, key=key, full=full, **facts))
        self.occupy(run.folder)
        run.save()
        return run

    def update(self, run: Run, **facts: Any) -> Run:
        """Save the run with these fields of its record replaced, and return it as saved."""
        updated = run.with_facts(**facts)
        self.confirm()
        updated.save()
        return updated

    def pointer(self) -> Pointer | None:
        saved = read_whole(self._pointer)
        return None if saved is None else Pointer.model_validate_json(saved)

    def point(self, pointer: Pointer) -> None:
        self.confirm()
        self.access.open_tables(self.folder / RUNS / pointer.run)
        write_atomically(self._pointer, pointer.model_dump_json(indent=1).encode(), self.confirm)

    def live(self) -> Run | None:
        """An account that may read only its tables gets it with a blank record."""
        if not (pointer := self.pointer()):
            return None
        folder = self.folder / RUNS / pointer.run
        try:
            return Run.open(folder)
        except PermissionError:
            return Run(folder, Record(run_id=pointer.run, key=""))

    def earlier_runs(self) -> list[str]:
        """Those that were live before and are still there, oldest first."""
        pointer, present = self.pointer(), {run.id for run in self.runs()}
        return [run_id for run_id in (pointer.earlier if pointer else []) if run_id in present]

    def previous_model(self) -> Run | None:
        """The last run that was live with another model than the live one's."""
        live, earlier = self.live(), self.earlier_runs()
        runs = {run.id: run for run in self.runs()}
        others = (runs[each] for each in reversed(earlier))
        return next((run for run in others if live and run.night_id != live.night_id), None)

    def require_live(self) -> Run:
        if live := self.live():
            return live
        raise InputError(f"Nothing is published in {self.folder} yet. Start with `recsys run`.")

    def confirm(self) -> None:
        """Call before each change. Raises BusyError if another process has taken the lock."""
        if self._lease:
            self._lease.confirm()


def _file_lock(file: Path, busy: str) -> AbstractContextManager[object]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if not (is_bad_input(error) or error.errno in (errno.EEXIST, errno.EROFS)):
            raise
        raise ConfigError(f"workspace: cannot make {file.parent}: {error.strerror}.") from None
    try:
        return FileLock(file).acquire(blocking=False)
    except Timeout:
        raise BusyError(busy) from None
