"""The rules that depend on the user or on the rest of the list: eligibility and caps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.config.section import unknown_name
from recsys.data.index import Index, attribute_column
from recsys.errors import InputError
from recsys.models.ranking.lists import NO_ITEM, ListMaker, ScoredBlock

Attributes = Mapping[str, Sequence[str]]
FIRST_LOOK = 8


@dataclass(frozen=True)
class _ItemValues:
    """`items` (items, values) marks which of an attribute's `values` each item has."""

    values: pa.Array
    items: sparse.csr_array

    @classmethod
    def of(cls, index: Index, name: str) -> "_ItemValues":
        lists = index.items[attribute_column(name)].combine_chunks()
        values = pc.unique(pc.list_flatten(lists))
        return cls(values, _marks(lists, values))


class ListRules:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._matches = [(user, _ItemValues.of(index, item)) for user, item in index.matches]
        capped = [_ItemValues.of(index, name).items for name in index.caps]
        self._categories = sparse.hstack(capped, format="csr") if capped else None
        self._limits = np.repeat(list(index.caps.values()), [each.shape[1] for each in capped])

    def eligible(self, users: np.ndarray, given: Sequence[Attributes] = ()) -> np.ndarray:
        """(users, items) for user numbers. `given` attributes, per user, replace stored ones."""
        known = [name for name, _ in self._matches]
        for name in {name for attributes in given for name in attributes} - set(known):
            raise InputError(unknown_name("user attribute", name, known))
        eligible = np.ones((len(users), len(self._index.items)), bool)
        for name, wanted in self._matches:
            stored = self._index.users[attribute_column(name)].take(pa.array(users, mask=users < 0))
            own = stored.to_pylist()
            for row, attributes in enumerate(given):
                own[row] = list(attributes[name]) if name in attributes else own[row]
            shared = _marks(pa.array(own, stored.type), wanted.values) @ wanted.items.T
            eligible &= shared.toarray() | (np.diff(wanted.items.indptr) == 0)
        return eligible

    def top(self, maker: ListMaker, block: ScoredBlock, n: int) -> np.ndarray:
        """As `maker.top`, passing over an item that would take any category past its cap."""
        if self._categories is None:
            return maker.top(block, n)
        lists = np.full((len(block.scores), n), NO_ITEM, np.int32)
        for row, scores in enumerate(block.scores):
            kept = self._capped(
                self._categories, maker, replace(block, scores=scores[None].copy()), n
            )
            lists[row, : len(kept)] = kept
        return lists

    def _capped(
        self, categories: sparse.csr_array, maker: ListMaker, one: ScoredBlock, n: int
    ) -> list[int]:
        """Looks at the next best few, and between looks strikes out all full categories."""
        kept: list[int] = []
        room = self._limits.copy()
        while True:
            candidates = maker.top(one, n * FIRST_LOOK)[0]
            for item in candidates:
                if item == NO_ITEM or len(kept) == n:
                    return kept
                own = categories.indices[categories.indptr[item] : categories.indptr[item + 1]]
                if room[own].all():
                    room[own] -= 1
                    kept.append(item)
            one.scores[0, candidates] = -np.inf
            one.scores[0, categories @ (room == 0)] = -np.inf


def _marks(lists: pa.ListArray, values: pa.Array) -> sparse.csr_array:
    columns = pc.index_in(pc.list_flatten(lists), values).fill_null(-1).to_numpy()
    rows, found = pc.list_parent_indices(lists).to_numpy(), columns >= 0
    cells = (rows[found], columns[found])
    return sparse.csr_array((np.ones(found.sum(), bool), cells), (len(lists), len(values)))
