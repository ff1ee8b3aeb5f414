"""A recommender's folder: its runs, the pointer to the live one, and its lock."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from recsys.config.job import Config
from recsys.errors import BusyError, ConfigError, InputError, require_format
from recsys.pipeline.record import Record

FORMAT = 1
RECORD = "run.json"


class Identity(BaseModel):
    format: int
    name: str = ""


class Pointer(BaseModel):
    """The truth about what is live. `earlier` has the runs that were live before, oldest first."""

    run: str
    earlier: list[str] = []
    hold: bool = False


def write_atomically(file: Path, content: BaseModel) -> None:
    partial = file.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as stream:
        stream.write(content.model_dump_json(indent=1))
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(folder, Record.model_validate_json((folder / RECORD).read_bytes()))

    def save(self) -> None:
        write_atomically(self.folder / RECORD, self.record)

    @property
    def id(self) -> str:
        return self.record.run_id

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def table(self, name: str) -> Path:
        return self.folder / "tables" / name


class Workspace:
    def __init__(self, config: Config) -> None:
        self.folder, self._name = config.workspace, config.name
        self.spark_log = self.folder / "logs" / f"spark-{datetime.now(UTC):%Y-%m-%d}.log"
        self._identity, self._pointer = self.folder / "workspace.json", self.folder / "live.json"
        if self._identity.is_file():
            identity = Identity.model_validate_json(self._identity.read_bytes())
            require_format(identity.format, FORMAT, f"The workspace {self.folder}")
            if identity.name != config.name:
                raise ConfigError(
                    f"workspace: {self.folder} belongs to '{identity.name}', not "
                    f"'{config.name}'. Give each name a workspace of its own."
                )

    @contextmanager
    def locked(self, activity: str = "run") -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"workspace: cannot make {self.folder}: {error.strerror}.") from None
        try:
            lock = FileLock(self.folder / f".{activity}.lock").acquire(blocking=False)
        except Timeout:
            raise BusyError(f"Another {activity} is at work in {self.folder}.") from None
        with lock:
            if not self._identity.exists():
                write_atomically(self._identity, Identity(format=FORMAT, name=self._name))
            yield

    def runs(self) -> list[Run]:
        """Oldest first."""
        return [Run.open(file.parent) for file in sorted(self.folder.glob(f"runs/*/{RECORD}"))]

    def run(self, run_id: str) -> Run:
        for run in self.runs():
            if run.id == run_id:
                return run
        raise InputError(f"{self.folder} has no run {run_id}. `recsys status` lists its runs.")

    def new_run(self, key: str) -> Run:
        now = datetime.now(UTC)
        run_id = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(1)}"
        run = Run(self.folder / "runs" / run_id, Record(run_id=run_id, key=key))
        run.folder.mkdir(parents=True)
        run.save()
        return run

    def pointer(self) -> Pointer | None:
        exists = self._pointer.exists()
        return Pointer.model_validate_json(self._pointer.read_bytes()) if exists else None

    def point(self, pointer: Pointer) -> None:
        write_atomically(self._pointer, pointer)

    def live(self) -> Run | None:
        pointer = self.pointer()
        return Run.open(self.folder / "runs" / pointer.run) if pointer else None

    def require_live(self) -> Run:
        if live := self.live():
            return live
        raise InputError(f"Nothing is published in {self.folder} yet. Start with `recsys run`.")
