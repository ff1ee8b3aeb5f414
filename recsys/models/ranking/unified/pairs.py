"""Numbers for a few items of each user. No work or memory here follows the catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.kernels import kernel

# Each factor of two has 64 buckets.
BUCKETS, BUCKET_BITS = 1024, 17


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
        return _look_up(self.starts, self.items, self.values, _int32(items))

    def through(self, table: sparse.csr_array) -> Self:
        """For each user and item j: Σᵢ values[user, i] × table[i, j]."""
        parts = (_int32(table.indptr), _int32(table.indices), table.data)
        return type(self)(*_multiply(self.starts, self.items, self.values, *parts))

    def best(self, scores: np.ndarray, n: int, allowed: ItemFilter | None = None) -> np.ndarray:
        """(users, n): the allowed items with the highest positive `scores` (pairs,), best first."""
        if allowed is not None:
            scores = scores * allowed.allows(self.rows, self.items)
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
    items, rows = np.broadcast_to(items, scores.shape), np.arange(len(scores) + 1)
    kept = scores * allowed.allows(rows[:-1, None], items)
    return best_of_rows(rows * scores.shape[1], items.ravel(), kept.ravel(), n)


def best_of_rows(starts: np.ndarray, items: np.ndarray, scores: np.ndarray, n: int) -> np.ndarray:
    """(rows, n): each row's items of highest positive score, best first, padded with NO_ITEM."""
    scores = np.ascontiguousarray(scores, np.float32)
    return _best_of_rows(starts.astype(np.int64, copy=False), _int32(items), scores, n)


def _int32(numbers: np.ndarray) -> np.ndarray:
    """One type, so that each kernel is compiled once."""
    return np.ascontiguousarray(numbers, np.int32)


@kernel(nogil=True)
def _table_size(entries: int) -> int:
    """Of a hash table that stays under half full."""
    size = 8
    while size < 2 * entries:
        size *= 2
    return size


@kernel(nogil=True, inline="always")
def _slot(table: np.ndarray, size: int, items: np.ndarray, item: int) -> np.uint64:
    """`table[slot]` is the item's place in `items`, or -1 where that place would go."""
    mask = np.uint64(size - 1)
    slot = (np.uint64(item) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & mask
    while table[slot] >= 0 and items[np.uint32(table[slot])] != item:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel(nogil=True)
def _number_pairs(
    starts: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    found, pair = np.empty(len(items), np.int32), np.empty(len(items), np.int32)
    ends, used = np.zeros(len(starts), np.int64), 0
    table = np.empty(_table_size(np.append(np.diff(starts), 0).max()), np.int32)
    for row in range(len(starts) - 1):
        size = _table_size(starts[row + 1] - starts[row])
        table[:size] = -1
        for entry in range(starts[row], starts[row + 1]):
            slot = _slot(table, size, found, items[entry])
            if table[slot] < 0:
                table[slot], found[used] = used, items[entry]
                used += 1
            pair[entry] = table[slot]
        ends[row + 1] = used
    return ends, found[:used], pair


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
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entries = np.zeros(len(starts), np.int64)
    for user in range(len(starts) - 1):
        for item in items[starts[user] : starts[user + 1]]:
            entries[user] += row_starts[item + 1] - row_starts[item]
    width, ends, used = values.shape[1], np.zeros(len(starts), np.int64), 0
    found, sums = np.empty(entries.sum(), np.int32), np.empty((entries.sum(), width), np.float32)
    table = np.empty(_table_size(entries.max()), np.int32)
    for user in range(len(starts) - 1):
        size = _table_size(entries[user])
        table[:size] = -1
        for pair in range(starts[user], starts[user + 1]):
            for cell in range(row_starts[items[pair]], row_starts[items[pair] + 1]):
                other, weight = others[np.uint32(cell)], weights[np.uint32(cell)]
                slot = _slot(table, size, found, other)
                if table[slot] < 0:
                    table[slot], found[used] = used, other
                    for column in range(width):
                        sums[used, column] = 0
                    used += 1
                place = np.uint32(table[slot])
                for column in range(width):
                    sums[place, column] += weight * values[pair, column]
        ends[user + 1] = used
    return ends, found[:used], sums[:used]


@kernel(nogil=True)
def _look_up(
    starts: np.ndarray, items: np.ndarray, values: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    found = np.zeros((*wanted.shape, values.shape[1]), np.float32)
    # Sparse, so that a miss, which is the usual case, takes one probe.
    size = _table_size(8 * wanted.shape[1])
    table, first = np.empty(size, np.int32), np.empty(wanted.shape[1], np.int32)
    for user in range(len(wanted)):
        if starts[user] == starts[user + 1]:
            continue
        table[:], own = -1, wanted[user]
        for place, item in enumerate(own):
            slot = _slot(table, size, own, item)
            if table[slot] < 0:
                table[slot] = place
            first[place] = table[slot]
        for pair in range(starts[user], starts[user + 1]):
            place = table[_slot(table, size, own, items[pair])]
            if place >= 0:
                for column in range(values.shape[1]):
                    found[user, place, column] = values[pair, column]
        for place in range(len(own)):
            for column in range(values.shape[1] if first[place] != place else 0):
                found[user, place, column] = found[user, first[place], column]
    return found


@kernel(nogil=True)
def _sort_nearly_sorted(keys: np.ndarray, n: int) -> None:
    """By insertion, unless ties have filled a bucket with far more than the n that are wanted."""
    if len(keys) > n + 64:
        keys.sort()
    for end in range(1, len(keys)):
        key, place = keys[end], end
        while place and keys[place - 1] > key:
            keys[place], place = keys[place - 1], place - 1
        keys[place] = key


@kernel(nogil=True)
def _best_of_rows(starts: np.ndarray, items: np.ndarray, scores: np.ndarray, n: int) -> np.ndarray:
    best, bits = np.full((len(starts) - 1, n), NO_ITEM, np.int32), scores.view(np.int32)
    keys = np.empty(np.append(np.diff(starts), 0).max() + 1, np.int64)
    counts, buckets = np.empty(BUCKETS + 1, np.int32), np.empty(len(keys), np.uint16)
    for row in range(len(best)):
        # A positive float's bits sort as it does. So scores fall into buckets by how far their
        # bits are below the highest's, and only the buckets up to the n-th score are put in order.
        own, first = bits[starts[row] : starts[row + 1]], starts[row]
        if not len(own):
            continue
        highest, counts[:] = max(own.max(), 0), 0
        for place, value in enumerate(own):
            bucket = min((highest - max(value, 0)) >> BUCKET_BITS, BUCKETS - 1)
            buckets[place] = bucket if value > 0 else BUCKETS
            counts[buckets[place]] += 1
        last, used = 0, 0
        while last < BUCKETS and used < n:
            counts[last], used, last = used, used + counts[last], last + 1
        for place in range(len(own)):
            bucket = buckets[place]
            if bucket < last:
                keys[counts[bucket]] = items[first + place] - (np.int64(own[place]) << 32)
                counts[bucket] += 1
        _sort_nearly_sorted(keys[:used], n)
        for place in range(min(used, n)):
            best[row, place] = keys[place] & 0xFFFFFFFF
    return best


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
