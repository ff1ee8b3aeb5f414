"""The safety net: one generator's ranking orders the lists if it clearly beats the re-ranker.

The challenger is the ranking that did best in the training windows. It meets the re-ranker on the
holdout, which neither has seen. Each re-ranker has its own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recsys.metrics.statistics import Comparison

NONE = -1
MIN_USERS = 30
OVERWHELMING = 2.0
HEAD_START = 1.0
"""What having seen the training windows is worth to the re-ranker there, in windows."""


class Challenger(NamedTuple):
    """`place` is among the rankings, or NONE. `deficit` is how many windows' worth of NDCG it was
    behind the re-ranker over all the training windows.
    """

    place: int
    deficit: float

    @classmethod
    def best_of(cls, rankings: np.ndarray, reranker: float, windows: int) -> Self:
        """From the summed NDCG of each of the `rankings`, and of the `reranker`."""
        if not rankings.any():
            return cls(NONE, 0)
        return cls(int(rankings.argmax()), windows * (1 - rankings.max() / max(reranker, 1e-9)))


@dataclass(frozen=True)
class Trial:
    """`ndcg` has the re-ranker as its model, and the challenger called `name` as its baseline."""

    cohort: str
    name: str
    ndcg: Comparison
    deficit: float

    @property
    def is_lost(self) -> bool:
        """Users share their items, so one lucky item can make a window's lead look certain. The
        lead must therefore also make up for the earlier windows, unless it is overwhelming.
        """
        ratio = self.ndcg.baseline / max(self.ndcg.model, 1e-9)
        is_significant = self.ndcg.users >= MIN_USERS and self.ndcg.difference.high < 0
        return is_significant and (ratio >= OVERWHELMING or ratio - 1 + HEAD_START > self.deficit)

    def __str__(self) -> str:
        said = (
            f"For {self.cohort} the re-ranker validated at {self.ndcg.model:.3f}, and the "
            f"best single generator, {self.name}, at {self.ndcg.baseline:.3f}."
        )
        return f"{said} That generator orders their lists." if self.is_lost else said


def under_leader(own: np.ndarray, reranked: np.ndarray) -> np.ndarray:
    """Scores that follow the leader's `own`, and then the re-ranker's for what it left out."""
    return np.where(own > 0, np.log(np.maximum(own, 1e-8)), np.tanh(reranked / 16) - 20)
