"""Run the readers and checks on the executors: an input becomes a DataFrame of checked rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from recsys.config.inputs import Input
from recsys.errors import InputError
from recsys.ingest.checking import RowChecker
from recsys.ingest.chunks import Chunk
from recsys.ingest.files import format_of, list_files
from recsys.ingest.formats import names_in, read_chunks
from recsys.ingest.names import locate
from recsys.ingest.where import (
    DOUBT,
    WANTED,
    FileCondition,
    explaining_where,
    filtered_table,
    quoted,
    refusing_doubts,
)
from recsys.storage import Place

PART_BYTES = 64 * 2**20
_DOUBT_CELL = -1  # no column of a table goes by a position


@dataclass(frozen=True)
class Scan:
    rows: DataFrame
    """The checker's columns, and WANTED: whether the row passes `where`."""
    keys: list[str]
    names: list[str]
    """The input's own columns."""
    unfiltered: DataFrame | None = None
    """A table before `where`, which Spark applies while it reads."""


def scan(spark: SparkSession, spec: Input, timezone: str) -> Scan:
    if spec.path:
        return _scan_files(spark, spec, [f.place for f in list_files(spec.path)], timezone)
    return _scan_table(spark, spec, timezone)


def file_checker(
    spark: Callable[[], SparkSession], spec: Input, files: list[Place], timezone: str
) -> tuple[RowChecker, FileCondition | None, list[str]]:
    """For the files' rows, with the `where` that judges them and the files' own columns."""
    file, names = next(((f, names) for f in files if (names := names_in(f, spec))), (None, []))
    if file is None:
        raise InputError(f"{spec.path} has no rows. Check `path` and `format`.")
    if format_of(file, spec) != "csv":
        locate([column for _, column in spec.columns.mapped()], names, file)
    with explaining_where(spec, names):
        condition = FileCondition(spark(), spec, names, timezone) if spec.where else None
    return RowChecker(spec, timezone, condition.carried if condition else {}), condition, names


def _scan_files(spark: SparkSession, spec: Input, files: list[Place], timezone: str) -> Scan:
    checker, condition, names = file_checker(lambda: spark, spec, files, timezone)
    tasks = _share_out(files, spec, spark.sparkContext.defaultParallelism)

    def read(task_numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for task in [number for batch in task_numbers for number in batch["id"].to_pylist()]:
            for file, unit, part, parts in tasks[task]:
                chunks = read_chunks(file, spec, checker.wanted, part, parts)
                yield from checker.check(chunks, f"{file}, {unit}")

    rows = spark.range(0, len(tasks), 1, len(tasks)).mapInArrow(
        read, from_arrow_schema(checker.schema)
    )
    with explaining_where(spec, names):
        rows = condition.judged(rows) if condition else rows.withColumn(WANTED, F.lit(True))
    return Scan(rows, checker.keys, names)


def _share_out(
    files: list[Place], spec: Input, cores: int
) -> list[list[tuple[Place, str, int, int]]]:
    """For each task its (file, word for a row, part, parts). Small files share a task."""
    pieces, total = [], 0
    for size, file in sorted(
        ((file.stat().st_size, file) for file in files), key=lambda pair: -pair[0]
    ):
        is_parquet = format_of(file, spec) == "parquet"
        parts = 1 + size // PART_BYTES if is_parquet else 1
        pieces += [(file, "row" if is_parquet else "line", part, parts) for part in range(parts)]
        total += size
    count = min(len(pieces), max(cores, total // PART_BYTES))
    return [pieces[task::count] for task in range(count)]


def _leaves(struct: StructType, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in struct:
        if isinstance(field.dataType, StructType):
            yield from _leaves(field.dataType, (*path, field.name))
        else:
            yield (*path, field.name)


def _scan_table(spark: SparkSession, spec: Input, timezone: str) -> Scan:
    origin = f"table {spec.table}"
    try:
        found = spark.catalog.tableExists(str(spec.table))
    except AnalysisException:
        found = False
    if not found:
        raise InputError(
            f"{origin} is not in Spark's catalog. Check `table`. A folder needs a name there "
            "first: CREATE TABLE name USING its_format LOCATION 'folder'."
        )
    table = spark.table(str(spec.table))
    leaves = list(_leaves(table.schema))
    names = [".".join(leaf) for leaf in leaves]
    positions = locate((column for _, column in spec.columns.mapped()), names, origin)
    selected = {each: F.col(".".join(map(quoted, leaves[at]))) for each, at in positions.items()}
    with explaining_where(spec, names):
        passing, doubt = filtered_table(table, spec, names) if spec.where else (table, None)
        if doubt is not None:
            selected[_DOUBT_CELL] = doubt
        cells = passing.select([c.alias(f"cell_{at}") for at, c in enumerate(selected.values())])
    checker = RowChecker(spec, timezone, {} if doubt is None else {DOUBT: _DOUBT_CELL})
    wanted = list(selected)

    def check(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # A table's rows have no order, so all are numbered 0.
        chunks = (
            Chunk(dict(zip(wanted, batch.columns, strict=True)), [0] * len(batch))
            for batch in batches
        )
        return checker.check(chunks, origin)

    rows = cells.mapInArrow(check, from_arrow_schema(checker.schema)).withColumn(
        WANTED, F.lit(True)
    )
    rows = rows if doubt is None else refusing_doubts(rows, spec)
    return Scan(rows, checker.keys, names, table if spec.where else None)
