"""One run's folder."""

import errno
import json
import os
from dataclasses import dataclass
from typing import Self

from recsys.storage import Place, file_sizes, read_whole, write_atomically
from recsys.workspace.record import Record

RECORD = "run.json"
INVENTORY = "files.json"
TABLES = "tables"
OUTPUTS = ("model/", f"{TABLES}/")
PARTS = ("inputs/", "features/", *OUTPUTS)


@dataclass(frozen=True)
class Run:
    folder: Place
    record: Record

    @classmethod
    def open(cls, folder: Place) -> Self:
        if run := cls.find(folder):
            return run
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(folder / RECORD))

    @classmethod
    def find(cls, folder: Place) -> Self | None:
        saved = read_whole(folder / RECORD)
        return None if saved is None else cls(folder, Record.model_validate_json(saved))

    def save(self) -> None:
        write_atomically(self.folder / RECORD, self.record.model_dump_json(indent=1).encode())

    def take_inventory(self) -> None:
        """Note the size of each file that the finished stages have written."""
        write_atomically(self.folder / INVENTORY, json.dumps(file_sizes(self.folder)).encode())

    def damaged_file(self, parts: tuple[str, ...] = PARTS) -> str | None:
        """A file that has been lost or cut short since its stage finished."""
        if not self.record.seconds:
            return None
        if (inventory := read_whole(self.folder / INVENTORY)) is None:
            return INVENTORY
        written, found = json.loads(inventory), file_sizes(self.folder)
        changed = (name for name, size in written.items() if found.get(name) != size)
        return next((name for name in changed if name.startswith(parts)), None)

    @property
    def id(self) -> str:
        return self.record.run_id

    @property
    def inputs(self) -> Place:
        return self.folder / "inputs"

    @property
    def features(self) -> Place:
        return self.folder / "features"

    @property
    def model(self) -> Place:
        return self.folder / "model"

    @property
    def report(self) -> Place:
        return self.folder / "report.html"

    def table(self, name: str) -> Place:
        return self.folder / TABLES / name
