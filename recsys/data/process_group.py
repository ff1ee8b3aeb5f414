"""The workers that train one model together, each on a share of the users.

Every worker must make the same calls in the same order, so a choice that depends on the data is
made from a total, never from one worker's share.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

ValuesT = TypeVar("ValuesT", np.ndarray, "Tensor")


@dataclass(frozen=True)
class ProcessGroup:
    """One worker on its own. `TorchProcessGroup` is several."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, values: ValuesT) -> ValuesT:
        """Element by element, over the workers."""
        return values

    def max(self, values: np.ndarray) -> np.ndarray:
        return values

    def agree(self, values: ValuesT) -> ValuesT:
        """The first worker's values, where different processors could round or choose otherwise."""
        return values

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Every worker's rows, one after the other."""
        return rows

    def min(self, values: np.ndarray) -> np.ndarray:
        return -self.max(-values)

    def total(self, number: float | np.number) -> float:
        return float(self.sum(np.array([number], np.float64))[0])

    def count(self, number: int | np.integer | np.bool_) -> int:
        return round(self.total(int(number)))

    def mean(self, values: np.ndarray) -> float:
        """Of all workers' values together; 0 if there are none."""
        total, count = self.sum(np.array([values.sum(dtype=np.float64), values.size]))
        return float(total / max(count, 1))

    def share_of(self, count: int) -> int:
        """How many each worker takes, so that all together take about `count`."""
        return -(-count // self.size)

    def own_random(self, shared: np.random.Generator) -> np.random.Generator:
        """For draws about this worker's users, which would put `shared` out of step."""
        return shared if self.size == 1 else shared.spawn(self.size)[self.rank]


SINGLE_PROCESS = ProcessGroup()


def totals_by(group: np.ndarray, values: np.ndarray, n_groups: int) -> np.ndarray:
    """Always float64. NumPy gives a worker without rows integers, which the others cannot add."""
    return np.bincount(group, values, n_groups).astype(np.float64, copy=False)
