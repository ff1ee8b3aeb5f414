"""Which items each user of a block may get, without an array of users × items."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.data.attributes import ItemAttributes, Postings, Rows, holds
from recsys.data.policy import Repeats
from recsys.data.snapshot import Events, Users
from recsys.kernels import kernel

NO_ITEM = -1
KEPT_INDICES = 256
SIEVE = 1 << 14


class _OrderIndex(NamedTuple):
    available: np.ndarray
    attributes: ItemAttributes | None
    items: np.ndarray
    postings: Postings | None


class ItemOrder:
    """Some or all items, best first, each once.

    Keep it for as long as its order holds. It indexes itself for each `available` array and each
    set of attributes that it meets, which it knows again by their identity.
    """

    def __init__(self, items: np.ndarray) -> None:
        self.items = np.asarray(items, np.int32)
        self._indices: list[_OrderIndex] = []

    @classmethod
    def by(cls, *scores: np.ndarray) -> Self:
        """All items by falling scores (items,). Later scores break ties, and then item numbers."""
        return cls(np.lexsort([-each for each in reversed(scores)]))

    def _index(self, available: np.ndarray, attributes: ItemAttributes | None) -> _OrderIndex:
        for index in self._indices:
            if index.available is available and index.attributes is attributes:
                return index
        items = self.items[available[self.items]]
        postings = attributes.postings(items) if attributes else None
        index = _OrderIndex(available, attributes, items, postings)
        self._indices = [index, *self._indices[: KEPT_INDICES - 1]]
        return index


@dataclass(frozen=True, eq=False)
class ItemFilter:
    """An item is allowed if it is available, not excluded, and passes the user's attribute rules.

    available    (items,) bool. Share one array between blocks, and do not change it.
    excluded     (users, items) bool
    attributes   what the rules read, if there are any
    marks        (users, values) bool. In a matched attribute the user's own values, of which an
                 item must have one; in a capped one the blocked values, of which it may have none.
    only         (users, items) bool, if the choice is among a few. `ListMaker` then scores them
                 all, so a ranker never meets such a filter.
    """

    available: np.ndarray
    excluded: sparse.csr_array
    attributes: ItemAttributes | None = None
    marks: sparse.csr_array | None = None
    only: sparse.csr_array | None = None

    @classmethod
    def of(
        cls,
        users: Users,
        available: np.ndarray,
        repeats: Repeats = Repeats.AS_HAD,
        unliked_are_repeats: bool = False,
    ) -> Self:
        """The `available` (items,) items that each of the users may get, for what they have had."""
        events, shape = users.events, (len(users), len(available))
        only = event_pairs(events, events.goal, shape) if repeats == Repeats.ONLY else None
        return cls(available, had_pairs(events, shape, repeats, unliked_are_repeats), only=only)

    def __len__(self) -> int:
        return self.excluded.shape[0]

    @property
    def n_items(self) -> int:
        return len(self.available)

    def select(self, rows: np.ndarray) -> Self:
        """For those of the users, in that order."""
        marks, only = (None if each is None else each[rows] for each in (self.marks, self.only))
        return replace(self, excluded=self.excluded[rows], marks=marks, only=only)

    def among(self, pairs: sparse.csr_array) -> Self:
        """Also keeping to the cells of `pairs` (users, items) bool."""
        return replace(self, only=pairs if self.only is None else self.only * pairs)

    def without(self, pairs: sparse.csr_array) -> Self:
        """Also excluding the cells of `pairs` (users, items) that are not zero."""
        return replace(self, excluded=self.excluded + pairs.astype(bool))

    def matching(self, attributes: ItemAttributes, own: list[sparse.csr_array]) -> Self:
        """Under attribute rules. `own` has the users' (users, values) per matched attribute."""
        return replace(self, attributes=attributes, marks=attributes.marks_of(len(self), own))

    def blocking(self, values: sparse.csr_array) -> Self:
        """Also without the items that have one of `values` (users, values) of capped attributes."""
        return replace(self, marks=self.marks + values)

    def allows(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Bool for pairs of a place in the block and an item, which broadcast. NO_ITEM is False.

        It is quickest when each user's pairs lie together.
        """
        shape = np.broadcast_shapes(np.shape(rows), np.shape(items))
        rows, items = (
            np.broadcast_to(each, shape).astype(np.int32, "C").ravel() for each in (rows, items)
        )
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"The filter has {len(self)} users.")
        starts = np.append(np.flatnonzero(np.diff(rows, prepend=np.int32(-1))), len(rows))
        return self._allows(rows[starts[:-1]], starts, items).reshape(shape)

    def allows_by_user(self, starts: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The same for flat `items`, of which user u has starts[u]:starts[u + 1]."""
        if len(starts) > len(self) + 1:
            raise IndexError(f"The filter has {len(self)} users.")
        return self._allows(np.arange(len(starts) - 1, dtype=np.int32), starts, items)

    def _allows(self, users: np.ndarray, starts: np.ndarray, items: np.ndarray) -> np.ndarray:
        starts, items = starts.astype(np.int64, copy=False), np.require(items, "i4", ["C", "W"])
        if len(items) and items.max() >= self.n_items:
            raise IndexError(f"The filter has {self.n_items} items.")

        def outside(pairs: Rows) -> np.ndarray:
            found = np.empty(len(items), bool)
            _available_outside(found, self._available, pairs, users, starts, items)
            return found

        allowed = outside(self._excluded)
        if self.attributes and self._marks.values.size + self.attributes.n_matched:
            allowed &= self.attributes.allows(self._marks, users.repeat(np.diff(starts)), items)
        if self.only is not None:
            allowed &= ~outside(Rows.of(self.only))
        return allowed

    def pairs(self) -> sparse.csr_array:
        """(users, items) bool, for a filter with `only`."""
        assert self.only is not None
        rows, items = self.only.nonzero()
        passes = replace(self, only=None).allows(rows, items)
        return pairs_matrix(rows[passes], items[passes], self.only.shape)

    def first_allowed(self, order: ItemOrder, n: int) -> np.ndarray:
        """(users, n) int32: each user's first allowed items of `order`, padded with NO_ITEM.

        A user costs n and their own excluded items. Under attribute rules they also cost the
        kinds of item that their narrowest rule lets through and another one rejects.
        """
        index = order._index(self.available, self.attributes)
        found = np.full((len(self), n), NO_ITEM, np.int32)
        if self.attributes and index.postings:
            self.attributes.fill(found, index.items, index.postings, self._marks, self._excluded)
        else:
            _fill(found, index.items, self._excluded)
        return found

    def dense(self) -> np.ndarray:
        """(users, items) bool, for models that score every item anyway."""
        allowed = np.tile(self.available, (len(self), 1))
        allowed[self.excluded.nonzero()] = False
        if self.attributes:
            allowed &= self.attributes.by_kind(self._marks)[:, self.attributes.kind_of]
        return allowed

    @cached_property
    def _available(self) -> np.ndarray:
        """To Numba, a read-only array is another type to compile for."""
        return np.require(self.available, bool, ["C", "W"])

    @cached_property
    def _excluded(self) -> Rows:
        return Rows.of(self.excluded)

    @cached_property
    def _marks(self) -> Rows:
        return Rows.of(self.marks)


def pairs_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Bool, true at the given cells, which may repeat."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def listed_pairs(lists: np.ndarray, n_items: int) -> sparse.csr_array:
    """(users, items) bool, from `lists` (users, n) with NO_ITEM anywhere."""
    user, place = np.nonzero(lists != NO_ITEM)
    return pairs_matrix(user, lists[user, place], (len(lists), n_items))


def had_pairs(
    events: Events,
    shape: tuple[int, int],
    repeats: Repeats = Repeats.AS_HAD,
    unliked_are_repeats: bool = False,
) -> sparse.csr_array:
    """(users, items) bool: the items that a user does not get again.

    Even a list with repeats leaves out those that were had with no sign of interest.
    """
    if repeats == Repeats.NEVER:
        return repeat_pairs(events, shape, unliked_are_repeats)
    had = event_pairs(events, events.had & (repeats != Repeats.ANY), shape)
    if repeats in (Repeats.AS_HAD, Repeats.ANY):
        return had
    return sparse.csr_array(had > event_pairs(events, events.weight > 0, shape))


def repeat_pairs(events: Events, shape: tuple[int, int], unliked: bool) -> sparse.csr_array:
    """(users, items) bool: had or chosen before, or with `unliked`, met without interest."""
    return event_pairs(events, events.had | events.goal | (unliked & (events.weight == 0)), shape)


def event_pairs(events: Events, kept: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """(users, items) bool, for the events in the mask `kept`."""
    return pairs_matrix(events.user[kept], events.item[kept], shape)


@kernel(nogil=True)
def _available_outside(
    found: np.ndarray,
    available: np.ndarray,
    pairs: Rows,
    users: np.ndarray,
    starts: np.ndarray,
    items: np.ndarray,
) -> None:
    # The low bits of a user's own items tell most other items apart without a search.
    suspect, mask = np.zeros(SIEVE, np.bool_), np.uint32(SIEVE - 1)
    for run in range(len(users)):
        own = pairs.values[pairs.starts[users[run]] : pairs.starts[users[run] + 1]]
        for item in own:
            suspect[np.uint32(item) & mask] = True
        for pair in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            item = items[pair]
            is_own = suspect[np.uint32(item) & mask]
            if len(available) > SIEVE and is_own:  # or else the low bits are all there are
                is_own = holds(pairs, users[run], item)
            found[pair] = (item >= 0) & available[np.uint32(max(item, 0))] & (not is_own)
        for item in own:
            suspect[np.uint32(item) & mask] = False


@kernel(nogil=True)
def _fill(found: np.ndarray, items: np.ndarray, excluded: Rows) -> None:
    for user in range(len(found)):
        size = 0
        for item in items:
            if size == found.shape[1]:
                break
            if not holds(excluded, user, item):
                found[user, size] = item
                size += 1
