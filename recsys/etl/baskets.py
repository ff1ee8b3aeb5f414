"""What is bought together: the events cut into baskets, and each item's best partners in them.

A basket b weighs  w = (OLD_WEIGHT + 0.5^(age / HALF_LIFE_DAYS)) / size^SIZE_POWER.  With W the
weight of the baskets that hold some items, and n the number that hold both i and j,

    score(i, j) = W(i, j) / W'(i)  ×  n / (n + PAIR_PRIOR)  ×  (1 − W(j) / W'())² / W'(j)^POPULARITY

W' adds ITEM_PRIOR usual baskets, and the last W'(j) is counted in such baskets.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.columns import BASKET, ITEM, TIME, USER, WEIGHT
from recsys.data.filters import pairs_matrix
from recsys.data.index import Index
from recsys.data.neighbours import Cut, Neighbours, Rows, Weighting, jaccard_batches
from recsys.data.state import Columns
from recsys.etl import feedback
from recsys.etl.feedback import changes
from recsys.etl.hashing import hashes
from recsys.etl.neighbourhoods import (
    NEIGHBOUR_TYPES,
    PANEL_PAIRS,
    Range,
    compare_ranges,
    item_totals,
    rows_of_items,
    write_by_item,
)
from recsys.spark.tasks import Partitions, columns_of
from recsys.storage import Place, parquet_dataset, write_from_task

MIN_BASKETS = 2
MAX_BASKET = 1000
VISIT_PAUSE_DAYS, ORDER_PAUSE_DAYS = 0.5 / 24, 12 / 24
HALF_LIFE_DAYS, OLD_WEIGHT, SIZE_POWER = 120, 0.05, 0.75
PAIR_PRIOR, ITEM_PRIOR, POPULARITY = 5, 10, 0.1
WEIGHT_UNIT = 2.0**-20
"""Weights are whole multiples of it, so the order of adding them changes nothing."""
_ONCE = "once"
"""The basket's weight on one of its rows, and 0 on the others."""


def basket_numbers(rows: pa.Table) -> np.ndarray:
    """A hash of each row's basket, or 0 if it has none."""
    return hashes(rows.select([BASKET])) * rows[BASKET].is_valid().to_numpy()


def basket_lines(lowest_like: float | None, as_of: float, rows: pa.Table) -> Columns:
    """(basket, item, weight, once): each basket's items, once each.

    `rows` are the `meanings` of all rows of some users, perhaps with their `basket_numbers`.
    """
    events = columns_of(rows)
    is_line = events[feedback.GOAL] & (events.get(BASKET, 1) != 0)
    if lowest_like is not None:
        is_line &= ~feedback.is_disliked(events, lowest_like)
    names = {USER, ITEM, TIME, BASKET} & events.keys()
    return cut_into_baskets({name: events[name][is_line] for name in names}, as_of)


def cut_into_baskets(events: Columns, as_of: float) -> Columns:
    """As `basket_lines`, from the rows that count: (user, item, time), and perhaps basket."""
    user, item, time = (events[name] for name in (USER, ITEM, TIME))
    stated = events.get(BASKET, np.zeros(len(user), bool))
    order = np.lexsort([time, stated, user])
    user, item, time, stated = user[order], item[order], time[order], stated[order]
    pause = np.diff(time, prepend=time[:1])
    if BASKET in events:
        # Tills and shops begin their numbers anew, and all guests may be one user.
        after_pause = (pause >= ORDER_PAUSE_DAYS) & (np.floor(time) != np.floor(time - pause))
    else:
        after_pause = pause > VISIT_PAUSE_DAYS + 1e-9
    begins = changes(user) | changes(stated) | after_pause
    owner, age = user[begins].astype(np.int64), as_of - time[begins]
    pairs = np.sort(((np.cumsum(begins) - 1) << 32) + item)
    basket, item = np.divmod(pairs[changes(pairs)], 1 << 32)
    sizes = np.bincount(basket)
    weight = (OLD_WEIGHT + 0.5 ** (age / HALF_LIFE_DAYS)) / sizes**SIZE_POWER
    weight = (np.ceil(weight / WEIGHT_UNIT) * WEIGHT_UNIT).astype(np.float32)[basket]
    # n items cost n² steps, so a huge basket counts as even parts, each with its small weight.
    place, size = np.arange(len(basket)) - np.searchsorted(basket, basket), sizes[basket]
    is_first = changes(basket) | changes(place * -(-size // MAX_BASKET) // size)
    number = (owner[basket] << 32) + np.cumsum(is_first)
    once = weight * (place == 0)
    return {BASKET: number, ITEM: item.astype(np.int32), WEIGHT: weight, _ONCE: once}


def best_partners(
    by_user: Partitions,
    lines_in: Callable[[pa.Table], Columns],
    index: Index,
    keep: int,
    scratch: Place,
    panel_pairs: int = PANEL_PAIRS,
) -> tuple[Neighbours, np.ndarray]:
    """Each item's partners with their scores, and (items,) the weight of the baskets that hold it.

    It keeps the best `keep` that are listable and the best `keep` that are not, for other stock.
    """
    spark, n_items, listable = by_user.spark, len(index.items), index.listable
    stored, found = scratch / "lines", scratch / "partners"
    write_by_item(by_user, lines_in, stored)
    n_lines, demand, once = item_totals(spark, stored, n_items, [WEIGHT, _ONCE])
    cut = Cut(keep, MIN_BASKETS)
    if not n_lines.any():
        return Neighbours.from_batches(n_items, [], cut), demand
    usual = demand.sum() / n_lines.sum()
    prior = ITEM_PRIOR * usual
    own = 1 / (demand + prior)
    other = (1 - demand / (once.sum() + prior)) ** 2 * (own * usual) ** POPULARITY
    compare = partial(_partners_within, stored, own, other, listable, cut)

    def save(block: int, rows: Rows) -> None:
        write_from_task(pa.table(list(rows), list(NEIGHBOUR_TYPES)), found / f"{block}.parquet")

    compare_ranges(spark, n_lines, compare, [cut], save, panel_pairs, listable)
    batches = parquet_dataset(found).to_batches(list(NEIGHBOUR_TYPES))
    return Neighbours.from_batches(n_items, map(_rows, batches), Cut(2 * keep)), demand


def _partners_within(
    stored: Place,
    own: np.ndarray,
    other: np.ndarray,
    listable: np.ndarray,
    cut: Cut,
    block: Range,
    panel: Range,
) -> Iterator[Rows]:
    ours, theirs = (rows_of_items(stored, each, [BASKET, WEIGHT]) for each in (block, panel))
    number, baskets = pd.factorize(np.concatenate([ours[BASKET], theirs[BASKET]]))
    our_baskets, their_baskets = np.split(number, [len(ours[ITEM])])
    weights = np.zeros(len(baskets))
    weights[our_baskets] = ours[WEIGHT]
    return jaccard_batches(
        np.arange(*block),
        pairs_matrix(ours[ITEM], our_baskets, (block[1] - block[0], len(baskets))),
        pairs_matrix(their_baskets, theirs[ITEM], (len(baskets), panel[1] - panel[0])),
        [cut],
        panel[0],
        Weighting(weights, own[slice(*block)], other[slice(*panel)], float(PAIR_PRIOR)),
        listable[slice(*panel)],
    )


def _rows(batch: pa.RecordBatch) -> Rows:
    item, neighbour, score, shared = map(np.array, batch.columns)
    return item, neighbour, score, shared
