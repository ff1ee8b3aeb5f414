"""Read a list of ids that a setting names, with the checks of any other input."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys.config.inputs import Input
from recsys.errors import InputError
from recsys.ingest.checking import NUMBER, ORIGIN, PROBLEM, place
from recsys.ingest.scanning import WANTED, scan
from recsys.ingest.where import explaining_where


def read_ids(spark: SparkSession, spec: Input, column: str, timezone: str) -> DataFrame:
    found = scan(spark, spec, timezone)
    rows = found.rows.where(WANTED)
    with explaining_where(spec, found.names):
        first_bad = rows.where(F.col(PROBLEM).isNotNull()).orderBy(ORIGIN, NUMBER).take(1)
    for bad in first_bad:
        raise InputError(f"{place(bad[ORIGIN], bad[NUMBER])}: {bad[PROBLEM]}")
    return rows.select(column)


def count_rows(spark: SparkSession, spec: Input) -> int:
    """Whether or not they pass `where`."""
    return scan(spark, spec.model_copy(update={"where": None}), "UTC").rows.count()
