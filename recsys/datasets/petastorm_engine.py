"""The only module that touches Petastorm."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from pyspark.sql import SparkSession

ROW_GROUP_MB = 32

# Petastorm calls pyarrow's older API throughout, which users can do nothing about.
warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")
warnings.filterwarnings("ignore", category=UserWarning, message="pkg_resources is deprecated")


@contextmanager
def materializing(spark: SparkSession, url: str, types: Mapping[str, str]) -> Iterator[None]:
    """Parquet written to `url` inside this context becomes a Petastorm dataset."""
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import Unischema, UnischemaField

    columns = [UnischemaField(name, np.dtype(kind).type, ()) for name, kind in types.items()]
    with materialize_dataset(spark, url, Unischema("Rows", columns), ROW_GROUP_MB):
        yield


def read_batches(url: str, columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    from petastorm import make_batch_reader

    with warnings.catch_warnings():
        # It advises make_reader, which goes row by row.
        warnings.filterwarnings("ignore", message="Please use make_reader")
        # The thread pool can end early without an error, so read on this thread.
        reader = make_batch_reader(
            url, schema_fields=columns, reader_pool_type="dummy", shuffle_row_groups=False
        )
    with reader:
        for batch in reader:
            yield batch._asdict()
