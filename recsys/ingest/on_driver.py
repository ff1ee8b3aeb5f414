"""Read an input with a row per item or user as an Arrow table, without Spark where that can be."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from recsys.config.inputs import Input
from recsys.ingest.checking import ATTRIBUTE, PROBLEM
from recsys.ingest.files import list_files
from recsys.ingest.formats import read_chunks
from recsys.ingest.ids import count_rows, read_ids
from recsys.ingest.reading import read_unique
from recsys.ingest.saved import ATTRIBUTES, InputCounts
from recsys.ingest.scanning import file_checker
from recsys.ingest.where import WANTED, explaining_where
from recsys.storage import Place

Spark = Callable[[], SparkSession]
"""Starts the session, which takes seconds."""
MAX_BYTES = 32 * 2**20


def keyed_rows(
    spark: Spark, name: str, spec: Input, key: str, timezone: str, folder: Place
) -> tuple[pa.Table, InputCounts]:
    """One row per `key`, with a column for each mapped key, such as `attributes.brand`.

    Bad or repeated rows are dealt with as by `read_inputs`, in `folder`.
    """
    rows, filtered = _clean_rows(spark, spec, timezone) or (None, 0)
    if rows and pc.count_distinct(rows[key]).as_py() == len(rows):
        return rows, InputCounts(len(rows), filtered=filtered)
    saved, counts = read_unique(spark(), name, spec, key, timezone, folder)
    columns = {
        each: F.col(ATTRIBUTES)[each.removeprefix(ATTRIBUTE)] if ATTRIBUTE in each else F.col(each)
        for each, _ in spec.columns.mapped()
    }
    return saved.select([column.alias(each) for each, column in columns.items()]).toArrow(), counts


def distinct_ids(spark: Spark, spec: Input, column: str, timezone: str) -> tuple[pa.Array, int]:
    """The ids that pass `where`, and the count of rows whether or not they do."""
    if found := _clean_rows(spark, spec, timezone):
        ids = pc.unique(found[0][column])
        return ids, len(found[0]) + found[1] if spec.where else len(ids)
    ids = pc.unique(read_ids(spark(), spec, column, timezone).toArrow()[column])
    return ids, count_rows(spark(), spec) if spec.where else len(ids)


def _clean_rows(spark: Spark, spec: Input, timezone: str) -> tuple[pa.Table, int] | None:
    """The rows that pass `where`, and how many do not. None unless all is small and in order."""
    if not spec.path:
        return None
    files = [file.place for file in list_files(spec.path)]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        return None
    checker, condition, names = file_checker(spark, spec, files, timezone)
    chunks = (read_chunks(file, spec, checker.wanted) for file in files)
    batches = [batch for own in chunks for batch in checker.check(own, str(spec.path))]
    rows = every = pa.Table.from_batches(batches, checker.schema)
    if condition and len(every):
        with explaining_where(spec, names):
            frame = spark().createDataFrame(every, from_arrow_schema(checker.schema))
            rows = condition.judged(frame).where(WANTED).toArrow()
    if rows[PROBLEM].null_count < len(rows):
        return None
    return rows.select(checker.keys), len(every) - len(rows)
