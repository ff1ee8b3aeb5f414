"""The only module that touches Petastorm."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from pyarrow.filesystem import DaskFileSystem, LocalFileSystem
from pyspark.sql import SparkSession

from recsys.storage import Place, is_local, located, url_of

with warnings.catch_warnings(action="ignore"):
    from petastorm import make_batch_reader
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import Unischema, UnischemaField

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


class _OnTheDriver:
    """What Petastorm uses of a session. It would read each file's footer in a task of its own,
    which takes twice as long as writing the files.
    """

    def __init__(self, spark: SparkSession) -> None:
        self.sparkContext, self._jsc = self, spark.sparkContext._jsc
        self._values: list[Any] = []

    def parallelize(self, files: list[str], n_tasks: int) -> Self:
        self._values = files
        return self

    def map(self, read_footer: Callable[[str], Any]) -> Self:
        with ThreadPoolExecutor() as pool:
            self._values = list(pool.map(read_footer, self._values))
        return self

    def collect(self) -> list[Any]:
        return self._values


@contextmanager
def materializing(spark: SparkSession, folder: Place, types: Mapping[str, str]) -> Iterator[None]:
    """Parquet written to `folder` inside this context becomes a Petastorm dataset."""
    columns = [UnischemaField(name, np.dtype(kind).type, ()) for name, kind in types.items()]
    schema = Unischema("Rows", columns)
    factory = LocalFileSystem if is_local(folder) else partial(_OldStyleFileSystem, folder)
    with materialize_dataset(_OnTheDriver(spark), url_of(folder), schema, None, False, factory):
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
