"""Hashes of rows' values: for draws that no partitioning changes, and to count distinct rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from recsys.kernels import kernel

SKETCH_SIZE = 2048
"""Fewer distinct rows are counted exactly, and more with an error of about 2%."""
_HASH_BITS = np.uint64(54)


def hashes(rows: pa.Table, seed: int = 0) -> np.ndarray:
    """(rows,) uint64, from text, numbers and nulls."""
    found = np.full(len(rows), seed % 2**64, np.uint64)
    for column in rows.columns:
        found = hash_array(found * np.uint64(1_000_003) + np.uint64(1)) ^ _of_column(column)
    return hash_array(found)


def draws(rows: pa.Table, seed: int, *columns: str) -> np.ndarray:
    """(rows,) uniform in [0, 1), and the same for the same values of the columns."""
    return (hashes(rows.select(columns), seed) >> np.uint64(11)) / 2**53


@dataclass(frozen=True)
class Distinct:
    """The smallest hashes of each of up to 1,024 groups, which tell how many there are."""

    keys: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table, group: np.ndarray | int = 0) -> Self:
        own = hashes(rows) >> (np.uint64(64) - _HASH_BITS)
        return cls._smallest(np.asarray(group).astype(np.uint64) << _HASH_BITS | own)

    def __add__(self, other: Self) -> Self:
        return self._smallest(np.concatenate([self.keys, other.keys]))

    def counts(self, n_groups: int = 1) -> np.ndarray:
        sizes = np.bincount((self.keys >> _HASH_BITS).astype(int), minlength=n_groups)
        full = sizes == SKETCH_SIZE
        share = (self.keys[sizes.cumsum()[full] - 1] % np.uint64(2**54)) / 2**54
        sizes[full] = (SKETCH_SIZE - 1) / share
        return sizes

    @classmethod
    def _smallest(cls, keys: np.ndarray) -> Self:
        keys = np.unique(keys)
        group, is_kept = keys >> _HASH_BITS, np.ones(len(keys), bool)
        is_kept[SKETCH_SIZE:] = group[SKETCH_SIZE:] != group[:-SKETCH_SIZE]
        return cls(keys[is_kept])


def _of_column(column: pa.ChunkedArray) -> np.ndarray:
    found = np.zeros(len(column), np.uint64)
    if column.null_count == len(column):
        return found
    if column.type in (pa.string(), pa.large_string()):
        texts = column.cast(pa.large_string()).combine_chunks()
        _, starts, content = (np.frombuffer(each or b"", np.uint8) for each in texts.buffers())
        # Copies, since Numba would compile again for buffers that are read-only.
        _hash_texts(starts.view(np.int64)[texts.offset :].copy(), content.copy(), found)
    else:
        found = hash_array(column.cast(pa.float64()).to_numpy()) + np.uint64(1)
    return found * column.is_valid().to_numpy() if column.null_count else found


@kernel(nogil=True)
def _hash_texts(starts: np.ndarray, content: np.ndarray, found: np.ndarray) -> None:
    """FNV-1a. pandas would make an object of each text first, which takes ten times as long."""
    for row in range(len(found)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in content[starts[row] : starts[row + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        found[row] = value
