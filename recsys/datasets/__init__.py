"""Training sets: written by Spark and read back by workers, through Petastorm if it is installed.

Without it the same rows are plain Parquet, read by pyarrow.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys.data.state import BUCKET
from recsys.errors import CrossloopError
from recsys.storage import Place, file_sizes, remove_tree, spark_url

ENGINE = "petastorm" if find_spec("petastorm") else "pyarrow"
_SPARK_TYPES = {"i4": "int", "f4": "float", "f8": "double", "?": "boolean"}


class _NoRows(Exception):
    """Leaves Petastorm's context early, because it cannot describe a dataset without files."""


def write_dataset(
    rows: DataFrame,
    folder: Place,
    types: Mapping[str, str],
    bucket: Column | None = None,
    order: Sequence[str] = (),
) -> int:
    """Returns the row count. A partition writes one file per `bucket`, sorted by `order`."""
    remove_tree(folder)
    rows = rows.select(*(F.col(name).cast(_SPARK_TYPES[kind]) for name, kind in types.items()))
    writer = rows.write
    if bucket is not None:
        in_order = rows.withColumn(BUCKET, bucket).sortWithinPartitions(BUCKET, *order)
        writer = in_order.write.partitionBy(BUCKET)
    describing: AbstractContextManager[None] = nullcontext()
    if ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import materializing

        describing = materializing(rows.sparkSession, folder, types)
    with suppress(_NoRows), describing:
        writer.option("maxRecordsPerFile", 0).parquet(spark_url(folder))
        counts = _drop_empty_files_and_count(folder)
        if not counts:
            raise _NoRows
    _row_counts(folder).write_text(json.dumps(counts))
    return sum(counts.values())


def count_rows(folder: Place, buckets: Collection[int] | None = None) -> int:
    return sum(_rows_by_file(folder, buckets).values())


def read_dataset(
    folder: Place, types: Mapping[str, str], buckets: Collection[int] | None = None
) -> dict[str, np.ndarray]:
    """Every column as one array, of all rows or some buckets. A file's rows keep their order."""
    n_rows, filled = count_rows(folder, buckets), 0
    columns = {name: np.empty(n_rows, kind) for name, kind in types.items()}
    for batch in dataset_batches(folder, list(types), buckets):
        rows = slice(filled, filled := filled + _length(batch))
        for name, column in columns.items():
            column[rows] = batch[name]
    return columns


def dataset_batches(
    folder: Place, columns: list[str], buckets: Collection[int] | None = None
) -> Iterator[Mapping[str, np.ndarray]]:
    """The rows of `read_dataset`, a row group at a time."""
    counts = _rows_by_file(folder, buckets)
    files, written, read = [folder / name for name in counts], sum(counts.values()), 0
    batches = _parquet_batches(files, columns)
    if files and ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import read_batches

        batches = read_batches(files, columns)
    try:
        for batch in batches:
            if (read := read + _length(batch)) <= written:
                yield batch
        if read == written:
            return
        problem = f"{read} of {written} rows could be read"
    except (OSError, pa.ArrowInvalid) as error:
        problem = str(error)
    raise CrossloopError(f"The dataset {folder} is damaged: {problem}. Run again.")


def open_dataset(spark: SparkSession, folder: Place, types: Mapping[str, str]) -> DataFrame:
    schema = ", ".join(f"`{name}` {_SPARK_TYPES[kind]}" for name, kind in types.items())
    if not folder.exists():
        return spark.createDataFrame([], schema).limit(0)
    return spark.read.schema(schema).parquet(spark_url(folder)).select(*types)


def _row_counts(folder: Place) -> Place:
    return folder.with_suffix(".json")


def _rows_by_file(folder: Place, buckets: Collection[int] | None) -> dict[str, int]:
    counts = json.loads(_row_counts(folder).read_text()) if folder.exists() else {}
    if buckets is None:
        return counts
    wanted = {f"{BUCKET}={bucket}" for bucket in buckets}
    return {name: rows for name, rows in counts.items() if name.split("/")[0] in wanted}


def _length(batch: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(batch.values())))


def _parquet_batches(files: list[Place], columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    for file in files:
        with file.open("rb") as stream:
            parquet = pq.ParquetFile(stream)
            for group in range(parquet.num_row_groups):
                table = parquet.read_row_group(group, columns)
                yield {name: table[name].to_numpy() for name in columns}


def _drop_empty_files_and_count(folder: Place) -> dict[str, int]:
    counts = {}
    for name in file_sizes(folder):
        with (folder / name).open("rb") as stream:
            counts[name] = pq.read_metadata(stream).num_rows
        if not counts[name]:
            (folder / name).unlink()
    return {name: rows for name, rows in counts.items() if rows}
