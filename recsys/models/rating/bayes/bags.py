"""Sums of many vectors of the default width on the CPU, in under two thirds of torch's time.

A row of 33 floats lies across three lines of the cache. Without its last float it fills two.
"""

import numpy as np
from torch import Tensor

from recsys.kernels import kernel
from recsys.models.lanes import LANES, load, multiply_add, prefetch, spread, store
from recsys.models.threads import THREADS, in_threads

WIDTH = 2 * LANES + 1
ENTRIES_WORTH_COMPILING = 2_000_000
AHEAD = 24


def suits(index: Tensor, table: Tensor) -> bool:
    is_large = len(index) >= ENTRIES_WORTH_COMPILING
    return is_large and table.shape[1] == WIDTH and table.device.type == "cpu"


def sums(index: Tensor, table: Tensor, starts: Tensor) -> Tensor:
    """Row r is the sum of the rows index[starts[r]:starts[r + 1]] of `table`."""
    found = table.new_empty(len(starts) - 1, WIDTH)
    parts = (index, table[:, :-1].contiguous(), table[:, -1].contiguous(), starts, found)
    arrays = [each.numpy() for each in parts]
    cuts = np.searchsorted(arrays[3], np.linspace(0, len(index), THREADS + 1))
    cuts[-1] = len(found)
    in_threads(lambda part: _add_up(cuts[part], cuts[part + 1], *arrays), range(THREADS))
    return found


@kernel(nogil=True)
def _add_up(
    first: int,
    last: int,
    index: np.ndarray,
    factors: np.ndarray,
    biases: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
) -> None:
    one, end = spread(1), np.uint64(len(index) - 1)
    for row in range(first, last):
        left = right = spread(0)
        bias = np.float32(0)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            later, at = index[min(entry + np.uint64(AHEAD), end)], index[entry] * 2 * LANES
            prefetch(factors, later * 2 * LANES)
            prefetch(factors, (later * 2 + 1) * LANES)
            left = multiply_add(one, load(factors, at), left)
            right = multiply_add(one, load(factors, at + LANES), right)
            bias += biases[np.uint32(index[entry])]
        store(found, row * WIDTH, left)
        store(found, row * WIDTH + LANES, right)
        found[row, WIDTH - 1] = bias
