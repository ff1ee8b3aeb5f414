"""Run the readers and checks over an input: on the executors, or on the driver if it is small."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain
from math import ceil
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType, StructType

from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.ingest.checking import RowChecker
from recsys.ingest.chunks import Part
from recsys.ingest.files import File
from recsys.ingest.formats import Piece, count_lines, first_names, read_pieces
from recsys.ingest.formats.opening import input_files, opened
from recsys.ingest.nested import Path, dotted, paths_of, unnested
from recsys.ingest.where import (
    DOUBT,
    WANTED,
    FileCondition,
    explaining_where,
    filtered_table,
    quoted,
    refusing_doubts,
)
from recsys.spark.tasks import run_tasks

# Below these sizes, starting tasks takes longer than reading on the driver.
DRIVER_BYTES, DRIVER_BYTES_FOR_SQL = 32 * 2**20, 2**20
MIN_PART_BYTES, MAX_PART_BYTES = 8 * 2**20, 128 * 2**20
OPENING_BYTES = 2**17
"""What can be read in the time that it takes to open a file."""
_DOUBT_CELL = -1  # no column of a table goes by a position

T = TypeVar("T")
Spark = Callable[[], SparkSession]
"""Starts the session, which takes seconds."""
Batches = Iterable[pa.RecordBatch]


class Scan(ABC):
    """An input whose columns are there. No row is read before `each_task`."""

    checker: RowChecker
    names: list[str]
    """The input's own columns."""

    def __init__(self, spark: Spark, spec: Input) -> None:
        self.spark, self.spec = spark, spec
        self.steps: list[Callable[[DataFrame], DataFrame]] = []
        """What Spark does to the checked rows. `where` adds WANTED."""

    def each_task(self, consume: Callable[[int, Batches], T]) -> list[T]:
        """What `consume` makes of each task's number and rows."""
        with explaining_where(self.spec, self.names):
            if (batches := self._on_driver()) is not None:
                if self.steps:
                    table = pa.Table.from_batches(batches, self.checker.schema)
                    rows = self.spark().createDataFrame(table if len(table) else [], self._schema)
                    batches = self._stepped(rows).toArrow().to_batches()
                return [consume(0, batches)]
            return self._on_executors(consume)

    def filtered_at_source(self) -> int:
        """The rows that `where` removed before they reached a task."""
        return 0

    def _stepped(self, rows: DataFrame) -> DataFrame:
        for step in self.steps:
            rows = step(rows)
        return rows

    def _on_driver(self) -> Batches | None:
        return None

    @property
    def _schema(self) -> StructType:
        return from_arrow_schema(self.checker.schema)

    @abstractmethod
    def _on_executors(self, consume: Callable[[int, Batches], T]) -> list[T]: ...

    def _through_sql(
        self,
        source: DataFrame,
        read: Callable[[Batches], Batches],
        consume: Callable[[int, Batches], T],
    ) -> list[T]:
        """`read` turns the batches of one of the source's tasks into checked rows."""
        if self.steps:
            return _collected(self._stepped(source.mapInArrow(read, self._schema)), consume)
        return _collected(source, lambda task, batches: consume(task, read(batches)))


def scan(spark: Spark, spec: Input, timezone: str) -> Scan:
    return FileScan(spark, spec, timezone) if spec.path else _TableScan(spark, spec, timezone)


class FileScan(Scan):
    def __init__(self, spark: Spark, spec: Input, timezone: str) -> None:
        super().__init__(spark, spec)
        self.files = input_files(spec)
        self.names = first_names(self.files, spec)
        carried: Mapping[str, tuple[Column, ...]] = {}
        if spec.where:
            with explaining_where(spec, self.names):
                condition = FileCondition(spark(), spec, self.names, timezone)
            self.steps, carried = [condition.judged], condition.carried
        self.checker = RowChecker(spec, timezone, carried)

    def _on_driver(self) -> Batches | None:
        if self.steps:  # Spark takes the rows whole, and compression may hide their size
            is_small = sum(file.size for file in self.files) <= DRIVER_BYTES_FOR_SQL
        else:
            is_small = sum(file.size + OPENING_BYTES for file in self.files) <= DRIVER_BYTES
        return (
            read_pieces(self.checker, [(file, None) for file in self.files]) if is_small else None
        )

    def _on_executors(self, consume: Callable[[int, Batches], T]) -> list[T]:
        spark, checker = self.spark(), self.checker
        cores = spark.sparkContext.defaultParallelism
        total = sum(file.size for file in self.files)
        count = cores * max(1, ceil(total / (cores * MAX_PART_BYTES)))
        pieces = _pieces(spark, self.files, self.spec, max(MIN_PART_BYTES, ceil(total / count)))
        pieces.sort(key=lambda each: each[1].start - each[1].end if each[1] else -each[0].size)
        tasks = range(min(count, len(pieces)))

        def of_task(task: int) -> Batches:
            return read_pieces(checker, pieces[task :: len(tasks)])

        def read(batches: Batches) -> Batches:
            numbers = (number for batch in batches for number in batch["id"].to_pylist())
            return chain.from_iterable(map(of_task, numbers))

        if self.steps:
            return self._through_sql(spark.range(0, len(tasks), 1, len(tasks)), read, consume)
        return run_tasks(spark, lambda task: consume(task, of_task(task)), tasks)


