"""Numbers for a few items of each user. No work or memory here follows the catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.ordering import ITEM_OF_KEY, Room, best_keys, room_for
from recsys.kernels import kernel

MIN_SLOTS = 1 << 15
STRIDE = 0x9E3779B1
"""From a taken slot to the next. Items with consecutive numbers would make a step of 1 slow."""


@dataclass(frozen=True)
class PairValues:
    """User u's items are at starts[u]:starts[u + 1], each once. `values` is (pairs, columns)."""

    starts: np.ndarray
    items: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """One column, from (users, items)."""
        values = matrix.data.astype(np.float32, copy=False).reshape(-1, 1)
        return cls(matrix.indptr.astype(np.int64), _int32(matrix.indices), values)

    @classmethod
    def summed(cls, rows: np.ndarray, items: np.ndarray, values: np.ndarray, n_users: int) -> Self:
        """`values` (entries, columns) added up by pair. `rows` is sorted."""
        starts, found, pair = number_pairs(rows, items, n_users)
        return cls(starts, found, sum_by_pair(pair, len(found), values.T))

    @classmethod
    def voted(cls, items: np.ndarray, votes: np.ndarray) -> Self:
        """One column: for `items` (users, n), the sum of the `votes` (n,) of each item's places."""
        listed = items != NO_ITEM
        starts = np.append(0, listed.sum(axis=1)).cumsum()
        starts, found, pair = _number_pairs(starts, _int32(items[listed]))
        values = np.broadcast_to(votes, items.shape)[listed]
        return cls(starts, found, sum_by_pair(pair, len(found), [values]))

    @cached_property
    def rows(self) -> np.ndarray:
        """The user of each pair."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def at(self, items: np.ndarray) -> np.ndarray:
        """(users, n, columns) for `items` (users, n); 0 for a pair that is not here."""
        found, wanted = np.zeros((items.size, self.values.shape[1]), np.float32), _int32(items)
        # Sparse, so that a miss, which is the usual case, takes one probe.
        table, first = _table_for(8 * items.shape[1]), np.empty(items.shape[1], np.int32)
        if items.size:
            _look_up(self.starts, self.items, self.values, wanted.ravel(), table, first, found)
        return found.reshape(*items.shape, found.shape[1])

    def through(self, table: sparse.csr_array) -> Self:
        """For each user and item j: Σᵢ values[user, i] × table[i, j]."""
        sizes = table.indptr[self.items + 1] - table.indptr[self.items]
        entries = np.append(0, sizes.cumsum())[self.starts]
        starts, items = np.zeros_like(entries), np.empty(entries[-1], np.int32)
        sums = np.empty((len(items), self.values.shape[1]), np.float32)
        own = (self.starts, self.items, self.values)
        parts = (_int32(table.indptr), _int32(table.indices), table.data)
        _multiply(*own, *parts, entries, _table_for(_longest(entries)), starts, items, sums)
        return type(self)(starts, items[: starts[-1]], sums[: starts[-1]])

    def best(self, scores: np.ndarray, n: int, allowed: ItemFilter | None = None) -> np.ndarray:
        """(users, n): the allowed items with the highest positive `scores` (pairs,), best first."""
        if allowed is not None:
            scores = scores * allowed.allows_by_user(self.starts, self.items)
        return best_of_rows(self.starts, self.items, scores, n)

    def matrix(self, values: np.ndarray, n_items: int) -> sparse.csr_array:
        """(users, items) with `values` (pairs,)."""
        shape = (len(self.starts) - 1, n_items)
        return sparse.csr_array((values, self.items, _int32(self.starts)), shape)


def number_pairs(
    rows: np.ndarray, items: np.ndarray, n_users: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `starts` and `items` of the distinct pairs, and each entry's pair. `rows` is sorted."""
    starts = np.searchsorted(rows, np.arange(n_users + 1, dtype=rows.dtype))
    return _number_pairs(starts, _int32(items))


def sum_by_pair(
    pair: np.ndarray, n_pairs: int, columns: Sequence[np.ndarray] | np.ndarray
) -> np.ndarray:
    """(pairs, columns) float32, from columns with a value per entry."""
    sums = np.zeros((n_pairs, len(columns)), np.float32)
    _add_by_pair(sums, pair, np.ascontiguousarray(columns, np.float32))
    return sums


def best_allowed(items: np.ndarray, scores: np.ndarray, n: int, allowed: ItemFilter) -> np.ndarray:
    """As `PairValues.best`, for `scores` (users, m) of `items` (users, m) or (m,)."""
    items = _int32(np.broadcast_to(items, scores.shape)).ravel()
    starts = np.arange(len(scores) + 1) * scores.shape[1]
    kept = scores * allowed.allows_by_user(starts, items).reshape(scores.shape)
    return best_of_rows(starts, items, kept.ravel(), n)


def best_of_rows(starts: np.ndarray, items: np.ndarray, scores: np.ndarray, n: int) -> np.ndarray:
    """(rows, n): each row's items of highest positive score, best first, padded with NO_ITEM."""
    scores = np.ascontiguousarray(scores, np.float32)
    best, starts = np.full((len(starts) - 1, n), NO_ITEM, np.int32), starts.astype(np.int64)
    _best_of_rows(starts, _int32(items), scores.view(np.int32), room_for(_longest(starts)), best)
    return best


