"""The rules that read attributes: which items match a user, and how many of a value fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.config.section import unknown_name
from recsys.data.attribute_values import rows_of_values
from recsys.data.attributes import ItemAttributes
from recsys.data.filters import NO_ITEM, ItemFilter, listed_pairs, pairs_matrix
from recsys.data.index import Index, attribute_column
from recsys.data.policy import ListPolicy
from recsys.errors import InputError

Attributes = Mapping[str, Sequence[str]]
NO_LIMIT = np.iinfo(np.int32).max


class Vocabulary:
    """The `values` that items have in one attribute, and `of_items` (items, values) bool."""

    def __init__(self, index: Index, name: str) -> None:
        lists = index.items[attribute_column(name)].combine_chunks()
        encoded = pc.list_flatten(lists).dictionary_encode()
        self.values: pa.Array = encoded.dictionary
        self.of_items = self._matrix(lists, encoded.indices.fill_null(-1).to_numpy())

    def of_users(self, lists: pa.ListArray) -> sparse.csr_array:
        """(users, values) bool. A value that no item has is left out."""
        values = pd.Index(pc.list_flatten(lists).to_numpy(zero_copy_only=False), dtype=object)
        return self._matrix(lists, self._hashed.get_indexer(values))

    @cached_property
    def _hashed(self) -> pd.Index:
        """Unlike Arrow's, this hash table lasts from one look-up to the next."""
        return pd.Index(self.values.to_numpy(zero_copy_only=False), dtype=object)

    def _matrix(self, lists: pa.ListArray, numbers: np.ndarray) -> sparse.csr_array:
        rows, known = rows_of_values(lists), numbers >= 0
        return pairs_matrix(rows[known], numbers[known], (len(lists), len(self.values)))


class AttributeRules:
    """A list's matches, caps and diversity. They index the catalogue once, when first needed.

    With `shelf`, a filter can also keep each user to some values of that attribute.
    """

    def __init__(self, index: Index, policy: ListPolicy, shelf: Vocabulary | None = None) -> None:
        self._index, self._policy, self._shelf = index, policy, shelf
        self._counted = list(policy.caps | policy.diversity)

    def narrowed(
        self, allowed: ItemFilter, users: np.ndarray, given: Sequence[Attributes] = ()
    ) -> ItemFilter:
        """Keep to the items that match each user.

        Args:
            allowed: Has a row for each of the users.
            users: Their numbers, or STRANGER.
            given: Attributes per user, which replace the stored ones.
        """
        matched = (name for each in self._index.policies.values() for name, _ in each.matches)
        known = sorted({*matched, *self._index.learned_user_attributes})
        for name in {name for attributes in given for name in attributes} - set(known):
            raise InputError(unknown_name("user attribute", name, known))
        if not (self._policy.matches or self._counted):
            return allowed
        own = [
            self._vocabularies[of_item].of_users(self._values_of(users, of_user, given))
            for of_user, of_item in self._policy.matches
        ]
        return allowed.matching(self.attributes, own)

    def on_shelves(self, allowed: ItemFilter, values: sparse.csr_array) -> ItemFilter:
        """A filter that the list's other rules made, kept to `values` (users, shelves) bool."""
        no_value = sparse.csr_array((len(allowed), 1), dtype=bool)
        parts = [values, no_value, *([] if allowed.marks is None else [allowed.marks])]
        marks = sparse.hstack(parts, format="csr")
        return replace(allowed, attributes=self.attributes, marks=marks)

    def after(self, allowed: ItemFilter, lists: np.ndarray) -> ItemFilter:
        """Without the items of `lists` (users, n), and the values whose caps they fill."""
        allowed = allowed.without(listed_pairs(lists, allowed.n_items))
        if not self._policy.caps:
            return allowed
        user, place = np.nonzero(lists != NO_ITEM)
        held = self.attributes.kind_values[self.attributes.kind_of[lists[user, place]]].tocoo()
        shape = (len(lists), held.shape[1])
        counts = sparse.csr_array((np.ones(held.nnz, int), (user[held.row], held.col)), shape)
        counts.data = counts.data >= self.limits[counts.indices]
        return allowed.blocking(counts)

    @cached_property
    def attributes(self) -> ItemAttributes:
        matched = [self._vocabularies[name] for _, name in self._policy.matches]
        return ItemAttributes(
            [each.of_items for each in ([self._shelf] if self._shelf else []) + matched],
            [self._vocabularies[name].of_items for name in self._counted],
            len(self._index.items),
        )

    @cached_property
    def limits(self) -> np.ndarray:
        """(values,) the most items with each value in a list."""
        caps = (self._policy.caps.get(name, NO_LIMIT) for name in self._counted)
        return self._by_value([min(cap, NO_LIMIT) for cap in caps], NO_LIMIT).astype(np.int64)

    @cached_property
    def penalties(self) -> np.ndarray:
        """(values,) what each listed item with the value adds to another's log place."""
        shares = (self._policy.diversity.get(name, 0) for name in self._counted)
        return self._by_value([-np.log1p(-share) for share in shares], 0.0)

    def _by_value(self, of_counted: list[float], otherwise: float) -> np.ndarray:
        bounds = self.attributes.bounds
        of_attributes = np.array([otherwise] * self.attributes.n_matched + of_counted, float)
        found = np.repeat(of_attributes, np.diff(bounds))
        found[bounds[1:] - 1] = otherwise  # having no value is no category
        return found

    def _values_of(self, users: np.ndarray, name: str, given: Sequence[Attributes]) -> pa.ListArray:
        stored = self._index.users[attribute_column(name)].take(pa.array(users, mask=users < 0))
        if not any(name in attributes for attributes in given):
            return stored.combine_chunks()
        pairs = zip(given, stored.to_pylist(), strict=True)
        return pa.array(
            [list(new[name]) if name in new else old for new, old in pairs], stored.type
        )

    @cached_property
    def _vocabularies(self) -> dict[str, Vocabulary]:
        names = {*(name for _, name in self._policy.matches), *self._counted}
        return {name: Vocabulary(self._index, name) for name in names}
