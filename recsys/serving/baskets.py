"""Complete a basket from the table of what is bought together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.neighbours import Neighbours
from recsys.models.ranking.base import TopK
from recsys.models.ranking.unified.pairs import PairValues

BASKETS = "baskets"
BASKETS_FILE = f"{BASKETS}.safetensors"
MOST_REASONS = 3


@dataclass(frozen=True)
class Baskets:
    """An item's score for a basket is the sum of its `bought_together` scores with each item in it.

    `partners` holds unlistable items too, so it serves any stock.
    """

    partners: Neighbours

    def recommend(self, baskets: sparse.csr_array, k: int, allowed: ItemFilter) -> TopK:
        """The best items to add to each basket. None is in it already.

        Args:
            baskets: (n, items) bool.
            k: The most items for one basket.
            allowed: A filter for n users.

        Returns:
            (n, k) items and scores. A row is short if fewer allowed items share two baskets with
            any of its own.
        """
        baskets = _canonical(baskets)
        found = PairValues.of(baskets).through(self._table)
        items = found.best(found.values[:, 0], k, allowed.without(baskets))
        return TopK(items, np.where(items != NO_ITEM, found.at(items)[..., 0], np.float32(-np.inf)))

    def explain(self, baskets: sparse.csr_array, items: np.ndarray) -> list[list[tuple[int, ...]]]:
        """Which of a basket's items brought each of `items`.

        Args:
            baskets: (n, items) bool.
            items: (n, k) numbers, perhaps padded with NO_ITEM.

        Returns:
            Per basket and item, up to MOST_REASONS item numbers, the strongest first. It is empty
            for padding, and for an item that none of them brought.
        """
        baskets, reasons = _canonical(baskets), []
        for row, wanted in enumerate(items):
            own = baskets.indices[baskets.indptr[row] : baskets.indptr[row + 1]]
            scores = self._table[own][:, np.maximum(wanted, 0)].toarray().T
            scores[wanted == NO_ITEM] = 0
            best = np.argsort(-scores, axis=1, kind="stable")[:, :MOST_REASONS]
            pairs = zip(best, np.take_along_axis(scores, best, axis=1) > 0, strict=True)
            reasons.append([tuple(own[places[brought]].tolist()) for places, brought in pairs])
        return reasons

    @cached_property
    def _table(self) -> sparse.csr_array:
        partners, n_items = self.partners, len(self.partners.starts) - 1
        # SciPy would otherwise widen the columns, and each request narrow them again.
        parts = (partners.similarity, partners.neighbour, partners.starts.astype(np.int32))
        return sparse.csr_array(parts, (n_items, n_items))


def _canonical(baskets: sparse.csr_array) -> sparse.csr_array:
    """Each item once and by number, so that sums do not depend on how a basket was written."""
    baskets = baskets.astype(bool)
    baskets.sum_duplicates()
    baskets.eliminate_zeros()
    return baskets
