"""Sort checked rows into good and bad, count them, and say why an input is refused."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns
from recsys.config.inputs import Input
from recsys.errors import InputError
from recsys.ingest.checking import (
    BROKEN_FILE,
    BROKEN_ROW,
    DAMAGE,
    DOUBTFUL_ROW,
    NUMBER,
    ORIGIN,
    PROBLEM,
    RECORD,
)
from recsys.ingest.chunks import place
from recsys.ingest.where import WANTED

ENOUGH_BAD_ROWS = 1_000
"""Past these, a task of an input that will be refused reads no further."""
SKIP = "To leave such rows out, set `bad_rows: skip`."


@dataclass
class Tally:
    spec: Input
    counts: Counter[str] = field(default_factory=Counter)
    """By the fields of InputCounts."""
    first: dict[tuple[str, str], tuple[str, int, str]] = field(default_factory=dict)
    """By damage and kind, the place and the problem of the earliest bad row."""

    def sorted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, str]]:
        """Each batch's good rows, and its bad ones as JSON Lines."""
        for batch in batches:
            if WANTED in batch.schema.names:
                every, batch = len(batch), batch.filter(batch[WANTED])
                self.counts["filtered"] += every - len(batch)
            bad = []
            if batch[PROBLEM].null_count < len(batch):
                places = batch.select([ORIGIN, NUMBER, PROBLEM, DAMAGE, RECORD])
                bad = places.filter(batch[PROBLEM].is_valid()).to_pylist()
                batch = batch.filter(batch[PROBLEM].is_null())
            if columns.USER in batch.schema.names and batch[columns.USER].null_count:
                self.counts["unmapped"] += batch[columns.USER].null_count
                batch = batch.filter(pc.is_valid(batch[columns.USER]))
            self.counts.update(kept=len(batch), skipped=len(bad))
            yield batch, "".join(map(self._noted, bad))
            if self.spec.bad_rows == "refuse" and self.counts["skipped"] >= ENOUGH_BAD_ROWS:
                return

    def add(self, other: "Tally") -> "Tally":
        self.counts.update(other.counts)
        for kind, found in other.first.items():
            self.first[kind] = min(found, self.first.get(kind, found))
        return self

    def refuse_bad_rows(self, fix: str = SKIP) -> None:
        """One line for each kind of problem. What cannot be skipped comes first."""
        by_damage: dict[str, list[str]] = {}
        for (damage, _), (origin, number, problem) in sorted(
            self.first.items(), key=lambda e: e[1]
        ):
            at = "" if damage == BROKEN_FILE else f"{place(origin, number)}: "
            by_damage.setdefault(damage, []).append(at + problem)
        lines = by_damage.get(BROKEN_FILE) or by_damage.get(DOUBTFUL_ROW, [])
        if self.spec.bad_rows == "refuse":
            lines += [f"{line} {fix}".strip() for line in by_damage.get(BROKEN_ROW, [])]
        elif not (self.counts["kept"] or lines):
            lines = [f"{line} No good row is left." for line in by_damage.get(BROKEN_ROW, [])]
        if lines:
            raise InputError("\n".join(lines[:20]))

    def refuse_if_empty(self) -> None:
        origin, counts = self.spec.path or f"table {self.spec.table}", self.counts
        if counts["kept"]:
            return
        if counts["unmapped"]:
            problem = ": none of its users is in the map. Check `user_map.columns`."
        elif counts["filtered"]:
            problem = f": `where: {self.spec.where}` removes all {counts['filtered']:,} rows."
        else:
            problem = " has no rows."
        raise InputError(f"{origin}{problem}")

    def _noted(self, row: dict) -> str:
        damage = row[DAMAGE] or BROKEN_ROW
        for problem in row[PROBLEM].split("\n"):
            # A sentence about a value starts with its key.
            kind = problem if damage == BROKEN_FILE else row[DAMAGE] or problem.partition(" ")[0]
            found = (row[ORIGIN], row[NUMBER] or 0, problem)
            self.first[damage, kind] = min(found, self.first.get((damage, kind), found))
        saved = {"place": place(row[ORIGIN], row[NUMBER]), PROBLEM: row[PROBLEM]}
        return json.dumps(saved | {RECORD: row[RECORD]}, ensure_ascii=False) + "\n"
