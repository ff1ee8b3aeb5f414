"""Exact top-M Jaccard neighbourhoods, as one Spark task per block of items and panel.

A panel is a range of items with all their users, small enough for one executor. Cutting by user
would not be exact.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy import sparse

from recsys.columns import ITEM, SIMILARITY, USER
from recsys.data.neighbours import jaccard_block
from recsys.storage import Place, parquet_dataset, spark_url

PANEL_PAIRS = 20_000_000
BLOCK_ITEMS = 4096
NEIGHBOUR_TYPES = {ITEM: "i4", "neighbour": "i4", SIMILARITY: "f4", "shared": "i4"}


def top_neighbours(
    pairs: DataFrame,
    shape: tuple[int, int],
    keep: int,
    min_shared: int,
    scratch: Place,
    panel_pairs: int = PANEL_PAIRS,
) -> DataFrame:
    """(item, neighbour, similarity, shared), each item's rows together and best first.

    `pairs` has numbered (user, item) rows, which may repeat, and `shape` is (users, items). The
    result reads from `scratch`, so write it before deleting that.
    """
    spark, (n_users, n_items) = pairs.sparkSession, shape
    by_item = pairs.select(USER, ITEM).repartition(ITEM).distinct().sortWithinPartitions(ITEM)
    by_item.write.mode("overwrite").parquet(spark_url(scratch))
    sizes = spark.read.schema(by_item.schema).parquet(spark_url(scratch)).groupBy(ITEM).count()
    counted = sizes.toArrow()
    users_of = np.bincount(counted[ITEM].to_numpy(), counted["count"].to_numpy(), n_items)
    panels = _ranges(np.cumsum(users_of) // (panel_pairs + 1))
    n_blocks = spark.sparkContext.defaultParallelism
    blocks = _ranges(
        np.cumsum(users_of) // min(users_of.sum() // n_blocks + 1, panel_pairs)
        + np.arange(n_items) // BLOCK_ITEMS
    )
    tasks = [(block, panel) for block in blocks for panel in panels]

    def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for block, panel in (tasks[number] for number in batch["id"].to_pylist()):
                item_users = _read_items(scratch, n_users, block).T.tocsr()
                user_panel = _read_items(scratch, n_users, panel)
                rows = jaccard_block(item_users, user_panel, keep, block[0], panel[0], min_shared)
                yield pa.RecordBatch.from_arrays(list(rows), list(NEIGHBOUR_TYPES))

    schema = f"{ITEM} int, neighbour int, {SIMILARITY} float, shared int"
    found = spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(compute, schema)
    return found if len(panels) == 1 else best_neighbours(found, keep).drop("place")


def best_neighbours(neighbours: DataFrame, keep: int) -> DataFrame:
    """Each item's first `keep` rows, with their `place` from 1."""
    order = Window.partitionBy(ITEM).orderBy(F.desc(SIMILARITY), "neighbour")
    return neighbours.withColumn("place", F.row_number().over(order)).where(F.col("place") <= keep)


def _ranges(group_of_item: np.ndarray) -> list[tuple[int, int]]:
    starts = np.unique(group_of_item, return_index=True)[1].tolist()
    return list(pairwise([*starts, len(group_of_item)]))


def _read_items(folder: Place, n_users: int, items: tuple[int, int]) -> sparse.csr_array:
    first, end = items
    rows = parquet_dataset(folder).to_table(
        filter=(ds.field(ITEM) >= first) & (ds.field(ITEM) < end)
    )
    positions = (rows[USER].to_numpy(), rows[ITEM].to_numpy() - first)
    return sparse.csr_array((np.ones(len(rows), bool), positions), (n_users, end - first))
