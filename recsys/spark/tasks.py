"""Arrow tables that Spark's tasks read, transform and shuffle.

Spark schedules the tasks and moves bytes between them. Rows never enter the JVM, whose work on
each would take several times as long as all the rest.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib import import_module
from itertools import groupby
from math import ceil
from operator import itemgetter
from typing import Any, Self, TypeVar
from zipimport import zipimporter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark import RDD
from pyspark.sql import SparkSession

from recsys.memory import release_own_memory
from recsys.storage import Place, file_sizes

ROWS_AT_ONCE, BYTES_AT_ONCE = 2**20, 2**26
"""A table is handed on when it has either."""
FILE_BYTES_PER_TASK = 2**25
JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")


def run_tasks(
    spark: SparkSession, work: Callable[[JobT], ResultT], jobs: Sequence[JobT]
) -> list[ResultT]:
    """A task for each job. One may be tried twice, so it must write the same files each time."""
    return _one_each(spark, jobs).map(partial(_tidily, work)).collect() if jobs else []


def warm_up(spark: SparkSession, module: str) -> None:
    """Start a process for each core, and import what its tasks will need."""
    run_tasks(
        spark, lambda _: bool(import_module(module)), range(spark.sparkContext.defaultParallelism)
    )


@dataclass(frozen=True)
class Tables:
    """Rows in no order. `read` gives a task's tables from its part, and an empty one from ()."""

    spark: SparkSession
    parts: Sequence[Sequence[Any]]
    read: Callable[[Sequence[Any]], Iterable[pa.Table]]
    file_bytes: int = 0

    @classmethod
    def of_files(cls, spark: SparkSession, folder: Place | None, schema: pa.Schema) -> Self:
        """Of a folder of Parquet files, or None for no rows. A column that they lack is null."""
        sizes = {folder / name: size for name, size in file_sizes(folder).items()} if folder else {}
        files, cores = sorted(sizes, key=sizes.__getitem__), spark.sparkContext.defaultParallelism
        total = sum(sizes.values())
        count = min(cores * ceil(total / FILE_BYTES_PER_TASK / cores), len(files))
        parts = [files[task::count] for task in range(count)]
        return cls(spark, parts, partial(_read, schema), total)

    def map(self, transform: Callable[[pa.Table], pa.Table]) -> Self:
        read = self.read
        return replace(self, read=lambda part: map(transform, read(part)))

    def filter(self, is_kept: Callable[[pa.Table], Any]) -> Self:
        """By a mask of each table's rows."""
        return self.map(lambda rows: rows.filter(is_kept(rows)))

    def empty(self) -> pa.Table:
        return pa.concat_tables(self.read(()))

    def reduce(
        self, summarise: Callable[[pa.Table], ResultT], merge: Callable[[ResultT, ResultT], ResultT]
    ) -> ResultT:
        """The merged summaries of all tables, which may be merged in any order."""
        read = self.read

        def of_part(part: Sequence[Any]) -> ResultT:
            return reduce(merge, map(summarise, read(part)))

        if not self.parts:
            return of_part(())
        return _one_each(self.spark, self.parts).map(partial(_tidily, of_part)).treeReduce(merge)

    def collect(self) -> pa.Table:
        read = self.read
        found = run_tasks(self.spark, lambda part: list(map(_packed, read(part))), self.parts)
        return _joined(each for own in found for each in own) if found else self.empty()

    def shuffle(self, key: Callable[[pa.Table], np.ndarray], count: int) -> "Partitions":
        """Each row goes to the partition `key` modulo `count`."""
        read = self.read

        def split(part: Sequence[Any]) -> Iterator[tuple[int, bytes]]:
            for rows in read(part):
                # NumPy sorts 16 bits in linear time.
                partition = (key(rows) % count).astype(np.min_scalar_type(count))
                sizes = np.bincount(partition)
                rows, ends = rows.take(np.argsort(partition, kind="stable")), sizes.cumsum()
                for number in np.flatnonzero(sizes).tolist():
                    yield number, _packed(rows[ends[number] - sizes[number] : ends[number]])
            _tidy_up()

        pieces = _one_each(self.spark, self.parts or [()]).flatMap(split)
        return Partitions(self.spark, pieces.partitionBy(count, int), max(len(self.parts), 1))


