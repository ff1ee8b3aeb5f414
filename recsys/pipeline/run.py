"""One run's folder."""

import json
from dataclasses import dataclass
from typing import Self

from recsys.pipeline.record import Record
from recsys.storage import Place, file_sizes, write_atomically

RECORD = "run.json"
INVENTORY = "files.json"
OUTPUTS = ("model/", "tables/")
PARTS = ("inputs/", "features/", *OUTPUTS)


@dataclass(frozen=True)
class Run:
    folder: Place
    record: Record

    @classmethod
    def open(cls, folder: Place) -> Self:
        return cls(folder, Record.model_validate_json((folder / RECORD).read_bytes()))

    def save(self) -> None:
        write_atomically(self.folder / RECORD, self.record.model_dump_json(indent=1).encode())

    def take_inventory(self) -> None:
        """Note the size of each file that the finished stages have written."""
        write_atomically(self.folder / INVENTORY, json.dumps(file_sizes(self.folder)).encode())

    def damaged_file(self, parts: tuple[str, ...] = PARTS) -> str | None:
        """A file that has been lost or cut short since its stage finished."""
        if not self.record.seconds:
            return None
        written, found = json.loads((self.folder / INVENTORY).read_bytes()), file_sizes(self.folder)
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
        return self.folder / "tables" / name
