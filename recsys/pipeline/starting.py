"""Start Spark as suits the size of the inputs."""

from pathlib import Path

from pyspark.sql import SparkSession

from recsys.config.inputs import Input
from recsys.config.job import Config
from recsys.errors import InputError
from recsys.ingest.files import list_files
from recsys.spark import start_spark
from recsys.spark.compiler import SMALL_INPUT_BYTES, SMALL_JOB_DEFAULTS


def start_spark_for(inputs: list[Input], config: Config, log_file: Path) -> SparkSession:
    defaults = SMALL_JOB_DEFAULTS if _are_small(inputs) else {}
    return start_spark(log_file, defaults | config.spark_settings)


def _are_small(inputs: list[Input]) -> bool:
    """A table's size is not known."""
    files = (file for given in inputs if given.path for file in list_files(given.path))
    try:
        size = sum(file.size for file in files)
    except InputError:  # reading will say so, among all other problems
        return True
    return size < SMALL_INPUT_BYTES and not any(given.table for given in inputs)
