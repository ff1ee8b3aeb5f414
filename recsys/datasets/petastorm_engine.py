"""The only module that touches Petastorm."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
from pyarrow.filesystem import DaskFileSystem, LocalFileSystem
from pyspark import RDD
from pyspark.sql import SparkSession

from recsys.storage import Place, is_local, located, url_of

with warnings.catch_warnings(action="ignore"):
    from petastorm import make_batch_reader
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import Unischema, UnischemaField

ROW_GROUP_MB = 32

# Petastorm calls pyarrow's older API throughout, which users can do nothing about.
warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")


class _OldStyleFileSystem(DaskFileSystem):
    """Petastorm needs pyarrow's old datasets, which only come with this kind of file system."""

    def __init__(self, place: Place) -> None:
        self.fs = located(place)[0]

    def isdir(self, path: str) -> bool:
        return self.fs.isdir(path)

    def isfile(self, path: str) -> bool:
        return self.fs.isfile(path)


class _WithFewTasks:
    """What Petastorm uses of a session. It would read each file's footer in a task of its own,
    which takes twice as long as writing the files.
    """

    def __init__(self, spark: SparkSession) -> None:
        self._context = spark.sparkContext
        self.sparkContext, self._jsc = self, self._context._jsc

    def parallelize(self, files: list[str], n_tasks: int) -> "RDD[str]":
        return self._context.parallelize(files, min(n_tasks, self._context.defaultParallelism))


@contextmanager
def materializing(spark: SparkSession, folder: Place, types: Mapping[str, str]) -> Iterator[None]:
    """Parquet written to `folder` inside this context becomes a Petastorm dataset."""
    columns = [UnischemaField(name, np.dtype(kind).type, ()) for name, kind in types.items()]
    schema = Unischema("Rows", columns)
    # With Petastorm's default for local files, each task would spend a second importing it.
    factory = LocalFileSystem if is_local(folder) else partial(_OldStyleFileSystem, folder)
    with materialize_dataset(
        _WithFewTasks(spark), url_of(folder), schema, ROW_GROUP_MB, False, factory
    ):
        yield


def read_batches(files: list[Place], columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    # The thread pool can end early without an error, so read on this thread.
    with make_batch_reader(
        [url_of(file) for file in files],
        schema_fields=columns,
        reader_pool_type="dummy",
        shuffle_row_groups=False,
        filesystem=None if is_local(files[0]) else _OldStyleFileSystem(files[0]),
    ) as reader:
        for batch in reader:
            yield batch._asdict()
