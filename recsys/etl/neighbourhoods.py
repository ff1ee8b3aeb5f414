"""Exact top-M Jaccard neighbourhoods, as one Spark task per block of items and panel.

A panel is a range of items with all their users, small enough for one executor. Cutting by user
would not be exact.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import DataFrame, SparkSession, Window, WindowSpec
from pyspark.sql import functions as F
from scipy import sparse

from recsys.columns import ITEM, SIMILARITY, USER
from recsys.config.job import Config
from recsys.data import neighbours
from recsys.data.filters import pairs_matrix
from recsys.data.index import LISTABLE
from recsys.data.neighbours import RANKING_CUT, Cut, Rows, jaccard_batches, within_cap
from recsys.storage import Place, parquet_dataset, spark_url

PANEL_PAIRS = 20_000_000
NEIGHBOUR_TYPES = {ITEM: "i4", "neighbour": "i4", SIMILARITY: "f4", "shared": "i4"}
MOST_FOR_SIMILAR_ITEMS = 1000
MOST_FOR_RATINGS, FEWEST_FOR_RATINGS = 1000, 20
ROWS_FOR_RATINGS = 30_000_000
"""The rater's table is in the memory of every task that scores, at 8 bytes a row."""

Range = tuple[int, int]
"""The first of some items, and the one after the last."""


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
    n_users, n_items = shape
    rows = write_by_item(_counted_pairs(pairs.select(USER, ITEM), n_items), scratch)
    (users_of,) = item_totals(rows, scratch, n_items, [], panel_pairs)

    def compare(block: Range, panel: Range) -> Iterator[Rows]:
        item_users = _user_items(scratch, n_users, block).T.tocsr()
        user_panel = _user_items(scratch, n_users, panel)
        return jaccard_batches(np.arange(*block), item_users, user_panel, cuts, panel[0])

    return compare_ranges(pairs.sparkSession, users_of, compare, cuts, panel_pairs)


def write_by_item(rows: DataFrame, folder: Place) -> DataFrame:
    """So that a range of items is read without the rest. Returns the rows as written."""
    rows.sortWithinPartitions(ITEM).write.mode("overwrite").parquet(spark_url(folder))
    return rows.sparkSession.read.schema(rows.schema).parquet(spark_url(folder))


def item_totals(
    rows: DataFrame, folder: Place, n_items: int, columns: list[str], panel_pairs: int
) -> np.ndarray:
    """(1 + columns, items): each item's number of the `rows` in `folder`, and its columns' sums."""
    files, totals = parquet_dataset(folder), np.zeros((1 + len(columns), n_items))
    if files.count_rows() <= panel_pairs:  # one pass, a batch at a time, is quicker than a job
        batches = files.to_batches([ITEM, *columns])
    else:
        sums = (F.sum(name).alias(name) for name in columns)
        batches = rows.groupBy(ITEM).agg(F.count("*").alias("rows"), *sums).toArrow().to_batches()
    for batch in batches:
        for total, name in zip(totals, ["rows", *columns], strict=True):
            values = batch[name].to_numpy() if name in batch.schema.names else None
            total += np.bincount(batch[ITEM].to_numpy(), values, n_items)
    return totals


def rows_of_items(folder: Place, items: Range, columns: list[str]) -> dict[str, np.ndarray]:
    """The item, counted from the start of the range, and the `columns`."""
    first, end = items
    within = (ds.field(ITEM) >= first) & (ds.field(ITEM) < end)
    rows = parquet_dataset(folder).to_table([ITEM, *columns], within)
    return {name: rows[name].to_numpy() for name in columns} | {ITEM: rows[ITEM].to_numpy() - first}


def compare_ranges(
    spark: SparkSession,
    pairs_of: np.ndarray,
    compare: Callable[[Range, Range], Iterable[Rows]],
    cuts: Sequence[Cut],
    panel_pairs: int,
    listable: np.ndarray | None = None,
) -> DataFrame:
    """Runs `compare` on every block and panel, and keeps the rows that pass a cut across panels.

    `pairs_of` (items,) is each item's number of rows. `listable` is as in `jaccard_batches`.
    """
    panels = _ranges(np.cumsum(pairs_of) // (panel_pairs + 1))
    n_blocks = spark.sparkContext.defaultParallelism
    blocks = _ranges(np.cumsum(pairs_of) // min(pairs_of.sum() // n_blocks + 1, panel_pairs))
    tasks = [(block, panel) for block in blocks for panel in panels]
    has_sides = listable is not None and len(panels) > 1
    names = [*NEIGHBOUR_TYPES, *[LISTABLE] * has_sides]

    def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for number in batch["id"].to_pylist():
                for rows in compare(*tasks[number]):
                    sides = [listable[rows[1]]] if has_sides and listable is not None else []
                    yield pa.RecordBatch.from_arrays([*rows, *sides], names)

    schema = f"{ITEM} int, neighbour int, {SIMILARITY} float, shared int"
    schema += f", {LISTABLE} boolean" * has_sides
    found = spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(compute, schema)
    return found if len(panels) == 1 else _passing_any(found, cuts)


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
    sides = [F.col(LISTABLE), ~F.col(LISTABLE)] if LISTABLE in rows.columns else [F.lit(True)]
    entered = [(on & (F.col("shared") >= cut.min_shared), cut) for cut in cuts for on in sides]
    passes = (enters & (F.count_if(enters).over(so_far) <= cut.keep) for enters, cut in entered)
    return rows.withColumn("passes", reduce(or_, passes)).where("passes").select(*NEIGHBOUR_TYPES)


def _best_first() -> WindowSpec:
    return Window.partitionBy(ITEM).orderBy(F.desc(SIMILARITY), "neighbour")


def _ranges(group_of_item: np.ndarray) -> list[Range]:
    starts = np.unique(group_of_item, return_index=True)[1].tolist()
    return list(pairwise([*starts, len(group_of_item)]))


def _user_items(folder: Place, n_users: int, items: Range) -> sparse.csr_array:
    rows = rows_of_items(folder, items, [USER])
    return pairs_matrix(rows[USER], rows[ITEM], (n_users, items[1] - items[0]))
