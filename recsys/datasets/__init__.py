"""Training sets: written by Spark and read back by workers, through Petastorm if it is installed.

Without it the same rows are plain Parquet, read by pyarrow.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys.columns import USER
from recsys.errors import CrossloopError
from recsys.recommender.state import BUCKET, join_parts

ENGINE = "petastorm" if find_spec("petastorm") else "pyarrow"
MANIFEST = "_manifest.json"
_SPARK_TYPES = {"i4": "int", "f4": "float", "f8": "double", "?": "boolean"}


class _NoRows(Exception):
    """Leaves Petastorm's context early, because it cannot describe a dataset without files."""


def spark_url(path: Path) -> str:
    # Not Path.as_uri(): Spark would take its %20 literally.
    return f"file://{path}"


def write_dataset(
    rows: DataFrame,
    folder: Path,
    types: Mapping[str, str],
    n_buckets: int | None = None,
    order: Sequence[str] = (),
) -> int:
    """Returns the row count. With `n_buckets`, a bucket of users is one file, sorted by `order`."""
    shutil.rmtree(folder, ignore_errors=True)
    rows = rows.select(*(F.col(name).cast(_SPARK_TYPES[kind]) for name, kind in types.items()))
    writer = rows.write
    if n_buckets:
        bucketed = rows.withColumn(BUCKET, F.col(USER) % n_buckets)
        in_order = bucketed.repartition(BUCKET)
        writer = in_order.sortWithinPartitions(BUCKET, *order).write.partitionBy(BUCKET)
    describing: AbstractContextManager[None] = nullcontext()
    if ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import materializing

        describing = materializing(rows.sparkSession, spark_url(folder), types)
    with suppress(_NoRows), describing:
        writer.option("maxRecordsPerFile", 0).parquet(spark_url(folder))
        count = _drop_empty_files_and_count(folder)
        if not count:
            raise _NoRows
    (folder / MANIFEST).write_text(json.dumps({"rows": count, "engine": ENGINE}))
    return count


def read_dataset(folder: Path, types: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Every column as one array. Rows keep their order within each file."""
    if not folder.exists():
        return join_parts([], types)
    manifest = json.loads((folder / MANIFEST).read_text())
    batches = _parquet_batches(folder, list(types))
    if manifest["rows"] and manifest["engine"] == ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import read_batches

        batches = read_batches(spark_url(folder), list(types))
    try:
        columns = join_parts(list(batches), types)
        problem = f"{len(next(iter(columns.values())))} of {manifest['rows']} rows could be read"
        if all(len(column) == manifest["rows"] for column in columns.values()):
            return columns
    except (OSError, pa.ArrowInvalid) as error:
        problem = str(error)
    raise CrossloopError(f"The dataset {folder} is damaged: {problem}. Run again with --full.")


def open_dataset(spark: SparkSession, folder: Path, types: Mapping[str, str]) -> DataFrame:
    schema = ", ".join(f"`{name}` {_SPARK_TYPES[kind]}" for name, kind in types.items())
    if not folder.exists():
        return spark.createDataFrame([], schema).limit(0)
    return spark.read.schema(schema).parquet(spark_url(folder)).select(*types)


def _parquet_batches(folder: Path, columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    for file in sorted(folder.rglob("*.parquet")):
        table = pq.ParquetFile(file).read(columns)
        yield {name: table[name].to_numpy() for name in columns}


def _drop_empty_files_and_count(folder: Path) -> int:
    counts = {file: pq.read_metadata(file).num_rows for file in folder.rglob("*.parquet")}
    for file, count in counts.items():
        if not count:
            file.unlink()
    return sum(counts.values())
