"""Baselines that count recent events: everybody's, or the user's own."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.data.holdout import Holdout
from recsys.data.process_group import totals_by
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Popular, Reason, Repeat
from recsys.models.ranking.baselines.adoptions import adoption_weights, decayed_history
from recsys.models.ranking.baselines.base import SparseRanker
from recsys.models.ranking.popularity import PopularityRanker

TIE_BREAK = 1e-3


@dataclass(frozen=True)
class TrendingSettings:
    half_life_days: float = 7.0
    count_launch_day: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "half_life_days")


class Trending(PopularityRanker[TrendingSettings]):
    """An item scores Σ 2^(−age / half-life) over its adoptions."""

    settings_type = TrendingSettings
    search_space = {"half_life_days": Range(0.003, 1000.0), "count_launch_day": (True, False)}
    grid = {
        "half_life_days": (0.003, 0.01, 0.03, 0.1, 0.3, 1, 2, 4, 7, 14, 30, 60, 120, 365, 1000),
        "count_launch_day": (True, False),
    }
    needs = frozenset({"time"})

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings, group = self.settings, self.runtime.group
        weights = adoption_weights(data, settings.half_life_days, settings.count_launch_day, group)
        counts = group.sum(totals_by(data.users.events.item, weights, data.n_items))
        self._rank_by(counts.astype(np.float32))


@dataclass(frozen=True)
class BuyAgainSettings:
    half_life_days: float = 60.0

    def __post_init__(self) -> None:
        require_positive(self, "half_life_days")


class BuyAgain(SparseRanker[BuyAgainSettings]):
    """An item scores Σ 2^(−age / half-life) over the days on which this user showed interest.

    A short half-life ranks by recency, and a long one by frequency.
    """

    settings_type = BuyAgainSettings
    search_space = {"half_life_days": Range(0.1, 3650.0)}
    grid = {"half_life_days": (1, 7, 15, 30, 60, 120, 365, 3650)}
    needs = frozenset({"repeats"})
    trains_distributed = True
    saved = ("tie_break",)

    def learn(self, data: Snapshot) -> None:
        """The items of one basket tie, and the more popular one goes first."""
        counts = np.log1p(self.popular.counts)
        self.tie_break = 1 + TIE_BREAK * counts / (1 + counts.max(initial=0))

    def personal_scores(self, users: Users) -> sparse.csr_array:
        scores = decayed_history(users, self.n_items, self.settings.half_life_days)
        scores.data *= self.tie_break[scores.indices]
        return scores

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]]:
        is_own = self.score(users, items) > 0
        return [[Repeat() if own else Popular() for own in row] for row in is_own.tolist()]
