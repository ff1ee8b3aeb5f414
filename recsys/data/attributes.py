"""The item attributes that rules read, indexed so that a narrow rule is quick to satisfy."""

import heapq
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.kernels import kernel


class Rows(NamedTuple):
    """A sparse pattern as Numba takes it: row r holds values[starts[r]:starts[r + 1]], sorted."""

    starts: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Rows":
        matrix.sum_duplicates()
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False))


class Postings(NamedTuple):
    """An inverted index of some items, by their places in an order.

    Kinds are renumbered by their best place. `kinds` gives their own numbers, `places` the places
    of each kind's items, and `by_value` the kinds filed under each value, with all kinds last.
    """

    kinds: np.ndarray
    places: Rows
    by_value: Rows


class ItemAttributes:
    """Items with the same values in every attribute are of one kind, which a rule tests once.

    The values of all attributes share one numbering, the matched attributes first. Each attribute
    ends with one more value, which its items without any value have.

    Args:
        matched: (items, values) bool per attribute, of which a user must share a value.
        capped: (items, values) bool per attribute, whose values can be blocked.
        n_items: The size of the catalogue.
    """

    def __init__(
        self, matched: Sequence[sparse.csr_array], capped: Sequence[sparse.csr_array], n_items: int
    ) -> None:
        parts = [_with_column(each, np.diff(each.indptr) == 0) for each in (*matched, *capped)]
        values = sparse.hstack([sparse.csr_array((n_items, 0), dtype=bool), *parts], format="csr")
        self.n_matched = len(matched)
        self.bounds = np.cumsum([0, *(each.shape[1] for each in parts)])
        _, first, kind = np.unique(
            _row_keys(Rows.of(values)), return_index=True, return_inverse=True
        )
        self.kind_of: np.ndarray = kind.astype(np.int32)
        self.kind_values: sparse.csr_array = values[first]
        self.kinds = Rows.of(self.kind_values)

    def marks_of(self, n_users: int, own: Sequence[sparse.csr_array]) -> sparse.csr_array:
        """(users, all values), from the users' `own` (users, values) in each matched attribute."""
        parts = [_with_column(each, np.ones(n_users, bool)) for each in own]
        rest = sparse.csr_array((n_users, self.bounds[-1] - self.bounds[len(own)]), dtype=bool)
        return sparse.hstack([*parts, rest], format="csr")

    def allows(self, marks: Rows, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For flat pairs: the item has a marked value in each matched attribute, and no other."""
        return _allows(self.kinds, self.bounds, self.n_matched, marks, rows, self.kind_of[items])

    def by_kind(self, marks: Rows) -> np.ndarray:
        """As `allows`, for (users, kinds)."""
        shape = (len(marks.starts) - 1, self.kind_values.shape[0])
        user, kind = np.indices(shape, np.int32).reshape(2, -1)
        return _allows(self.kinds, self.bounds, self.n_matched, marks, user, kind).reshape(shape)

    def postings(self, items: np.ndarray) -> Postings:
        kinds, best, kind = np.unique(self.kind_of[items], return_index=True, return_inverse=True)
        order, places = np.argsort(best), np.arange(len(items))
        cells = (np.ones(len(items), bool), (np.argsort(order)[kind], places))
        by_value = _with_column(self._filed[kinds[order]], np.ones(len(kinds), bool)).T.tocsr()
        by_kind = sparse.csr_array(cells, (len(kinds), len(items)))
        return Postings(kinds[order], Rows.of(by_kind), Rows.of(by_value))

    def fill(
        self, found: np.ndarray, items: np.ndarray, postings: Postings, marks: Rows, had: Rows
    ) -> None:
        """Writes each user's first allowed `items` into their row of `found`."""
        _fill(found, items, postings, self.kinds, self.bounds, self.n_matched, marks, had)

    @cached_property
    def _filed(self) -> sparse.csr_array:
        """(kinds, values). Per capped attribute only its commonest value, the likeliest to fill."""
        values, first_capped = self.kind_values, self.bounds[self.n_matched]
        parts = [values[:, :first_capped]]
        for low, high in zip(self.bounds[:-1], self.bounds[1:], strict=True):
            if low >= first_capped:
                own = values[:, low:high]
                by_size = np.argsort(np.bincount(own.indices, minlength=high - low))
                largest = np.maximum.reduceat(np.argsort(by_size)[own.indices], own.indptr[:-1])
                cells = (np.arange(len(largest)), by_size[largest])
                parts.append(sparse.csr_array((np.ones(len(largest), bool), cells), own.shape))
        return sparse.hstack(parts, format="csr")


def _with_column(matrix: sparse.csr_array, column: np.ndarray) -> sparse.csr_array:
    return sparse.hstack([matrix, sparse.csr_array(column[:, None])], format="csr")


def _row_keys(rows: Rows) -> np.ndarray:
    """Equal for equal rows only. They are told apart by one value after the other."""
    sizes = np.diff(rows.starts)
    keys, longer, used = np.zeros(len(sizes), np.int64), np.arange(len(sizes)), 1
    for place in range(sizes.max(initial=0)):
        longer = longer[sizes[longer] > place]
        pairs = keys[longer] << 32 | rows.values[rows.starts[longer] + place]
        distinct, number = np.unique(pairs, return_inverse=True)
        keys[longer], used = used + number, used + len(distinct)
    return keys


@kernel(nogil=True)
def holds(rows: Rows, row: int, value: int) -> bool:
    start, size = rows.starts[row], rows.starts[row + 1] - rows.starts[row]
    # No branch to mispredict.
    while size > 1:
        half = size // 2
        start += half * (rows.values[start + half] <= value)
        size -= half
    return size > 0 and rows.values[start] == value


@kernel(nogil=True)
def _passes(
    kinds: Rows, bounds: np.ndarray, n_matched: int, marks: Rows, user: int, kind: int
) -> bool:
    at, end = marks.starts[user], marks.starts[user + 1]
    for attribute in range(len(bounds) - 1):
        shares = False
        while at < end and marks.values[at] < bounds[attribute + 1]:
            shares = shares or holds(kinds, kind, marks.values[at])
            at += 1
        if shares != (attribute < n_matched):
            return False
    return True


@kernel(nogil=True)
def _allows(
    kinds: Rows, bounds: np.ndarray, n_matched: int, marks: Rows, user: np.ndarray, kind: np.ndarray
) -> np.ndarray:
    """As `_passes`, but quicker for many pairs of one user, whose marks it spreads out once."""
    allowed, is_marked = np.empty(len(user), np.bool_), np.zeros(bounds[-1], np.bool_)
    (starts, values), (mark_starts, marked), row = kinds, marks, -1
    for pair in range(len(user)):
        if user[pair] != row:
            for at in range(mark_starts[max(row, 0)], mark_starts[max(row, 0) + 1]):
                is_marked[marked[at]] = False
            row = user[pair]
            for at in range(mark_starts[row], mark_starts[row + 1]):
                is_marked[marked[at]] = True
        # Values are sorted, so the matched attributes are met in their order.
        met, is_blocked = 0, False
        for at in range(starts[kind[pair]], starts[kind[pair] + 1]):
            if is_marked[values[at]]:
                is_blocked |= values[at] >= bounds[n_matched]
                met += met < n_matched and bounds[met] <= values[at] < bounds[met + 1]
        allowed[pair] = met == n_matched and not is_blocked
    return allowed


@kernel(nogil=True)
def _narrowest(
    starts: np.ndarray, bounds: np.ndarray, n_matched: int, marks: Rows, user: int
) -> list[int]:
    """Rows of `Postings.by_value` that hold all the user's allowed kinds, and the fewest others."""
    every = len(starts) - 2
    n_kinds = starts[every + 1] - starts[every]
    best, fewest = -1, n_kinds
    at, end = marks.starts[user], marks.starts[user + 1]
    for attribute in range(len(bounds) - 1):
        count = 0
        while at < end and marks.values[at] < bounds[attribute + 1]:
            count += starts[marks.values[at] + 1] - starts[marks.values[at]]
            at += 1
        if attribute >= n_matched:
            # Listing the open values pays only once most kinds are blocked.
            count = 4 * (n_kinds - count)
        if count < fewest:
            best, fewest = attribute, count
    if best < 0:
        return [every]
    low, high = bounds[best], bounds[best + 1]
    if best < n_matched:
        own = marks.values[marks.starts[user] : end]
        return [int(np.int64(value)) for value in own if low <= value < high]
    return [v for v in range(low, high) if starts[v] < starts[v + 1] and not holds(marks, user, v)]


@kernel(nogil=True)
def _fill(
    found: np.ndarray,
    items: np.ndarray,
    postings: Postings,
    kinds: Rows,
    bounds: np.ndarray,
    n_matched: int,
    marks: Rows,
    had: Rows,
) -> None:
    """Merges posting lists on a heap of (place, is a list of items, cursor, end).

    A list of kinds opens the list of a kind's items when that kind comes up and passes the rules.
    """
    places, by_value = postings.places, postings.by_value
    for user in range(len(found)):
        heap = [
            (np.int64(-1), 0, by_value.starts[value] - 1, by_value.starts[value + 1])
            for value in _narrowest(by_value.starts, bounds, n_matched, marks, user)
        ]
        heapq.heapify(heap)
        size, tested = 0, np.int64(-1)
        while len(heap) and size < found.shape[1]:
            place, of_items, at, end = heapq.heappop(heap)
            if of_items:
                if not holds(had, user, items[place]):
                    found[user, size] = items[place]
                    size += 1
            elif place > tested:  # a kind may be in several of the lists
                tested, kind = place, by_value.values[at]
                if _passes(kinds, bounds, n_matched, marks, user, postings.kinds[kind]):
                    heapq.heappush(heap, (place, 1, places.starts[kind], places.starts[kind + 1]))
            if at + 1 < end:
                following = at + 1 if of_items else places.starts[by_value.values[at + 1]]
                heapq.heappush(heap, (np.int64(places.values[following]), of_items, at + 1, end))