def _pieces(spark: SparkSession, files: list[File], spec: Input, size: int) -> list[Piece]:
    """Files of over `size` bytes are cut into parts, where each part can be read alone."""
    parts: dict[File, list[Part]] = {}
    texts: list[tuple[File, Part]] = []
    for file in (file for file in files if file.size > size):
        cuts = np.linspace(0, file.size, 1 + ceil(file.size / size), dtype=int).tolist()
        own = list(map(Part, cuts, cuts[1:]))
        with opened(file, spec) as found:
            if found.is_plain and found.format == "parquet":
                parts[file] = own
            elif found.is_plain and found.format in ("csv", "json") and _has_plain_ends(spec):
                texts += [(file, part) for part in own]
    counts: dict[File, dict[Part, int | None]] = {file: {} for file, _ in texts}
    found_lines = run_tasks(spark, partial(_counted, spec), texts)
    for (file, part), count in zip(texts, found_lines, strict=True):
        counts[file][part] = count
    for file, lines in counts.items():
        if None not in lines.values():
            before = accumulate((lines[part] or 0 for part in sorted(lines)), initial=0)
            parts[file] = [Part(*p[:2], n) for p, n in zip(sorted(lines), before, strict=False)]
    whole: list[Piece] = [(file, None) for file in files if file not in parts]
    return whole + [(file, part) for file, own in parts.items() for part in own]


def _has_plain_ends(spec: Input) -> bool:
    return "a\n".encode(spec.encoding).endswith(b"a\n")


def _counted(spec: Input, text: tuple[File, Part]) -> int | None:
    with suppress(InputError):  # reading the file whole will name the line
        return count_lines(text[0], spec, text[1])
    return None


def _collected(rows: DataFrame, work: Callable[[int, Batches], T]) -> list[T]:
    names = rows.columns

    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        context = TaskContext.get()
        assert context
        named = (pa.record_batch(batch.columns, names) for batch in batches)
        yield pa.record_batch([[pickle.dumps(work(context.partitionId(), named))]], ["result"])

    # mapInArrow would take a dot in a name for a struct's.
    numbered = rows.toDF(*map(str, range(len(names))))
    results = numbered.mapInArrow(run, "result binary").toArrow()["result"]
    return [pickle.loads(each) for each in results.to_pylist()]


class _TableScan(Scan):
    def __init__(self, spark: Spark, spec: Input, timezone: str) -> None:
        super().__init__(spark, spec)
        self._origin, found = f"table {spec.table}", False
        with suppress(AnalysisException):
            found = spark().catalog.tableExists(str(spec.table))
        if not found:
            raise InputError(
                f"{self._origin} is not in Spark's catalog. Check `table`. A folder needs a name "
                "there first: CREATE TABLE name USING its_format LOCATION 'folder'."
            )
        self._table = self._passing = table = spark().table(str(spec.table))
        steps = dict(_leaves(table.schema))
        self.names, doubt = dotted(list(steps)), None
        paths = paths_of([column for _, column in spec.columns.mapped()], list(steps), self._origin)
        if spec.where:
            with explaining_where(spec, self.names):
                self._passing, doubt = filtered_table(table, spec, self.names)
        # Spark selects as far as the first list, and the rest of the way is as in a file.
        cells = {path[: steps[path]]: f"cell_{at}" for at, path in enumerate(paths.values())}
        self._cells = [F.col(".".join(map(quoted, path))).alias(cells[path]) for path in cells]
        self._paths = {c: (cells[p[: steps[p]]], *p[steps[p] :]) for c, p in paths.items()}
        if doubt is not None:
            self._cells.append(doubt.alias(DOUBT))
            self._paths[_DOUBT_CELL] = (DOUBT,)
            self.steps = [lambda rows: refusing_doubts(rows.withColumn(WANTED, F.lit(True)), spec)]
        self.checker = RowChecker(spec, timezone, {} if doubt is None else {DOUBT: (_DOUBT_CELL,)})

    def filtered_at_source(self) -> int:
        return self._table.count() - self._passing.count() if self.spec.where else 0

    def _on_executors(self, consume: Callable[[int, Batches], T]) -> list[T]:
        checker, origin, paths = self.checker, self._origin, self._paths

        def read(batches: Batches) -> Batches:
            # A table's rows have no order, so all are numbered 0.
            rows = ((each.to_struct_array(), np.zeros(len(each), np.int64)) for each in batches)
            chunks = (unnested(origin, *each, paths, checker.spec.columns) for each in rows)
            return checker.check([(chunks, [])])

        return self._through_sql(self._passing.select(self._cells), read, consume)


def _leaves(struct: StructType, path: Path = (), steps: int = 0) -> Iterator[tuple[Path, int]]:
    """Each with the number of its steps up to the first list."""
    for field in struct:
        kind, own = field.dataType, (*path, field.name)
        first_list = steps or len(own) * isinstance(kind, ArrayType)
        while isinstance(kind, ArrayType):
            kind = kind.elementType
        if isinstance(kind, StructType):
            yield from _leaves(kind, own, first_list)
        else:
            yield own, first_list or len(own)
