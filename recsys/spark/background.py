"""Give the executors work while the driver is busy with its own."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar
from uuid import uuid4

from pyspark.sql import SparkSession

ResultT = TypeVar("ResultT")
CANCEL_EVERY_SECONDS = 0.2


@contextmanager
def in_background(spark: SparkSession, work: Callable[[], ResultT]) -> Iterator[Future[ResultT]]:
    """The block ends when `work` has. If the block fails, the Spark jobs of `work` are stopped."""
    context, tag = spark.sparkContext, uuid4().hex

    def tagged() -> ResultT:
        context.addJobTag(tag)
        return work()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(tagged)
        try:
            yield future
            future.result()
        finally:
            while not future.done():  # it may be between two jobs
                context.cancelJobsWithTag(tag)
                wait([future], CANCEL_EVERY_SECONDS)
