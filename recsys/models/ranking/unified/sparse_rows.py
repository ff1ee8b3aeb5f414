"""Row-wise work on sparse matrices. Columns stay unsorted, as sorting would cost most of all."""

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup, totals_by
from recsys.kernels import kernel
from recsys.models.ranking.unified.pairs import best_of_rows

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]


def row_starts(row: np.ndarray, n_rows: int) -> np.ndarray:
    """Where each row begins, and the last ends, in a sorted column of row numbers."""
    return np.searchsorted(row, np.arange(n_rows + 1, dtype=row.dtype))


def summed(
    row: np.ndarray, column: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """The positive `values` added up by cell. `row` is sorted."""
    starts = row_starts(row, shape[0])
    return summed_between(starts[:-1], starts[1:], column, values, shape[1])


def summed_between(
    first: np.ndarray, last: np.ndarray, column: np.ndarray, values: np.ndarray, n_columns: int
) -> sparse.csr_array:
    """The same, where row r has the entries first[r]:last[r]."""
    values, column = values.astype(np.float32, copy=False), column.astype(np.int32, copy=False)
    shape, room = (len(first), n_columns), np.minimum(last - first, n_columns).sum()
    sums, columns = np.zeros(room, np.float32), np.empty(room, np.int32)
    starts, place = np.zeros(shape[0] + 1, np.int64), np.full(shape[1], -1)
    _sum_cells(first, last, column, values, place, sums, columns, starts)
    sums, columns = sums[: starts[-1]], columns[: starts[-1]]
    # SciPy would otherwise widen the columns to match the starts.
    narrow = np.int32 if len(sums) < 2**31 else np.int64
    return sparse.csr_array((sums, columns, starts.astype(narrow)), shape)


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def filled_rows(matrix: sparse.csr_array) -> np.ndarray:
    return np.diff(matrix.indptr) > 0


def row_numbers(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored value."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def gathered(matrix: sparse.csr_array, group: ProcessGroup) -> sparse.csr_array:
    """All workers' rows, one worker after the other."""
    sizes, columns = np.diff(matrix.indptr).astype(np.int64), matrix.indices.astype(np.int32)
    sizes, columns, values = map(group.gather, (sizes, columns, matrix.data))
    starts = np.append(0, sizes).cumsum(dtype=np.int32)
    return sparse.csr_array((values, columns, starts), (len(sizes), matrix.shape[1]))


def mean_row(matrix: sparse.csr_array, group: ProcessGroup = SINGLE_PROCESS) -> np.ndarray:
    """(columns,) over the rows that are not empty."""
    totals = group.sum(totals_by(matrix.indices, matrix.data, matrix.shape[1]))
    return (totals / max(group.count(filled_rows(matrix).sum()), 1)).astype(np.float32)


def rarity(matrix: sparse.csr_array, group: ProcessGroup = SINGLE_PROCESS) -> np.ndarray:
    """(columns,) inverse document frequency."""
    rows_with = group.sum(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    n_rows = group.count(filled_rows(matrix).sum())
    return np.log((n_rows + 1) / np.maximum(rows_with, 1), dtype=np.float32)


def unit_rows(
    matrix: sparse.csr_array, column_weights: np.ndarray | None = None
) -> sparse.csr_array:
    """log(1 + count) × the column's weight, with each row then scaled to length 1."""
    values = np.log1p(matrix.data, dtype=np.float32)
    if column_weights is not None:
        values *= column_weights[matrix.indices]
    _scale_to_unit_length(values, matrix.indptr.astype(np.int64))
    return with_values(matrix, values)


def best_columns(matrix: sparse.csr_array, n: int) -> sparse.csr_array:
    """Each row's n highest positive values."""
    best = best_of_rows(matrix.indptr, np.arange(matrix.nnz, dtype=np.int32), matrix.data, n)
    cells, starts = best[best >= 0], np.append(0, (best >= 0).sum(axis=1)).cumsum(dtype=np.int32)
    return sparse.csr_array((matrix.data[cells], matrix.indices[cells], starts), matrix.shape)


def times_dense(left: sparse.sparray, right: np.ndarray) -> np.ndarray:
    """`left @ right` in float32, in a quarter of SciPy's time."""
    rows = left.tocsr()
    if not rows.nnz or not right.size:
        return np.zeros((rows.shape[0], right.shape[1]), np.float32)
    columns, table, starts, values = (
        torch.from_numpy(np.require(each, kind, ["C", "W"]))
        for each, kind in zip(
            (rows.indices, right, rows.indptr[:-1], rows.data), ["i4", "f4"] * 2, strict=True
        )
    )
    return embedding_bag(columns, table, starts, mode="sum", per_sample_weights=values).numpy()


def products(left: sparse.csr_array, right: sparse.csr_array, picks: np.ndarray) -> np.ndarray:
    """(rows, n): each row of `left` times the rows of `right` that it `picks`; 0 for -1."""
    found, dense = np.zeros(picks.shape, np.float32), np.zeros(left.shape[1], np.float32)
    _products(_parts_of(left), _parts_of(right), picks, dense, found)
    return found


def _parts_of(matrix: sparse.csr_array) -> Parts:
    """In fixed types, so that each kernel is compiled once. Unsigned numbers index faster."""
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int32, copy=False), columns, matrix.data


@kernel(nogil=True)
def _sum_cells(
    starts: np.ndarray,
    stops: np.ndarray,
    column: np.ndarray,
    values: np.ndarray,
    place: np.ndarray,
    sums: np.ndarray,
    columns: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Fills the last three, which are CSR parts. `place` has -1 for each column."""
    used = 0
    for row in range(len(starts)):
        first = used
        for cell in range(np.uint64(starts[row]), np.uint64(stops[row])):
            own = np.uint32(column[cell])
            if values[cell] > 0 and own < len(place):
                if place[own] < first:
                    place[own], columns[np.uint64(used)] = used, own
                    used += 1
                sums[np.uint64(place[own])] += values[cell]
        ends[row + 1] = used


@kernel(nogil=True, fastmath=True)
def _scale_to_unit_length(values: np.ndarray, starts: np.ndarray) -> None:
    for row in range(len(starts) - 1):
        part, square = values[starts[row] : starts[row + 1]], np.float32(1e-24)
        for cell in range(len(part)):
            square += part[cell] * part[cell]
        for cell in range(len(part)):
            part[cell] /= np.sqrt(square)


@kernel(nogil=True)
def _spread_row(matrix: Parts, row: int, dense: np.ndarray, factor: float) -> None:
    """Write `factor` times the row into `dense`. A factor of 0 clears it again."""
    starts, columns, values = matrix
    for cell in range(starts[row], starts[row + 1]):
        dense[columns[cell]] = factor * values[cell]


@kernel(nogil=True, fastmath=True)
def _row_times(matrix: Parts, row: int, dense: np.ndarray) -> np.float32:
    starts, columns, values = matrix
    total = np.float32(0)
    for cell in range(starts[row], starts[row + 1]):
        total += dense[columns[cell]] * values[cell]
    return total


@kernel(nogil=True)
def _products(
    left: Parts, right: Parts, picks: np.ndarray, dense: np.ndarray, found: np.ndarray
) -> None:
    for row in range(len(picks)):
        if left[0][row] == left[0][row + 1]:
            continue
        _spread_row(left, row, dense, 1.0)
        for place in range(picks.shape[1]):
            if picks[row, place] >= 0:
                found[row, place] = _row_times(right, picks[row, place], dense)
        _spread_row(left, row, dense, 0.0)