def _int32(numbers: np.ndarray) -> np.ndarray:
    """One type, so that each kernel is compiled once. To Numba, read-only is another."""
    numbers = np.ascontiguousarray(numbers, np.int32)
    return numbers if numbers.flags.writeable else numbers.copy()


def _longest(starts: np.ndarray) -> int:
    return int((starts[1:] - starts[:-1]).max(initial=0))


def _table_for(entries: int) -> np.ndarray:
    """An empty hash table that stays under half full. Most items get a slot to themselves."""
    return np.full(max(1 << (2 * entries).bit_length(), MIN_SLOTS), -1, np.int32)


def _number_pairs(
    starts: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    found, pair, ends = np.empty_like(items), np.empty_like(items), np.zeros_like(starts)
    _number(starts, items, _table_for(_longest(starts)), ends, found, pair)
    return ends, found[: ends[-1]], pair


@kernel(nogil=True, inline="always")
def _slot(table: np.ndarray, first: int, items: np.ndarray, item: int) -> np.uint64:
    """`table[slot]` is the item's place in `items`, or below `first` where that place would go.

    So what earlier users left need not be cleared. Whether an item is new is unpredictable, and
    neither this nor its callers branch on it.
    """
    mask = np.uint64(len(table) - 1)
    slot = np.uint64(item) & mask
    while (items[np.uint32(max(table[slot], 0))] != item) * np.int64(table[slot] >= first) > 0:
        slot = (slot + np.uint64(STRIDE)) & mask
    return slot


@kernel(nogil=True)
def _number(
    starts: np.ndarray,
    items: np.ndarray,
    table: np.ndarray,
    ends: np.ndarray,
    found: np.ndarray,
    pair: np.ndarray,
) -> None:
    used = 0
    for row in range(len(starts) - 1):
        first = used
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            found[np.uint64(used)] = items[entry]
            slot = _slot(table, first, found, items[entry])
            is_new = table[slot] < first
            pair[entry] = table[slot] = used if is_new else table[slot]
            used += is_new
        ends[row + 1] = used


@kernel(nogil=True)
def _add_by_pair(sums: np.ndarray, pair: np.ndarray, columns: np.ndarray) -> None:
    for entry, own in enumerate(pair):
        for column in range(len(columns)):
            sums[np.uint32(own), column] += columns[column, entry]


@kernel(nogil=True)
def _multiply(
    starts: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    row_starts: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    entries: np.ndarray,
    table: np.ndarray,
    ends: np.ndarray,
    found: np.ndarray,
    sums: np.ndarray,
) -> None:
    width, used = values.shape[1], 0
    for user in range(len(starts) - 1):
        first = used
        sums[used : used + entries[user + 1] - entries[user]] = 0
        for pair in range(starts[user], starts[user + 1]):
            row = items[pair]
            for cell in range(np.uint32(row_starts[row]), np.uint32(row_starts[row + 1])):
                found[np.uint64(used)] = other = others[cell]
                slot = _slot(table, first, found, other)
                is_new = table[slot] < first
                table[slot] = place = used if is_new else table[slot]
                used += is_new
                for column in range(width):
                    sums[np.uint32(place), column] += weights[cell] * values[pair, column]
        ends[user + 1] = used


@kernel(nogil=True)
def _look_up(
    starts: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    wanted: np.ndarray,
    table: np.ndarray,
    first: np.ndarray,
    found: np.ndarray,
) -> None:
    n = len(first)
    for user in range(len(wanted) // n):
        if starts[user] == starts[user + 1]:
            continue
        start = user * n
        for place in range(n):
            slot = _slot(table, start, wanted, wanted[start + place])
            first[place] = table[slot] = table[slot] if table[slot] >= start else start + place
        for pair in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            place = table[_slot(table, start, wanted, items[pair])]
            if place >= start:
                for column in range(values.shape[1]):
                    found[place, column] = values[pair, column]
        for place in range(n):
            for column in range(values.shape[1] if first[place] != start + place else 0):
                found[start + place, column] = found[first[place], column]


@kernel(nogil=True)
def _best_of_rows(
    starts: np.ndarray, items: np.ndarray, bits: np.ndarray, room: Room, best: np.ndarray
) -> None:
    for row in range(len(best)):
        start, end = starts[row], starts[row + 1]
        keys = best_keys(items[start:end], bits[start:end], best.shape[1], room)
        for place in range(len(keys)):
            best[row, place] = keys[place] & ITEM_OF_KEY


@kernel(nogil=True, fastmath=True)
def row_products(left: np.ndarray, right: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """(rows, n): each row of `left` times the rows of `right` that it `picks`; 0 for NO_ITEM."""
    found = np.zeros(picks.shape, np.float32)
    for row in range(len(picks)):
        for place, pick in enumerate(picks[row]):
            if pick == NO_ITEM:
                continue
            total = np.float32(0)
            for axis in range(left.shape[1]):
                total += left[row, axis] * right[pick, axis]
            found[row, place] = total
    return found
