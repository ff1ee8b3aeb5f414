"""Row-wise work on sparse matrices. Columns stay unsorted, as sorting would cost most of all."""

import numpy as np
from scipy import sparse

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
    values, column = values.astype(np.float32, copy=False), column.astype(np.int32, copy=False)
    sums, columns, starts = _sum_cells(row_starts(row, shape[0]), column, values, shape[1])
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


def products(left: sparse.csr_array, right: sparse.csr_array, picks: np.ndarray) -> np.ndarray:
    """(rows, n): each row of `left` times the rows of `right` that it `picks`; 0 for -1."""
    return _products(_parts_of(left), _parts_of(right), picks, left.shape[1])


def _parts_of(matrix: sparse.csr_array) -> Parts:
    """In fixed types, so that each kernel is compiled once. Unsigned numbers index faster."""
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int32, copy=False), columns, matrix.data


@kernel(nogil=True)
def _sum_cells(starts: np.ndarray, column: np.ndarray, values: np.ndarray, width: int) -> Parts:
    sums, columns = np.zeros(len(values), np.float32), np.empty(len(values), np.int32)
    ends, place, used = np.zeros(len(starts), np.int64), np.full(width, -1), 0
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            if values[cell] > 0 and column[cell] < width:
                if place[column[cell]] < ends[row]:
                    place[column[cell]], columns[used] = used, column[cell]
                    used += 1
                sums[place[column[cell]]] += values[cell]
        ends[row + 1] = used
    return sums[:used], columns[:used], ends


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
def _products(left: Parts, right: Parts, picks: np.ndarray, width: int) -> np.ndarray:
    found, dense = np.zeros(picks.shape, np.float32), np.zeros(width, np.float32)
    for row in range(len(picks)):
        if left[0][row] == left[0][row + 1]:
            continue
        _spread_row(left, row, dense, 1.0)
        for place in range(picks.shape[1]):
            if picks[row, place] >= 0:
                found[row, place] = _row_times(right, picks[row, place], dense)
        _spread_row(left, row, dense, 0.0)
    return found
