"""The only module that touches Petastorm."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from pyspark.sql import SparkSession

from recsys.storage import Place, is_local, located, url_of

ROW_GROUP_MB = 32

# Petastorm calls pyarrow's older API throughout, which users can do nothing about.
warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")
warnings.filterwarnings("ignore", category=UserWarning, message="pkg_resources is deprecated")


@contextmanager
def materializing(spark: SparkSession, folder: Place, types: Mapping[str, str]) -> Iterator[None]:
    """Parquet written to `folder` inside this context becomes a Petastorm dataset."""
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import Unischema, UnischemaField

    columns = [UnischemaField(name, np.dtype(kind).type, ()) for name, kind in types.items()]
    schema, (filesystem, _) = Unischema("Rows", columns), located(folder)
    factory = None if is_local(folder) else lambda: filesystem
    with materialize_dataset(spark, url_of(folder), schema, ROW_GROUP_MB, False, factory):
        yield


def read_batches(files: list[Place], columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    from petastorm import make_batch_reader

    # The thread pool can end early without an error, so read on this thread.
    with make_batch_reader(
        [url_of(file) for file in files],
        schema_fields=columns,
        reader_pool_type="dummy",
        shuffle_row_groups=False,
        filesystem=None if is_local(files[0]) else located(files[0])[0],
    ) as reader:
        for batch in reader:
            yield batch._asdict()
