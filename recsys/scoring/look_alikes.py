"""Items that resemble an item in text and attributes, found without comparing all pairs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, pairs_matrix
from recsys.data.snapshot import Catalogue
from recsys.models.base import Arrays
from recsys.models.ranking.unified.pairs import PairValues, best_of_rows
from recsys.models.ranking.unified.sparse_rows import (
    best_columns,
    filled_rows,
    products,
    rarity,
    row_numbers,
    unit_rows,
    with_values,
)

NUMBER_RANGES, NUMBER_WEIGHT, LABEL_WEIGHT = 10, 0.3, 0.7
"""A number counts by its tenth of the catalogue. Text has the weight 1."""
TOKENS_PER_ITEM = 12
SEARCH_STEPS, BLOCK_STEPS = 20_000_000, 4_000_000
FEWEST_PER_TOKEN, MOST_PER_TOKEN = 32, 1000
CHECKED_PER_ROW = 3
DEMAND_WEIGHT = 0.01
"""Just enough to choose among items that are about equally alike."""


@dataclass(frozen=True)
class LookAlikes:
    """tokens   (items, tokens) TF-IDF of words and attributes, whose products are the likeness
    demand   (items,) float32, how much each has been bought lately
    """

    tokens: sparse.csr_array
    demand: np.ndarray

    @classmethod
    def fit(cls, catalogue: Catalogue, demand: np.ndarray) -> Self:
        attributes, parts = catalogue.attributes, [(catalogue.terms, 1.0)]
        if attributes.labels:
            labels = sparse.hstack(attributes.labels, format="csr")
            parts.append((sparse.hstack([labels, _combinations(labels)], "csr"), LABEL_WEIGHT))
        if ranges := [_ranges(column) for column in attributes.numbers.T]:
            parts.append((sparse.hstack(ranges, format="csr"), NUMBER_WEIGHT))
        weighed = [unit_rows(part.astype(np.float32), rarity(part)) * by for part, by in parts]
        tokens = sparse.hstack(weighed, format="csr", dtype=np.float32)
        tokens.sort_indices()
        return cls(tokens, demand.astype(np.float32))

    def state_dict(self) -> Arrays:
        tokens = self.tokens
        parts = {"values": tokens.data, "columns": tokens.indices, "starts": tokens.indptr}
        return parts | {"shape": np.array(tokens.shape), "demand": self.demand}

    @classmethod
    def from_state_dict(cls, saved: Arrays) -> Self:
        parts = (saved["values"], saved["columns"], saved["starts"])
        return cls(sparse.csr_array(parts, tuple(saved["shape"])), saved["demand"])

    def best(self, items: np.ndarray, n: int, listable: np.ndarray) -> np.ndarray:
        """(items, n): the most alike of the `listable` (all items,), then those most in demand.

        No item is its own, and NO_ITEM pads a row only if too few are listable. An item's rarest
        tokens each offer their best items, as many as SEARCH_STEPS allow, and the best of those
        are compared in full.
        """
        by_demand = np.flatnonzero(listable)[np.argsort(-self.demand[listable], kind="stable")]
        boost = np.zeros(len(listable), np.float32)
        boost[by_demand] = np.linspace(1 + DEMAND_WEIGHT, 1, len(by_demand))
        weighed = with_values(self.tokens, self.tokens.data * boost[row_numbers(self.tokens)])
        steps = min(np.diff(self.tokens.indptr)[items].sum(), len(items) * TOKENS_PER_ITEM)
        depth = max(np.clip(SEARCH_STEPS // max(steps, 1), FEWEST_PER_TOKEN, MOST_PER_TOKEN), n + 1)
        index, found = _first_of_columns(weighed, depth), np.empty((len(items), n), np.int32)
        size = max(BLOCK_STEPS // (depth * TOKENS_PER_ITEM), 1)
        for start in range(0, len(items), size):
            block = items[start : start + size]
            own = self.tokens[block]
            met = PairValues.of(best_columns(own, TOKENS_PER_ITEM)).through(index)
            picks = met.best(met.values[:, 0], CHECKED_PER_ROW * n + 1)
            likeness = products(own, weighed, picks) * (picks != block[:, None])
            starts = np.arange(len(block) + 1) * picks.shape[1]
            alike = best_of_rows(starts, picks.ravel(), likeness.ravel(), n)
            found[start : start + size] = topped_up(alike, by_demand[None, : n + 1], block)
        return found


def topped_up(lists: np.ndarray, spares: np.ndarray, own: np.ndarray) -> np.ndarray:
    """`lists` (rows, n) with their padding replaced by the first `spares` (rows or 1, m).

    A spare is passed over if the row has it already, or if it is the row's `own` (rows,) item.
    """
    lists, sizes = lists.copy(), (lists != NO_ITEM).sum(axis=1)
    rows = np.arange(len(lists))
    for column in np.broadcast_to(spares, (len(lists), spares.shape[1])).T:
        rows = rows[sizes[rows] < lists.shape[1]]
        spare = column[rows]
        # The padding counts as had, so NO_ITEM is passed over too.
        taking = rows[(spare != own[rows]) & (lists[rows] != spare[:, None]).all(axis=1)]
        lists[taking, sizes[taking]] = column[taking]
        sizes[taking] += 1
    return lists


def _first_of_columns(matrix: sparse.csr_array, n: int) -> sparse.csr_array:
    """(columns, rows): each column's n highest positive values."""
    columns = matrix.T.tocsr()
    step = max(BLOCK_STEPS // n, 1)  # the search pads each column to n
    blocks = (columns[start : start + step] for start in range(0, columns.shape[0], step))
    return sparse.vstack([columns[:0], *(best_columns(each, n) for each in blocks)], "csr")


def _combinations(labels: sparse.csr_array) -> sparse.csr_array:
    """A token for each set of labels, which finds an item's twins when each label is common."""
    codes = np.random.default_rng(0).integers(2**40, size=labels.shape[1])
    items = np.flatnonzero(filled_rows(labels))
    kinds, kind = np.unique((labels.astype(bool) @ codes)[items], return_inverse=True)
    return pairs_matrix(items, kind, (labels.shape[0], len(kinds)))


def _ranges(numbers: np.ndarray) -> sparse.csr_array:
    """(items, NUMBER_RANGES). An item without a number has none."""
    items = np.flatnonzero(np.isfinite(numbers))
    below = np.searchsorted(np.sort(numbers[items]), numbers[items])
    shape = (len(numbers), NUMBER_RANGES)
    return pairs_matrix(items, below * NUMBER_RANGES // max(len(items), 1), shape)
