"""The rules that depend on the user or on the rest of the list: matches and caps."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numba
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.config.section import unknown_name
from recsys.data.attribute_values import rows_of_values
from recsys.data.attributes import ItemAttributes, Rows
from recsys.data.filters import NO_ITEM, ItemFilter, pairs_matrix
from recsys.data.index import Index, attribute_column
from recsys.data.snapshot import Users
from recsys.errors import InputError
from recsys.models.ranking.base import TopK

Attributes = Mapping[str, Sequence[str]]
Recommend = Callable[[Users, int, ItemFilter], TopK]
# Under caps the ranker is asked for this many more items than the list holds.
SPARE_ITEMS = 70
NO_LIMIT = np.iinfo(np.int32).max


class _Vocabulary:
    """The values that items have in one attribute."""

    def __init__(self, index: Index, name: str) -> None:
        lists = index.items[attribute_column(name)].combine_chunks()
        encoded = pc.list_flatten(lists).dictionary_encode()
        # Unlike Arrow's, this hash table lasts from one look-up to the next.
        self._values = pd.Index(encoded.dictionary.to_numpy(zero_copy_only=False), dtype=object)
        self.of_items = self._matrix(lists, encoded.indices.fill_null(-1).to_numpy())

    def of_users(self, lists: pa.ListArray) -> sparse.csr_array:
        """(users, values) bool. A value that no item has is left out."""
        values = pd.Index(pc.list_flatten(lists).to_numpy(zero_copy_only=False), dtype=object)
        return self._matrix(lists, self._values.get_indexer(values))

    def _matrix(self, lists: pa.ListArray, numbers: np.ndarray) -> sparse.csr_array:
        rows, known = rows_of_values(lists), numbers >= 0
        return pairs_matrix(rows[known], numbers[known], (len(lists), len(self._values)))


class ListRules:
    """`rules.match` and `rules.cap`. They index the catalogue once, when first needed."""

    def __init__(self, index: Index) -> None:
        self._index, self._policy = index, index.policies["recommendations"]

    def narrowed(
        self, allowed: ItemFilter, users: np.ndarray, given: Sequence[Attributes] = ()
    ) -> ItemFilter:
        """Keep to the items that match each user.

        Args:
            allowed: Has a row for each of the users.
            users: Their numbers, or STRANGER.
            given: Attributes per user, which replace the stored ones.
        """
        learned = self._index.learned_user_attributes
        known = sorted({*(name for name, _ in self._policy.matches), *learned})
        for name in {name for attributes in given for name in attributes} - set(known):
            raise InputError(unknown_name("user attribute", name, known))
        if not (self._policy.matches or self._policy.caps):
            return allowed
        own = [
            self._vocabularies[of_item].of_users(self._values_of(users, of_user, given))
            for of_user, of_item in self._policy.matches
        ]
        return allowed.matching(self._attributes, own)

    def top(self, recommend: Recommend, users: Users, n: int, allowed: ItemFilter) -> TopK:
        """As `recommend`, passing over an item that would take any category past its cap.

        `allowed` comes from `narrowed`. Users whose list is short are asked for again with their
        full categories blocked, which gives each at least one more item if any is left.
        """
        if not self._policy.caps:
            return recommend(users, n, allowed)
        attributes, lists = self._attributes, TopK.empty(len(users), n)
        rows = np.arange(len(users))
        while len(rows):
            offered = recommend(users, n + SPARE_ITEMS, allowed)
            items, scores = lists.items[rows], lists.scores[rows]
            _extend(items, scores, *offered, attributes.kind_of, attributes.kinds, self._limits)
            # Only a ranker that ignores its filter adds nothing, and would be asked for ever.
            has_more = (offered.items[:, -1] != NO_ITEM) & (items != lists.items[rows]).any(axis=1)
            lists.items[rows], lists.scores[rows] = items, scores
            again = np.flatnonzero(has_more & (items[:, -1] == NO_ITEM))
            if len(rows := rows[again]):
                users = users.select(again)
                allowed = self._after(allowed.select(again), items[again])
        # A narrower search can find a better item than the first one did.
        order = np.argsort(-lists.scores, axis=1, kind="stable")
        return TopK(*(np.take_along_axis(each, order, axis=1) for each in lists))

    def _after(self, allowed: ItemFilter, lists: np.ndarray) -> ItemFilter:
        """Without the listed items, and the categories that they fill."""
        user, place = np.nonzero(lists != NO_ITEM)
        items, attributes = lists[user, place], self._attributes
        held = attributes.kind_values[attributes.kind_of[items]].tocoo()
        shape = (len(lists), held.shape[1])
        counts = sparse.csr_array((np.ones(held.nnz, int), (user[held.row], held.col)), shape)
        counts.data = counts.data >= self._limits[counts.indices]
        return allowed.without(pairs_matrix(user, items, allowed.excluded.shape)).blocking(counts)

    def _values_of(self, users: np.ndarray, name: str, given: Sequence[Attributes]) -> pa.ListArray:
        stored = self._index.users[attribute_column(name)].take(pa.array(users, mask=users < 0))
        if not any(name in attributes for attributes in given):
            return stored.combine_chunks()
        pairs = zip(given, stored.to_pylist(), strict=True)
        return pa.array(
            [list(new[name]) if name in new else old for new, old in pairs], stored.type
        )

    @cached_property
    def _vocabularies(self) -> dict[str, _Vocabulary]:
        names = {*(name for _, name in self._policy.matches), *self._policy.caps}
        return {name: _Vocabulary(self._index, name) for name in names}

    @cached_property
    def _attributes(self) -> ItemAttributes:
        return ItemAttributes(
            [self._vocabularies[name].of_items for _, name in self._policy.matches],
            [self._vocabularies[name].of_items for name in self._policy.caps],
        )

    @cached_property
    def _limits(self) -> np.ndarray:
        """(values,) the most items with each value in a list."""
        bounds = self._attributes.bounds
        caps = [min(cap, NO_LIMIT) for cap in self._policy.caps.values()]
        limits = np.repeat([NO_LIMIT] * len(self._policy.matches) + caps, np.diff(bounds))
        limits[bounds[1:] - 1] = NO_LIMIT  # having no value is no category
        return limits


@numba.njit(cache=True, nogil=True)
def _extend(
    items: np.ndarray,
    scores: np.ndarray,
    offered: np.ndarray,
    offered_scores: np.ndarray,
    kind_of: np.ndarray,
    kinds: Rows,
    limits: np.ndarray,
) -> None:
    """Fills up each row of `items` and `scores` with the offered items for which there is room."""
    counts = np.zeros(len(limits), np.int32)

    def count(item: int, step: int) -> bool:
        within = True
        for at in range(kinds.starts[kind_of[item]], kinds.starts[kind_of[item] + 1]):
            counts[kinds.values[at]] += step
            within &= counts[kinds.values[at]] <= limits[kinds.values[at]]
        return within

    for user in range(len(items)):
        size = 0
        while size < items.shape[1] and items[user, size] != NO_ITEM:
            count(items[user, size], 1)
            size += 1
        for place, item in enumerate(offered[user]):
            if size == items.shape[1] or item == NO_ITEM:
                break
            if count(item, 1):
                items[user, size], scores[user, size] = item, offered_scores[user, place]
                size += 1
            else:
                count(item, -1)
        for place in range(size):
            count(items[user, place], -1)
