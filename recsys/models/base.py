"""What rankers and raters have in common: settings, a runtime, curves and saved arrays."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.errors import TrainingError

Arrays = dict[str, np.ndarray]
SettingsT = TypeVar("SettingsT")


def _silent(label: str, done: int, total: int) -> None:
    """The progress callback of a run that nobody watches."""


@dataclass(frozen=True)
class Runtime:
    """How a model runs, apart from what it learns.

    progress   called with a label, the steps done and their total
    group      the workers that fit the model together, each on a share of the users
    """

    seed: int = 0
    device: str = "cpu"
    progress: Callable[[str, int, int], None] = _silent
    group: ProcessGroup = SINGLE_PROCESS


@dataclass(frozen=True)
class Start:
    """What an earlier model with the same settings and topics saved.

    `users` and `items` give, for each of today's numbers, the number then, or -1 for a new one.
    No validation figure may rest on weights that saw its rows.
    """

    arrays: Arrays
    users: np.ndarray
    items: np.ndarray


def renumbered(table: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The rows of `table` at the `earlier` numbers, with zeros for -1."""
    return table[earlier] * (earlier >= 0)[:, None]


@dataclass(frozen=True)
class Range:
    """Values that tuning may try, on a log scale; whole numbers if both ends are."""

    low: float
    high: float


@dataclass(frozen=True)
class NoSettings:
    pass


class Model(Generic[SettingsT]):
    settings_type: ClassVar[type] = NoSettings
    """A frozen dataclass with defaults. Its `__post_init__` raises ValueError for bad values."""

    search_space: ClassVar[Mapping[str, Range | tuple[Any, ...]]] = {}
    """For each setting worth tuning, a range or a tuple of choices."""

    trains_distributed: ClassVar[bool] = False
    """Whether `fit` can take one worker's share of the users."""

    def __init__(self, settings: SettingsT | None = None, runtime: Runtime | None = None) -> None:
        self.settings: SettingsT = self.settings_type() if settings is None else settings
        self.runtime = runtime or Runtime()
        self.curves: dict[str, list[float]] = defaultdict(list)
        self.notes: list[str] = []  # sentences about the last fit, for the run's report

    def record(self, curve: str, value: float) -> None:
        """Add the next point to a training curve."""
        if not np.isfinite(value):
            raise TrainingError(f"{type(self).__name__} diverged: its {curve} became {value}.")
        self.curves[curve].append(float(value))

    def state_dict(self) -> Arrays:
        """Everything learned, as numeric arrays. Models for evaluation only need not save."""
        raise NotImplementedError

    def load_state_dict(self, arrays: Arrays) -> None:
        """Take back what `state_dict` gave, in place of fitting."""
        raise NotImplementedError


def require_positive(settings: object, *names: str) -> None:
    for name in names:
        if not getattr(settings, name) > 0:
            raise ValueError(f"{name} must be above 0")
