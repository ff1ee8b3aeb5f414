"""The default ranker's settings."""

from dataclasses import dataclass
from typing import NamedTuple

from recsys.data.policy import Repeats
from recsys.models.base import require_positive
from recsys.models.ranking.losses import listwise_loss, softmax_loss
from recsys.models.ranking.towers import TowerSettings
from recsys.models.ranking.unified.candidates import GENERATORS
from recsys.models.ranking.unified.features import FEATURES

LOSSES = {"softmax": softmax_loss, "listwise": listwise_loss}


class FineTuning(NamedTuple):
    """How many of the newest cut-offs, and how many epochs."""

    cutoffs: int
    epochs: int


FURTHER: dict[str, FineTuning] = {Repeats.ALLOW: FineTuning(10, 4), Repeats.NEVER: FineTuning(3, 1)}
"""A further kind of list starts from the default list's re-ranker. Training with repeats has taught
first choices too, but not the other way round. Later kinds must not have more cut-offs.
"""


@dataclass(frozen=True)
class UnifiedSettings(TowerSettings):
    dimensions: int = 16
    intervals: int = 8

    profile_size: int = 64
    source_size: int = 192
    hidden: int = 32
    loss: str = "softmax"
    epochs: int = 5
    learning_rate: float = 0.01
    weight_decay: float = 0.1
    cutoffs: int = 16
    examples: int = 16_000
    candidates: int = 200

    without: tuple[str, ...] = ()
    """Names of generators and feature groups to leave out."""
    sources: bool = True
    trends: bool = True
    profiles: bool = True
    bridge: bool = True
    latest: bool = True
    text: bool = True
    repeats: bool = True
    towers: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "profile_size", "source_size", "hidden", "epochs", "learning_rate")
        require_positive(self, "cutoffs", "examples", "candidates")
        if not self.weight_decay >= 0:
            raise ValueError("weight_decay must be at least 0")
        if self.loss not in LOSSES:
            raise ValueError(f"loss must be one of: {', '.join(LOSSES)}")
        if not set(self.without) <= (names := {*GENERATORS, *FEATURES}):
            raise ValueError(f"without takes names out of: {', '.join(sorted(names))}")
