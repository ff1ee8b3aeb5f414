"""From chunks of cells to typed rows, each with its place and, if it is bad, its problems."""

import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns
from recsys.config.inputs import Column, Input
from recsys.errors import InputError, Problems
from recsys.ingest import values
from recsys.ingest.chunks import BrokenRow, Chunk, place, shown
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
COMPARED = "compared_"
"""Starts the name of a carried column that has to hold one value."""
_REQUIRED = (columns.USER, "source_user", columns.ITEM, columns.TIME, columns.EVENT, *NUMBER_KEYS)
_TEXTS = (columns.TITLE, columns.TEXT)
# Within what pandas and NumPy can hold in nanoseconds.
_EARLIEST, _LATEST = (microseconds(datetime(year, 1, 1, tzinfo=UTC)) for year in (1700, 2250))
Times = Mapping[str, TimeParser]


def type_of(key: str) -> pa.DataType:
    if key.startswith(ATTRIBUTE):
        return pa.list_(pa.string())
    return INSTANT if key in TIME_KEYS else pa.float64() if key in NUMBER_KEYS else pa.string()


@dataclass(frozen=True)
class RowChecker:
    spec: Input
    timezone: str = "UTC"
    carried: Mapping[str, tuple[Column, ...]] = field(default_factory=dict)
    """Output name -> the columns that are passed on under it as text, for `where`."""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def keys(self) -> list[str]:
        return list(self.spec.columns.by_key())

    @property
    def wanted(self) -> list[Column]:
        return list(dict.fromkeys(each for own in self._sources.values() for each in own))

    @property
    def schema(self) -> pa.Schema:
        texts = [(name, pa.string()) for name in (*self.carried, PROBLEM, RECORD, DAMAGE)]
        return pa.schema([*self.kept(with_places=True), *texts])

    def kept(self, with_places: bool = False) -> pa.Schema:
        """What is saved of a good row."""
        places = [(ORIGIN, pa.string()), (NUMBER, pa.int64())] if with_places else []
        return pa.schema([(key, type_of(key)) for key in self.keys] + places)

    def check(
        self, files: Iterable[tuple[Iterable[Chunk], Iterable[Chunk]]]
    ) -> Iterator[pa.RecordBatch]:
        """`files` gives each one's chunks, and any that only teach the order of its dates.

        Failures are rows too: an exception would reach the user as a Spark traceback.
        """
        try:
            for chunks, earlier in files:
                times = {key: TimeParser(self.spec.time_format, self.timezone) for key in TIME_KEYS}
                if set(times) & set(self.keys) and not self.spec.time_format:
                    deque((self._checked(chunk, times, Problems()) for chunk in earlier), 0)
                for chunk in chunks:
                    if chunk.broken:
                        yield self._broken(chunk.broken, chunk.origin)
                    unreadable = Problems()
                    yield self._checked(chunk, times, unreadable)
                    unreadable.refuse()
        except InputError as error:
            yield self._batch({PROBLEM: [str(error)], DAMAGE: [BROKEN_FILE]}, "")

    @property
    def _sources(self) -> dict[str, tuple[Column, ...]]:
        return {**self.spec.columns.by_key(), **self.carried}

    def _batch(self, filled: Mapping[str, pa.Array | list], origin: str) -> pa.RecordBatch:
        rows, schema = len(filled[PROBLEM]), self.schema
        filled = {**filled, ORIGIN: pa.repeat(origin, rows)}
        arrays = {f.name: filled[f.name] if f.name in filled else pa.nulls(rows) for f in schema}
        return pa.RecordBatch.from_pydict(arrays, schema)

    def _broken(self, rows: Sequence[BrokenRow], origin: str) -> pa.RecordBatch:
        filled = {
            NUMBER: [row.number for row in rows],
            PROBLEM: [row.problem for row in rows],
            RECORD: [row.record[:MAX_RECORD_LENGTH] for row in rows],
            DAMAGE: [BROKEN_ROW] * len(rows),
        }
        return self._batch(filled, origin)

    def _checked(self, chunk: Chunk, times: Times, unreadable: Problems) -> pa.RecordBatch:
        filled: dict[str, pa.Array] = {NUMBER: pa.array(chunk.numbers, pa.int64())}
        problems, cells = defaultdict[int, list[str]](list), {}
        for key, own in self._sources.items():
            label = f"(column {' or '.join(map(repr, own))})"
            with unreadable.noted():
                try:
                    cells[key] = _one_column(key, [chunk.cells[column] for column in own])
                    apart = [cells[key]] if key in _TEXTS else [chunk.cells[c] for c in own]
                    readings = (self._parse(key, each, chunk, times) for each in apart)
                    parsed = self._required(key, reduce(Parsed.or_else, readings), chunk)
                except AmbiguousError as error:
                    found = pc.match_substring(values.as_text(cells[key]), error.value)
                    at = place(chunk.origin, chunk.numbers[pc.index(found, True).as_py()])
                    what = key if key in self.keys else "the value"
                    problem = f"{what} {shown(error.value)} {label} {error.problem}"
                    raise InputError(f"{at}: {problem}") from None
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                    cells.pop(key, None)
                    raise InputError(
                        f"{chunk.origin.rpartition(',')[0] or chunk.origin}: {key} {label} holds "
                        f"{chunk.cells[own[0]].type}, which cannot be read as text, numbers or "
                        "times. Check `columns`."
                    ) from None
                for row, sentence in _sentences(key, label, cells[key], parsed.problems):
                    problems[row].append(sentence)
                filled[key] = parsed.values.cast(type_of(key))
        mapped = {key: cells[key] for key in self.keys if key in cells}
        return self._batch(filled | _described(mapped, problems, len(chunk.numbers)), chunk.origin)

    def _parse(self, key: str, cells: pa.Array, chunk: Chunk, times: Times) -> Parsed:
        if self.spec.formulas == "values":
            cells = values.formula_values(cells)
        if key in self.carried:
            if self.spec.where and not self.spec.formulas:
                values.refuse_formulas(cells)
            text = values.as_text(cells)
            if key.startswith(COMPARED):
                values.refuse_lists(text)
            return values.faultless(text)
        if key in _TEXTS:
            return values.parse_text(cells)
        if key.startswith(ATTRIBUTE):
            attribute = dict(self.spec.columns)["attributes"][key.removeprefix(ATTRIBUTE)]
            return values.parse_attribute(cells, attribute.separator)
        if key in _AVAILABILITY:
            return _clipped(times[key].parse(cells))
        if key == columns.TIME:
            return self._in_the_past(times[key].parse(cells))
        if key in NUMBER_KEYS:
            return values.parse_numbers(cells, self.spec.decimal, chunk.point_is_decimal)
        if self.spec.formulas:
            return values.parse_ids(cells)
        values.refuse_formulas(cells)
        return values.without_formula_errors(values.parse_ids(cells))

    def _required(self, key: str, parsed: Parsed, chunk: Chunk) -> Parsed:
        if key not in _REQUIRED or (key == columns.RATING and columns.EVENT in self.keys):
            return parsed
        missing = parsed.values.is_null()
        if key == columns.EVENT and columns.BASKET in self.keys:  # it takes its order's
            baskets = [chunk.cells[column] for column in self._sources[columns.BASKET]]
            missing = pc.and_(missing, values.as_text(_one_column(key, baskets)).is_null())
        return parsed.refusing(missing, "is missing.")

    def _in_the_past(self, times: Parsed) -> Parsed:
        future = pc.greater(times.values, microseconds(self.now + timedelta(days=1)))
        times = times.refusing(future, "is in the future. Check it and `time_format`.")
        return _clipped(times.refusing(pc.less(times.values, _EARLIEST), "is before 1700."))


