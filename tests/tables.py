"""Rows of a test as the Spark stages take them."""

import pyarrow as pa

from recsys.spark.tasks import Tables


def tables_of(spark, rows, tasks=3):
    """From a DataFrame or an Arrow table. Each task has two tables."""
    rows = pa.table(rows).replace_schema_metadata()
    pieces = [rows.take(list(range(n, len(rows), 2 * tasks))) for n in range(2 * tasks)]
    return Tables(spark, [pieces[n::tasks] for n in range(tasks)], lambda own: own or [rows[:0]])


def by_user(spark, rows):
    return tables_of(spark, rows).shuffle(lambda own: own["user"].to_numpy(), 4)
