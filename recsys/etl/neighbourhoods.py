"""Exact top-M Jaccard neighbourhoods, as one Spark task per block of items and panel.

A panel is a range of items with all their users, small enough for one executor. Cutting by user
would not be exact.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import DataFrame, Window, WindowSpec
from pyspark.sql import functions as F
from scipy import sparse

from recsys.columns import ITEM, SIMILARITY, USER
from recsys.config.job import Config
from recsys.data import neighbours
from recsys.data.neighbours import RANKING_CUT, Cut, jaccard_batches, within_cap
from recsys.storage import Place, parquet_dataset, spark_url

PANEL_PAIRS = 20_000_000
NEIGHBOUR_TYPES = {ITEM: "i4", "neighbour": "i4", SIMILARITY: "f4", "shared": "i4"}
MOST_FOR_SIMILAR_ITEMS = 1000
MOST_FOR_RATINGS, FEWEST_FOR_RATINGS = 1000, 20
ROWS_FOR_RATINGS = 30_000_000
"""The rater's table is in the memory of every task that scores, at 8 bytes a row."""


def rating_cut(config: Config, n_items: int) -> Cut:
    """The rater takes every neighbour it can get, however few users they share."""
    affordable = np.clip(ROWS_FOR_RATINGS // n_items, FEWEST_FOR_RATINGS, MOST_FOR_RATINGS)
    return Cut(config.neighbourhoods.keep or int(affordable))


def stored_cuts(
    config: Config, n_items: int, for_ratings: bool, listable_share: float
) -> list[Cut]:
    """What the ranker, the similar items and the rater each need of the one table.

    Similar items are the listable ones among the stored, so the fewer those are, the more it keeps.
    """
    settings, wanted = config.neighbourhoods, max(RANKING_CUT.keep, config.top_n)
    widened = min(round(wanted / (listable_share or 1)), MOST_FOR_SIMILAR_ITEMS)
    similar = Cut(settings.keep or max(wanted, widened), settings.min_shared_users)
    cuts = sorted([RANKING_CUT, similar, *([rating_cut(config, n_items)] if for_ratings else [])])
    # Each cut costs a pass, and the widest of those with one `min_shared` holds the others.
    return list({cut.min_shared: cut for cut in cuts}.values())


def top_neighbours(
    pairs: DataFrame,
    shape: tuple[int, int],
    cuts: Sequence[Cut],
    scratch: Place,
    panel_pairs: int = PANEL_PAIRS,
) -> DataFrame:
    """(item, neighbour, similarity, shared) that pass any cut, an item's together and best first.

    `pairs` has numbered (user, item) rows, which may repeat, and `shape` is (users, items). The
    result reads from `scratch`, so write it before deleting that.
    """
    spark, (n_users, n_items) = pairs.sparkSession, shape
    by_item = _counted_pairs(pairs.select(USER, ITEM), n_items).sortWithinPartitions(ITEM)
    by_item.write.mode("overwrite").parquet(spark_url(scratch))
    sizes = spark.read.schema(by_item.schema).parquet(spark_url(scratch)).groupBy(ITEM).count()
    counted = sizes.toArrow()
    users_of = np.bincount(counted[ITEM].to_numpy(), counted["count"].to_numpy(), n_items)
    panels = _ranges(np.cumsum(users_of) // (panel_pairs + 1))
    n_blocks = spark.sparkContext.defaultParallelism
    blocks = _ranges(np.cumsum(users_of) // min(users_of.sum() // n_blocks + 1, panel_pairs))
    tasks = [(block, panel) for block in blocks for panel in panels]

    def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for block, panel in (tasks[number] for number in batch["id"].to_pylist()):
                item_users = _read_items(scratch, n_users, block).T.tocsr()
                user_panel = _read_items(scratch, n_users, panel)
                items = np.arange(*block)
                for rows in jaccard_batches(items, item_users, user_panel, cuts, panel[0]):
                    yield pa.RecordBatch.from_arrays(list(rows), list(NEIGHBOUR_TYPES))

    schema = f"{ITEM} int, neighbour int, {SIMILARITY} float, shared int"
    found = spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(compute, schema)
    return found if len(panels) == 1 else _passing_any(found, cuts)


def best_neighbours(rows: DataFrame, keep: int) -> DataFrame:
    """Each item's first `keep` rows, with their `place` from 1."""
    placed = rows.withColumn("place", F.row_number().over(_best_first()))
    return placed.where(F.col("place") <= keep)


def _counted_pairs(pairs: DataFrame, n_items: int) -> DataFrame:
    """Each pair once, and no more of a user's than the cap allows."""
    if n_items <= neighbours.MAX_ITEMS_PER_USER:
        return pairs.repartition(ITEM).distinct()
    own = Window.partitionBy(USER).orderBy(ITEM)
    whole = own.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    counts = within_cap(F.row_number().over(own).cast("long") - 1, F.count("*").over(whole))
    marked = pairs.repartition(USER).distinct().withColumn("counts", counts)
    return marked.where("counts").select(USER, ITEM)


def _passing_any(rows: DataFrame, cuts: Sequence[Cut]) -> DataFrame:
    so_far = _best_first().rowsBetween(Window.unboundedPreceding, Window.currentRow)
    enough = [F.col("shared") >= cut.min_shared for cut in cuts]
    passes = (
        is_enough & (F.count_if(is_enough).over(so_far) <= cut.keep)
        for is_enough, cut in zip(enough, cuts, strict=True)
    )
    return rows.withColumn("passes", reduce(or_, passes)).where("passes").drop("passes")


def _best_first() -> WindowSpec:
    return Window.partitionBy(ITEM).orderBy(F.desc(SIMILARITY), "neighbour")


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
