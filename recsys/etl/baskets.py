"""What is bought together: the events cut into baskets, and each item's best partners in them.

A basket b weighs  w = (OLD_WEIGHT + 0.5^(age / HALF_LIFE_DAYS)) / size^SIZE_POWER.  With W the
weight of the baskets that hold some items, and n the number that hold both i and j,

    score(i, j) = W(i, j) / W'(i)  ×  n / (n + PAIR_PRIOR)  ×  (1 − W(j) / W'())² / W'(j)^POPULARITY

W' adds ITEM_PRIOR usual baskets, and the last W'(j) is counted in such baskets.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recsys.columns import BASKET, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.job import Config
from recsys.data.filters import pairs_matrix
from recsys.data.index import Index
from recsys.data.neighbours import Cut, Neighbours, Rows, Weighting, jaccard_batches
from recsys.etl import feedback
from recsys.etl.neighbourhoods import (
    NEIGHBOUR_TYPES,
    PANEL_PAIRS,
    Range,
    compare_ranges,
    item_totals,
    rows_of_items,
    write_by_item,
)
from recsys.etl.user_batches import map_users
from recsys.storage import Place, parquet_dataset, spark_url

MIN_BASKETS = 2
MAX_BASKET = 1000
VISIT_PAUSE_DAYS, ORDER_PAUSE_DAYS = 0.5 / 24, 12 / 24
HALF_LIFE_DAYS, OLD_WEIGHT, SIZE_POWER = 120, 0.05, 0.75
PAIR_PRIOR, ITEM_PRIOR, POPULARITY = 5, 10, 0.1
WEIGHT_UNIT = 2.0**-20
"""Weights are whole multiples of it, so the order of adding them changes nothing."""
_ONCE = "once"
"""The basket's weight on one of its rows, and 0 on the others."""
_LINES = StructType().add(BASKET, "long").add(ITEM, "integer")
_LINES = _LINES.add(WEIGHT, "float").add(_ONCE, "float")


def basket_lines(
    interactions: DataFrame, config: Config, lowest_like: float | None, as_of: float
) -> DataFrame:
    """(basket, item, weight, once) from numbered rows: each basket's items, once each."""
    has_ids = config.inputs.interactions.columns.basket is not None
    is_line = feedback.is_goal(config.feedback)
    if has_ids:
        is_line &= F.col(BASKET).isNotNull()
    columns = [F.xxhash64(BASKET).alias(BASKET)] if has_ids else []
    needed = is_line
    if lowest_like is not None:
        columns += [feedback.counted_rating().alias(RATING), is_line.alias("is_line")]
        needed = is_line | feedback.counted_rating().isNotNull()
    events = interactions.where(needed).select(USER, ITEM, TIME, *columns)

    def lines(rows: pd.DataFrame) -> pd.DataFrame:
        if lowest_like is not None:
            rows = rows[rows["is_line"] & ~feedback.is_disliked(rows, lowest_like)]
        return cut_into_baskets(rows, as_of)

    return map_users(events.repartition(USER), lines, _LINES)


def cut_into_baskets(events: pd.DataFrame, as_of: float) -> pd.DataFrame:
    """As `basket_lines`, from all events of some users: (user, item, time), and perhaps basket."""
    user, item, time = (events[name].to_numpy() for name in (USER, ITEM, TIME))
    stated = events[BASKET].to_numpy() if BASKET in events else np.zeros_like(user)
    order = np.lexsort([time, stated, user])
    user, item, time, stated = user[order], item[order], time[order], stated[order]
    pause = np.diff(time, prepend=time[:1])
    if BASKET in events:
        # Tills and shops begin their numbers anew, and all guests may be one user.
        after_pause = (pause >= ORDER_PAUSE_DAYS) & (np.floor(time) != np.floor(time - pause))
    else:
        after_pause = pause > VISIT_PAUSE_DAYS + 1e-9
    begins = _changes(user) | _changes(stated) | after_pause
    owner, age = user[begins].astype(np.int64), as_of - time[begins]
    pairs = np.sort(((np.cumsum(begins) - 1) << 32) + item)
    basket, item = np.divmod(pairs[_changes(pairs)], 1 << 32)
    sizes = np.bincount(basket)
    weight = (OLD_WEIGHT + 0.5 ** (age / HALF_LIFE_DAYS)) / sizes**SIZE_POWER
    weight = (np.ceil(weight / WEIGHT_UNIT) * WEIGHT_UNIT).astype(np.float32)[basket]
    # n items cost n² steps, so a huge basket counts as even parts, each with its small weight.
    place, size = np.arange(len(basket)) - np.searchsorted(basket, basket), sizes[basket]
    is_first = _changes(basket) | _changes(place * -(-size // MAX_BASKET) // size)
    number = (owner[basket] << 32) + np.cumsum(is_first)
    columns = [number, item.astype(np.int32), weight, weight * (place == 0)]
    return pd.DataFrame(dict(zip(_LINES.names, columns, strict=True)))


def best_partners(
    lines: DataFrame, index: Index, keep: int, scratch: Place, panel_pairs: int = PANEL_PAIRS
) -> tuple[Neighbours, np.ndarray]:
    """Each item's partners with their scores, and (items,) the weight of the baskets that hold it.

    It keeps the best `keep` that are listable and the best `keep` that are not, for other stock.
    """
    spark, n_items, listable = lines.sparkSession, len(index.items), index.listable
    stored, found = scratch / "lines", scratch / "partners"
    rows = write_by_item(lines, stored)
    n_lines, demand, once = item_totals(rows, stored, n_items, [WEIGHT, _ONCE], panel_pairs)
    cut = Cut(keep, MIN_BASKETS)
    if not n_lines.any():
        return Neighbours.from_batches(n_items, [], cut), demand
    usual = demand.sum() / n_lines.sum()
    prior = ITEM_PRIOR * usual
    own = 1 / (demand + prior)
    other = (1 - demand / (once.sum() + prior)) ** 2 * (own * usual) ** POPULARITY
    compare = partial(_partners_within, stored, own, other, listable, cut)
    best = compare_ranges(spark, n_lines, compare, [cut], panel_pairs, listable)
    if n_items * keep <= panel_pairs // 10:  # few enough rows to spare the files
        batches = best.toArrow().to_batches()
    else:
        best.write.mode("overwrite").parquet(spark_url(found))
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


def _changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it. The first does."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]
