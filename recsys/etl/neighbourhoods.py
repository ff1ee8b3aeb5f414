"""Exact top-M Jaccard neighbourhoods, as one Spark task per block of items, which meets each panel.

A panel is a range of items with all their users, small enough for one executor. Cutting by user
would not be exact.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyspark.sql import SparkSession
from scipy import sparse

from recsys.columns import ITEM, SIMILARITY, USER
from recsys.config.job import Config
from recsys.data.filters import pairs_matrix
from recsys.data.neighbours import RANKING_CUT, Cut, Rows, jaccard_batches, merged, within_cap
from recsys.data.state import Columns
from recsys.etl.feedback import changes, pair_keys
from recsys.spark.tasks import Partitions, Tables, run_tasks
from recsys.storage import Place, make_folder, parquet_dataset, remove_tree, write_from_task

PANEL_PAIRS = 20_000_000
BLOCK_ROWS = 5_000_000
"""The most neighbours that one task may find."""
ROW_GROUP_SIZE = 1 << 16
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
    by_user: Partitions,
    pairs_in: Callable[[pa.Table], Columns],
    shape: tuple[int, int],
    cuts: Sequence[Cut],
    scratch: Place,
    save: Callable[[int, Rows], None],
    panel_pairs: int = PANEL_PAIRS,
) -> None:
    """Tasks give `save` a block's number, and its neighbours that pass any cut.

    `pairs_in` gives a partition's numbered (user, item) rows, which may repeat. `shape` is (users,
    items).
    """
    (n_users, n_items), spark = shape, by_user.spark
    write_by_item(by_user, lambda rows: counted_pairs(pairs_in(rows)), scratch)
    (users_of,) = item_totals(spark, scratch, n_items, [])

    def compare(block: Range, panel: Range) -> Iterator[Rows]:
        item_users = _user_items(scratch, n_users, block).T.tocsr()
        user_panel = _user_items(scratch, n_users, panel)
        return jaccard_batches(np.arange(*block), item_users, user_panel, cuts, panel[0])

    compare_ranges(spark, users_of, compare, cuts, save, panel_pairs)


def write_by_item(
    partitions: Partitions, transform: Callable[[pa.Table], Columns], folder: Place
) -> None:
    """So that a range of items is read without the rest."""

    def write(number: int, rows: pa.Table) -> None:
        if len(order := np.argsort(rows[ITEM].to_numpy())):
            options = {"row_group_size": ROW_GROUP_SIZE, "use_dictionary": False}
            write_from_task(rows.take(order), folder / f"{number}.parquet", **options)

    remove_tree(folder)
    make_folder(folder)
    partitions.each_group(lambda rows: pa.table(transform(rows)), write)


def item_totals(spark: SparkSession, folder: Place, n_items: int, columns: list[str]) -> np.ndarray:
    """(1 + columns, items): each item's number of the rows in `folder`, and its columns' sums."""

    def totals(rows: pa.Table) -> np.ndarray:
        item, values = rows[ITEM].to_numpy(), [None, *(rows[name].to_numpy() for name in columns)]
        return np.array([np.bincount(item, each, n_items) for each in values], float)

    schema = pa.schema({ITEM: pa.int32()} | dict.fromkeys(columns, pa.float64()))
    return Tables.of_files(spark, folder, schema).reduce(totals, np.add)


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
    save: Callable[[int, Rows], None],
    panel_pairs: int,
    listable: np.ndarray | None = None,
) -> None:
    """Runs `compare` on every block and panel, and saves the rows that pass a cut across panels.

    `pairs_of` (items,) is each item's number of rows. `listable` is as in `jaccard_batches`.
    """
    if not pairs_of.any():
        return
    panels, cores = (
        _ranges(np.cumsum(pairs_of) // (panel_pairs + 1)),
        spark.sparkContext.defaultParallelism,
    )
    longest = min(sum(cut.keep for cut in cuts) * (1 + (listable is not None)), len(pairs_of))
    by_pairs = np.cumsum(pairs_of) // min(pairs_of.sum() // cores + 1, panel_pairs)
    blocks = _ranges(by_pairs + np.cumsum(pairs_of > 0) * longest // BLOCK_ROWS)

    def of_block(number: int) -> None:
        found = (_joined(compare(blocks[number], panel)) for panel in panels)
        save(number, reduce(lambda *both: merged(_joined(both), cuts, listable), found))

    run_tasks(spark, of_block, range(len(blocks)))


def _joined(batches: Iterable[Rows]) -> Rows:
    item, neighbour, similarity, shared = map(np.concatenate, zip(*batches, strict=True))
    return item, neighbour, similarity, shared


def counted_pairs(rows: Columns) -> Columns:
    """Each pair once, and no more of a user's than the cap allows."""
    keys = np.unique(pair_keys(rows))
    user, item = (keys >> 32).astype(np.int32), keys.astype(np.int32)
    starts = np.flatnonzero(changes(user))
    sizes = np.diff(starts, append=len(user))
    counts = within_cap(np.arange(len(user)) - starts.repeat(sizes), sizes.repeat(sizes))
    return {USER: user[counts], ITEM: item[counts]}


def _ranges(group_of_item: np.ndarray) -> list[Range]:
    starts = np.unique(group_of_item, return_index=True)[1].tolist()
    return list(pairwise([*starts, len(group_of_item)]))


def _user_items(folder: Place, n_users: int, items: Range) -> sparse.csr_array:
    rows = rows_of_items(folder, items, [USER])
    return pairs_matrix(rows[USER], rows[ITEM], (n_users, items[1] - items[0]))
