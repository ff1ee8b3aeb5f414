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

from recsys.data.state import BUCKET, join_parts
from recsys.errors import CrossloopError
from recsys.storage import Place, file_sizes, read_table, remove_tree, spark_url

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


def read_dataset(
    folder: Place, types: Mapping[str, str], buckets: Collection[int] | None = None
) -> dict[str, np.ndarray]:
    """Every column as one array, of all rows or some buckets. A file's rows keep their order."""
    counts = json.loads(_row_counts(folder).read_text()) if folder.exists() else {}
    if buckets is not None:
        wanted = {f"{BUCKET}={bucket}" for bucket in buckets}
        counts = {name: rows for name, rows in counts.items() if name.split("/")[0] in wanted}
    files, written = [folder / name for name in counts], sum(counts.values())
    batches = _parquet_batches(files, list(types))
    if files and ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import read_batches

        batches = read_batches(files, list(types))
    try:
        columns = join_parts(list(batches), types)
        if all(len(column) == written for column in columns.values()):
            return columns
        problem = f"{len(next(iter(columns.values())))} of {written} rows could be read"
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


def _parquet_batches(files: list[Place], columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    for file in files:
        table = read_table(file, columns)
        yield {name: table[name].to_numpy() for name in columns}


def _drop_empty_files_and_count(folder: Place) -> dict[str, int]:
    counts = {}
    for name in file_sizes(folder):
        with (folder / name).open("rb") as stream:
            counts[name] = pq.read_metadata(stream).num_rows
        if not counts[name]:
            (folder / name).unlink()
    return {name: rows for name, rows in counts.items() if rows}
