"""The published tables, computed on the executors."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys import columns as c
from recsys.data.index import NUMBER
from recsys.etl.store import ITEM_TEXT, FeatureStore
from recsys.serving.artifact import Artifact
from recsys.serving.recommender import ROW, Recommender
from recsys.spark import release_memory
from recsys.storage import Place

_LIST_SCHEMA = (
    f"{c.USER} string, {c.ITEM} string, {c.RANK} int, {c.SCORE} double, "
    f"{c.BASIS} string, {c.REASON} string"
)
TASKS_PER_CORE = 4


def recommendations(spark: SparkSession, model: Place) -> DataFrame:
    """Each bucket of users is scored in the same blocks, whichever task gets it."""

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for bucket in batch["id"].to_pylist():
                yield from _bucket_lists(_loaded(model), bucket)

    release_memory()  # what training left, which local tasks could use
    artifact = Artifact(model)
    n_buckets = artifact.index.n_buckets
    n_tasks = min(n_buckets, spark.sparkContext.defaultParallelism * TASKS_PER_CORE)
    schema = _LIST_SCHEMA + (f", {c.PREDICTED_RATING} double" if artifact.has("rater") else "")
    return spark.range(n_buckets, numPartitions=n_tasks).mapInArrow(score, schema)


def item_topics(spark: SparkSession, store: FeatureStore) -> DataFrame:
    shares = store.frame(spark, ITEM_TEXT).where("is_topic")
    weight = F.round(F.col("count").cast("double"), 4).alias(c.WEIGHT)
    named = _with_item_ids(shares, store.items(spark))
    return named.select(c.ITEM, F.col("feature").alias(c.TOPIC), weight)


@lru_cache(1)
def _loaded(model: Place) -> Recommender:
    return Recommender(model)


def _bucket_lists(recommender: Recommender, bucket: int) -> Iterator[pa.RecordBatch]:
    numbers = recommender.index.users_of_bucket(bucket)
    users = recommender.artifact.state.users(numbers)
    for lists in recommender.lists(users):
        ids = recommender.index.users[c.USER].take(numbers[np.asarray(lists[ROW])])
        yield from lists.drop_columns(ROW).add_column(0, c.USER, ids).to_batches()


def _with_item_ids(rows: DataFrame, items: DataFrame) -> DataFrame:
    ids = items.select(NUMBER, c.ITEM)
    return rows.withColumnRenamed(c.ITEM, NUMBER).join(ids, NUMBER, "inner")
