"""The tables `similar_items` and `bought_together`, made without Spark or events.

`save` stores what they are picked from, whatever the stock, and `write` picks for one day's stock.
"""

from collections.abc import Callable
from datetime import date

import numpy as np
import pyarrow as pa

from recsys import columns as c
from recsys.config.period import day_number
from recsys.data.filters import NO_ITEM
from recsys.data.index import Index
from recsys.data.neighbours import Neighbours
from recsys.data.snapshot import Catalogue
from recsys.models.ranking.base import blocks_of
from recsys.scoring import write_part
from recsys.scoring.look_alikes import LookAlikes, topped_up
from recsys.serving.baskets import BASKETS_FILE
from recsys.storage import Place, make_folder, read_arrays, remove_tree, write_arrays

_JACCARD_FILE, _LOOK_ALIKES_FILE = "jaccard.safetensors", "look-alikes.safetensors"
ITEMS_PER_FILE = 100_000

_Lists = tuple[np.ndarray, np.ndarray]
"""(items, top_n) other items and scores, padded with NO_ITEM and NaN."""


def save(
    folder: Place,
    jaccard: Neighbours,
    partners: Neighbours,
    catalogue: Catalogue,
    demand: np.ndarray,
) -> None:
    """`demand` (items,) orders the items that are equally alike, or not alike at all."""
    make_folder(folder)
    write_arrays(vars(jaccard), folder / _JACCARD_FILE)
    write_arrays(vars(partners), folder / BASKETS_FILE)
    write_arrays(LookAlikes.fit(catalogue, demand).state_dict(), folder / _LOOK_ALIKES_FILE)


def write(
    saved: Place, index: Index, top_n: int, table: Callable[[str], Place], run_id: str, as_of: date
) -> None:
    """Write both tables.

    Args:
        saved: The folder that `save` wrote.
        index: With the items of that run, and the stock to pick for.
        top_n: The most rows of one item.
        table: The folder for a table's name.
        run_id: For every row, as `as_of` is.
    """
    jaccard, partners = (
        _first_listable(Neighbours(**read_arrays(saved / name)), index.listable, top_n)
        for name in (_JACCARD_FILE, BASKETS_FILE)
    )
    look_alikes = LookAlikes.from_state_dict(read_arrays(saved / _LOOK_ALIKES_FILE))
    similar = _filled(jaccard, look_alikes, index)
    stamp = run_id, as_of
    _write(table(c.SIMILAR_ITEMS), similar, index, (c.SIMILAR_ITEM, c.SIMILARITY), stamp)
    _write(table(c.BOUGHT_TOGETHER), partners, index, (c.OTHER_ITEM, c.SCORE), stamp)


def _first_listable(table: Neighbours, listable: np.ndarray, top_n: int) -> _Lists:
    others = np.full((len(listable), top_n), NO_ITEM, np.int32)
    scores = np.full(others.shape, np.nan, np.float32)
    for block in blocks_of(len(others), ITEMS_PER_FILE):
        starts = table.starts[block[0] : block[-1] + 2]
        cells = starts[0] + np.flatnonzero(listable[table.neighbour[starts[0] : starts[-1]]])
        firsts = np.searchsorted(cells, starts)
        row, place = np.nonzero(np.arange(top_n) < np.diff(firsts)[:, None])
        taken = cells[firsts[row] + place]
        others[block[row], place] = table.neighbour[taken]
        scores[block[row], place] = table.similarity[taken]
    return others, scores


def _filled(jaccard: _Lists, look_alikes: LookAlikes, index: Index) -> _Lists:
    """An item that a rule keeps out of lists still has a page, so it is filled too."""
    others, scores = jaccard
    today = max(index.timeline.as_of, day_number(index.as_of))
    start, end = (index.items[name].to_numpy() for name in (c.AVAILABLE_FROM, c.AVAILABLE_UNTIL))
    has_page = index.listable | ((start < today) & (today < end))
    short = np.flatnonzero(has_page & (others[:, -1] == NO_ITEM))
    if len(short):
        spares = look_alikes.best(short, others.shape[1], index.listable)
        others[short] = topped_up(others[short], spares, short)
    return others, scores


def _write(
    folder: Place, lists: _Lists, index: Index, names: tuple[str, str], stamp: tuple[str, date]
) -> None:
    remove_tree(folder)
    make_folder(folder)
    (others, scores), ids = lists, index.items[c.ITEM]
    for number, block in enumerate(blocks_of(len(others), ITEMS_PER_FILE)):
        row, place = np.nonzero(others[block] != NO_ITEM)
        item = block[row]
        columns = {
            c.ITEM: ids.take(item),
            names[0]: ids.take(others[item, place]),
            c.RANK: place.astype(np.int32) + 1,
            names[1]: pa.array(scores[item, place].astype(np.float64), from_pandas=True),
        }
        write_part(pa.table(columns), folder, *stamp, number)
