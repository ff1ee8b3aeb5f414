"""From chunks of cells to typed rows, each with its place and, if it is bad, its problem."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns
from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.ingest import values
from recsys.ingest.chunks import BrokenRow, Chunk, shown
from recsys.ingest.times import INSTANT, TimeParser, microseconds
from recsys.ingest.values import AmbiguousError, Parsed

ORIGIN, NUMBER, PROBLEM, RECORD, DAMAGE = "origin", "number", "problem", "record", "damage"
BROKEN_ROW, BROKEN_FILE, DOUBTFUL_ROW = "row", "file", "doubt"
"""Damage: a row without cells for `where` to judge; a file that cannot be read on; a row that
`where` may or may not be meant to drop. Only the first can be skipped."""
ATTRIBUTE = "attributes."
MAX_RECORD_LENGTH = 10_000

NUMBER_KEYS = (columns.RATING, columns.WEIGHT)
_AVAILABILITY = (columns.AVAILABLE_FROM, columns.AVAILABLE_UNTIL)
TIME_KEYS = (columns.TIME, *_AVAILABILITY)
_TEXTS = (columns.TITLE, columns.TEXT)
# Within what pandas and NumPy can hold in nanoseconds.
_EARLIEST, _LATEST = (microseconds(datetime(year, 1, 1, tzinfo=UTC)) for year in (1700, 2250))


def _type_of(key: str) -> pa.DataType:
    if key.startswith(ATTRIBUTE):
        return pa.list_(pa.string())
    return INSTANT if key in TIME_KEYS else pa.float64() if key in NUMBER_KEYS else pa.string()


def place(origin: str, number: int | None) -> str:
    """An origin ends with the word for its rows, as in `ratings.csv, line`."""
    return f"{origin} {number}" if number else origin


@dataclass(frozen=True)
class RowChecker:
    spec: Input
    timezone: str = "UTC"
    carried: Mapping[str, Column] = field(default_factory=dict)
    """Output name -> a column that is passed on as text, for `where`."""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for key, _ in self.spec.columns.mapped()))

    @property
    def wanted(self) -> list[Column]:
        mapped = [column for _, column in self.spec.columns.mapped()]
        return list(dict.fromkeys([*mapped, *self.carried.values()]))

    @property
    def schema(self) -> pa.Schema:
        texts = [*self.carried, ORIGIN, PROBLEM, RECORD, DAMAGE]
        fields = [(key, _type_of(key)) for key in self.keys] + [(n, pa.string()) for n in texts]
        return pa.schema([*fields, (NUMBER, pa.int64())])

    def check(self, chunks: Iterable[Chunk], origin: str) -> Iterator[pa.RecordBatch]:
        """Failures are rows too: an exception would reach the user as a Spark traceback."""
        times = {key: TimeParser(self.spec.time_format, self.timezone) for key in TIME_KEYS}
        stop_early = self.spec.bad_rows == "refuse" and not self.spec.where
        try:
            for chunk in chunks:
                if chunk.broken:
                    yield self._broken(chunk.broken, origin)
                batch = self._checked(chunk, origin, times)
                yield batch
                if stop_early and (chunk.broken or batch[PROBLEM].null_count < len(batch)):
                    return
        except InputError as error:
            yield self._batch({PROBLEM: [str(error)], DAMAGE: [BROKEN_FILE]}, origin)

    def _batch(self, filled: Mapping[str, pa.Array | list], origin: str) -> pa.RecordBatch:
        rows, schema = len(filled[PROBLEM]), self.schema
        filled = {**filled, ORIGIN: pa.repeat(origin, rows)}
        arrays = [filled.get(each.name, pa.nulls(rows, each.type)) for each in schema]
        return pa.RecordBatch.from_pydict(dict(zip(schema.names, arrays, strict=True)), schema)

    def _broken(self, rows: list[BrokenRow], origin: str) -> pa.RecordBatch:
        filled = {
            NUMBER: [row.number for row in rows],
            PROBLEM: [row.problem for row in rows],
            RECORD: [row.record[:MAX_RECORD_LENGTH] for row in rows],
            DAMAGE: [BROKEN_ROW] * len(rows),
        }
        return self._batch(filled, origin)

    def _checked(self, chunk: Chunk, origin: str, times: dict[str, TimeParser]) -> pa.RecordBatch:
        filled: dict[str, pa.Array] = {}
        problems: dict[int, str] = {}
        for key, column in [*self.spec.columns.mapped(), *self.carried.items()]:
            cells, label = chunk.cells[column], f"(column {column!r})"
            try:
                parsed = self._parse(key, cells, chunk, times)
            except AmbiguousError as error:
                row = pc.index(pc.match_substring(values.as_text(cells), error.value), True).as_py()
                at = place(origin, chunk.numbers[row])
                raise InputError(
                    f"{at}: {key} {shown(error.value)} {label} {error.problem}"
                ) from None
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                at = place(origin, chunk.numbers[0])
                raise InputError(
                    f"{at}: column {column!r} holds {cells.type}, which cannot be read as text, "
                    "numbers or times. Check `columns`."
                ) from None
            problems = _sentences(key, label, cells, parsed.problems) | problems
            typed = parsed.values.cast(_type_of(key))
            filled[key] = _joined(filled[key], typed) if key in filled else typed
        filled[NUMBER] = pa.array(chunk.numbers, pa.int64())
        return self._batch(filled | _described(chunk, problems, self.spec), origin)

    def _parse(
        self, key: str, cells: pa.Array, chunk: Chunk, times: dict[str, TimeParser]
    ) -> Parsed:
        if self.spec.formulas == "values":
            cells = values.formula_values(cells)
        if key in self.carried:
            if self.spec.where and not self.spec.formulas:
                values.refuse_formulas(cells)
            return values.faultless(_carried_text(cells))
        if key in _TEXTS:
            return values.parse_text(cells)
        if key.startswith(ATTRIBUTE):
            attribute = dict(self.spec.columns)["attributes"][key.removeprefix(ATTRIBUTE)]
            return values.parse_attribute(cells, attribute.separator)
        if key in _AVAILABILITY:
            return _clipped(times[key].parse(cells))
        if key == columns.TIME:
            parsed = self._in_the_past(times[key].parse(cells))
        elif key in NUMBER_KEYS:
            parsed = values.parse_numbers(cells, self.spec.decimal, chunk.point_is_decimal)
        else:
            parsed = values.parse_ids(cells)
            if not self.spec.formulas:
                values.refuse_formulas(cells)
                parsed = values.without_formula_errors(parsed)
        if key == columns.EVENT and columns.BASKET in self.keys:
            return parsed
        if key == columns.BASKET or (key == columns.RATING and columns.EVENT in self.keys):
            return parsed
        return parsed.refusing(parsed.values.is_null(), "is missing.")

    def _in_the_past(self, times: Parsed) -> Parsed:
        future = pc.greater(times.values, microseconds(self.now + timedelta(days=1)))
        times = times.refusing(future, "is in the future. Check it and `time_format`.")
        return _clipped(times.refusing(pc.less(times.values, _EARLIEST), "is before 1700."))


def _carried_text(cells: pa.Array) -> pa.Array:
    """An instant is written in UTC, and says so: `where` takes a time without a zone as local."""
    text = values.as_text(cells)
    return pc.binary_join_element_wise(text, "Z", "") if getattr(cells.type, "tz", None) else text


def _clipped(times: Parsed) -> Parsed:
    """9999-12-31 and 0001-01-01 stand for never and always."""
    late = pc.max_element_wise(times.values, _EARLIEST, skip_nulls=False)
    return Parsed(pc.min_element_wise(late, _LATEST, skip_nulls=False), times.problems)


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.coalesce(pc.binary_join_element_wise(first, second, "\n"), first, second)


def _sentences(key: str, label: str, cells: pa.Array, endings: pa.Array) -> dict[int, str]:
    """By row: which value is wrong, and why."""
    rows = pc.indices_nonzero(endings.is_valid())
    texts = values.as_text(cells.take(rows)).to_pylist()
    found = zip(rows.to_pylist(), texts, endings.drop_null().to_pylist(), strict=True)
    return {
        row: f"{key} {shown(text)} {label} {ending}" if text else f"{key} {label} {ending}"
        for row, text, ending in found
    }


def _described(chunk: Chunk, problems: dict[int, str], spec: Input) -> dict[str, pa.Array]:
    """The problem and record columns: null but for the bad rows."""
    messages: list[str | None] = [None] * len(chunk.numbers)
    records = messages.copy()
    mapped = [column for _, column in spec.columns.mapped() if problems]
    texts = {column: values.as_text(chunk.cells[column]) for column in mapped}
    for row, problem in problems.items():
        record = {name: text[row].as_py() for name, text in texts.items()}
        messages[row] = problem
        records[row] = json.dumps(record, ensure_ascii=False)[:MAX_RECORD_LENGTH]
    return {PROBLEM: pa.array(messages, pa.string()), RECORD: pa.array(records, pa.string())}
