"""The published tables, computed on the executors."""

from collections.abc import Callable, Iterable
from datetime import date
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from recsys import columns as c
from recsys.data.state import join_parts
from recsys.etl.store import ITEM_TEXT_TYPES, FeatureStore
from recsys.serving.artifact import Artifact
from recsys.serving.recommender import PUBLISHED, Recommender
from recsys.spark import release_memory
from recsys.spark.tasks import run_tasks
from recsys.storage import Place, remove_tree, write_from_task

TASKS_PER_CORE = 16


def list_tables(artifact: Artifact) -> dict[str, tuple[list[str], list[str]]]:
    """For each table of users' lists: the lists that it holds, and its columns."""
    default = [c.USER, c.ITEM, c.RANK, c.SCORE, c.BASIS, c.REASON]
    rated = [c.PREDICTED_RATING] * artifact.has("rater")
    named = [name for name in PUBLISHED.names if name != c.PREDICTED_RATING]
    return {
        c.RECOMMENDATIONS: ([c.RECOMMENDATIONS], default + rated),
        c.LISTS: (artifact.index.published, named),
    }


def write_lists(
    spark: SparkSession | None,
    recommender: Recommender,
    table: Callable[[str], Place],
    run_id: str,
    as_of: date | None,
) -> None:
    """The `list_tables`, a file for each bucket of users. Without Spark, from this process.

    `table` gives the folder for a table's name.
    """
    model, buckets = recommender.artifact.folder, range(recommender.index.n_buckets)
    tables = {table(name): held for name, held in list_tables(recommender.artifact).items()}

    def write(loaded: Recommender, own: Iterable[int]) -> None:
        for bucket in own:
            rows = pa.Table.from_batches(loaded.published(bucket), PUBLISHED)
            for folder, (lists, columns) in tables.items():
                held = rows.filter(pc.field(c.LIST).isin(lists)).select(columns)
                if len(held) or not bucket:
                    write_part(held, folder, run_id, as_of, bucket)

    for folder in tables:
        remove_tree(folder)
    if spark is None:
        write(recommender, buckets)
        return
    release_memory()  # what training left, which local tasks could use
    count = min(len(buckets), spark.sparkContext.defaultParallelism * TASKS_PER_CORE)
    shares = [buckets[task::count] for task in range(count)]
    run_tasks(spark, lambda own: write(_loaded(model), own), shares)


def write_part(
    rows: pa.Table, folder: Place, run_id: str, as_of: date | None, number: int = 0
) -> None:
    """One file of a published table."""
    for name, value in {c.RUN_ID: run_id, c.AS_OF: as_of}.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    write_from_task(rows, folder / f"part-{number:05}.parquet")


def write_item_topics(store: FeatureStore, folder: Place, run_id: str, as_of: date | None) -> None:
    remove_tree(folder)
    # It begins with no rows, so that the table has its columns even if no item has a text.
    for number, rows in enumerate(chain([join_parts([], ITEM_TEXT_TYPES)], store.item_text())):
        if (is_topic := rows["is_topic"]).any() or not number:
            shares = {
                c.ITEM: store.index.items[c.ITEM].take(rows[c.ITEM][is_topic]),
                c.TOPIC: rows["feature"][is_topic],
                c.WEIGHT: rows["count"][is_topic].astype(np.float64).round(4),
            }
            write_part(pa.table(shares), folder, run_id, as_of, number)


@lru_cache(1)
def _loaded(model: Place) -> Recommender:
    return Recommender(model)