def _one_column(key: str, cells: list[pa.Array]) -> pa.Array:
    """Several texts are joined. Of any other columns, the first that is filled counts."""
    if len(cells) == 1:
        return cells[0]
    if key != columns.TEXT:
        return pc.coalesce(*map(values.as_text, cells))
    return reduce(_joined, (values.parse_text(each).values for each in cells))


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.coalesce(pc.binary_join_element_wise(first, second, "\n"), first, second)


def _clipped(times: Parsed) -> Parsed:
    """9999-12-31 and 0001-01-01 stand for never and always."""
    late = pc.max_element_wise(times.values, _EARLIEST, skip_nulls=False)
    return Parsed(pc.min_element_wise(late, _LATEST, skip_nulls=False), times.problems)


def _sentences(key: str, label: str, cells: pa.Array, endings: pa.Array) -> list[tuple[int, str]]:
    """By row: which value is wrong, and why."""
    if endings.null_count == len(endings):
        return []
    rows = pc.indices_nonzero(endings.is_valid())
    texts = values.as_text(cells.take(rows)).to_pylist()
    found = zip(rows.to_pylist(), texts, endings.drop_null().to_pylist(), strict=True)
    return [
        (row, f"{key} {shown(text)} {label} {ending}" if text else f"{key} {label} {ending}")
        for row, text, ending in found
    ]


def _described(
    cells: dict[str, pa.Array], problems: dict[int, list[str]], count: int
) -> dict[str, pa.Array | list]:
    """The problem and record columns: null but for the bad rows."""
    if not problems:
        return {PROBLEM: pa.nulls(count, pa.string())}
    messages: list[str | None] = [None] * count
    records, rows = messages.copy(), list(problems)
    texts = pa.table({key: values.as_text(each.take(rows)) for key, each in cells.items()})
    for row, record in zip(rows, texts.to_pylist(), strict=True):
        messages[row] = "\n".join(problems[row])
        records[row] = json.dumps(record, ensure_ascii=False)[:MAX_RECORD_LENGTH]
    return {PROBLEM: messages, RECORD: records}