@dataclass(frozen=True)
class Partitions:
    """Shuffled once, however often they are worked on."""

    spark: SparkSession
    _pieces: RDD
    _n_parts: int

    def each(self, work: Callable[[int, pa.Table], ResultT]) -> list[ResultT]:
        """What `work` makes of the number and the rows of each partition that has any."""
        found = self._pieces.mapPartitions(partial(_tidily, partial(_worked, work)))
        return found.collect()

    def each_group(
        self, transform: Callable[[pa.Table], pa.Table], work: Callable[[int, pa.Table], None]
    ) -> None:
        """`work` gets a number and several transformed partitions, about as much as a task read."""

        def run(number: int, pieces: Iterable[tuple[int, bytes]]) -> list[None]:
            found = _worked(lambda _, rows: transform(rows), pieces)
            return [_tidily(partial(work, number), pa.concat_tables(found))] if found else []

        self._pieces.coalesce(self._n_parts).mapPartitionsWithIndex(run).collect()


def with_columns(rows: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Each is added, or takes the place of the one with its name."""
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | dict(columns))


def columns_of(rows: pa.Table) -> dict[str, np.ndarray]:
    return {name: rows[name].to_numpy() for name in rows.column_names}


def counts_of(rows: pa.Table, column: str) -> pa.Table:
    """Each value of the column, and its `count`."""
    return pa.table(pc.value_counts(rows[column]).flatten(), [column, "count"])


def _worked(
    work: Callable[[int, pa.Table], ResultT], pieces: Iterable[tuple[int, bytes]]
) -> list[ResultT]:
    by_partition = groupby(pieces, itemgetter(0))
    return [work(number, _joined(piece for _, piece in own)) for number, own in by_partition]


def _one_each(spark: SparkSession, jobs: Sequence[Any]) -> RDD:
    return spark.sparkContext.parallelize(list(jobs), len(jobs))


def _tidily(work: Callable[[JobT], ResultT], job: JobT) -> ResultT:
    result = work(job)
    _tidy_up()
    return result


def _tidy_up() -> None:
    release_own_memory()  # a task's process lives on, and would keep all that it once needed
    # Before each task, Python 3.11 would read Spark's archives again, once for each of these.
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimporter):
            del sys.path_importer_cache[path]


def _read(schema: pa.Schema, files: Sequence[Place]) -> Iterator[pa.Table]:
    waiting, n_rows, n_bytes = [schema.empty_table()], 0, 0
    for file in files:
        with file.open("rb") as stream:
            parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            present = [name for name in schema.names if name in parquet.schema_arrow.names]
            for group in range(parquet.num_row_groups):
                if n_rows >= ROWS_AT_ONCE or n_bytes >= BYTES_AT_ONCE:
                    yield pa.concat_tables(waiting)
                    waiting, n_rows, n_bytes = [], 0, 0
                rows = parquet.read_row_group(group, present, use_threads=False)
                n_rows, n_bytes = n_rows + len(rows), n_bytes + rows.nbytes
                columns = [
                    rows[each.name] if each.name in present else pa.nulls(len(rows), each.type)
                    for each in schema
                ]
                waiting.append(pa.table(columns, schema=schema))
    yield pa.concat_tables(waiting)


def _packed(rows: pa.Table) -> bytes:
    """Pickling a slice would take the whole table's buffers along."""
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, rows.schema) as writer:
        writer.write_table(rows)
    return content.getvalue().to_pybytes()


def _joined(pieces: Iterable[bytes]) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(each).read_all() for each in pieces)
