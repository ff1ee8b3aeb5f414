"""The published tables, computed on the executors."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from recsys import columns as c
from recsys.data.index import NUMBER
from recsys.etl.store import ITEM_TEXT, FeatureStore
from recsys.serving.artifact import Artifact
from recsys.serving.recommender import PUBLISHED, Recommender
from recsys.spark import release_memory
from recsys.storage import Place, make_folder, remove_tree, write_table

TASKS_PER_CORE = 4


def all_lists(spark: SparkSession, artifact: Artifact) -> DataFrame:
    """As PUBLISHED. Each bucket of users is scored in the same blocks, whichever task gets it."""
    model, n_buckets = artifact.folder, artifact.index.n_buckets  # tasks get only the folder

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for bucket in batch["id"].to_pylist():
                yield from _loaded(model).published(bucket)

    release_memory()  # what training left, which local tasks could use
    n_tasks = min(n_buckets, spark.sparkContext.defaultParallelism * TASKS_PER_CORE)
    buckets = spark.range(n_buckets, numPartitions=n_tasks)
    return buckets.mapInArrow(score, from_arrow_schema(PUBLISHED))


def list_tables(artifact: Artifact) -> dict[str, tuple[list[str], list[str]]]:
    """For each table that is cut from `all_lists`: the lists that it holds, and its columns."""
    default = [c.USER, c.ITEM, c.RANK, c.SCORE, c.BASIS, c.REASON]
    rated = [c.PREDICTED_RATING] * artifact.has("rater")
    named = [name for name in PUBLISHED.names if name != c.PREDICTED_RATING]
    return {
        c.RECOMMENDATIONS: ([c.RECOMMENDATIONS], default + rated),
        c.LISTS: (artifact.index.published, named),
    }


def write_lists(
    recommender: Recommender, table: Callable[[str], Place], run_id: str, as_of: date | None
) -> None:
    """The `list_tables`, from this process. `table` gives the folder for a table's name."""
    for name in list_tables(recommender.artifact):
        remove_tree(table(name))
    for bucket in range(recommender.index.n_buckets):
        rows = pa.Table.from_batches(recommender.published(bucket), PUBLISHED)
        for name, (lists, columns) in list_tables(recommender.artifact).items():
            own = rows.filter(pc.field(c.LIST).isin(lists)).select(columns)
            write_part(own, table(name), run_id, as_of, bucket)


def write_part(
    rows: pa.Table, folder: Place, run_id: str, as_of: date | None, number: int = 0
) -> None:
    """One file of a published table, from this process."""
    for name, value in {c.RUN_ID: run_id, c.AS_OF: as_of}.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    make_folder(folder)
    write_table(rows, folder / f"part-{number:05}.parquet")


def item_topics(spark: SparkSession, store: FeatureStore) -> DataFrame:
    shares = store.frame(spark, ITEM_TEXT).where("is_topic")
    weight = F.round(F.col("count").cast("double"), 4).alias(c.WEIGHT)
    named = _with_item_ids(shares, store.items(spark))
    return named.select(c.ITEM, F.col("feature").alias(c.TOPIC), weight)


@lru_cache(1)
def _loaded(model: Place) -> Recommender:
    return Recommender(model)


def _with_item_ids(rows: DataFrame, items: DataFrame) -> DataFrame:
    ids = items.select(NUMBER, c.ITEM)
    return rows.withColumnRenamed(c.ITEM, NUMBER).join(ids, NUMBER, "inner")
