"""Time-dependent cross-network factorisation: decayed topic sums mapped into a factor space."""

from dataclasses import dataclass

import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.snapshot import TARGET, Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.adoptions import decay, decayed_adoptions
from recsys.models.ranking.baselines.topic_regression import TopicRegression, source_topic_sums
from recsys.models.ranking.dense import DenseRanker


@dataclass(frozen=True)
class TDCNSettings:
    dimensions: int = 32
    regularization: float = 5.0
    topic_half_life_days: float = 180.0
    half_life_days: float = 14.0
    count_launch_day: bool = False

    def __post_init__(self) -> None:
        require_positive(
            self, "dimensions", "regularization", "topic_half_life_days", "half_life_days"
        )


class TDCN(DenseRanker[TDCNSettings]):
    """An item scores its bias + v_i · Σ_n W_n f_n, where f_n is the user's topics on network n.

    The squared loss against decayed adoptions makes this a reduced-rank regression, which has a
    closed form. New users have maps of their own, fitted on the existing users' sources alone.
    """

    settings_type = TDCNSettings
    search_space = {
        "dimensions": Range(4, 128),
        "regularization": Range(0.03, 100.0),
        "topic_half_life_days": Range(7.0, 1000.0),
        "half_life_days": Range(3.0, 1000.0),
        "count_launch_day": (True, False),
    }
    serves_new_users = True
    needs = frozenset({"time", "sources", "topics"})

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings, existing = self.settings, data.users.has_history
        self.timeline, self.n_sources = data.timeline, data.n_sources
        self.item_topics = data.catalogue.topics
        sums = self._topic_sums(data.users)[existing]
        adoptions = decayed_adoptions(data, settings.half_life_days, settings.count_launch_day)
        adoptions = adoptions[existing]

        full = TopicRegression(sums, adoptions, settings.regularization)
        self.item_factors = full.leading_outputs(settings.dimensions)
        self.item_bias = full.intercept - self.item_factors @ (full.intercept @ self.item_factors)
        goals = adoptions @ self.item_factors
        self.of_existing = TopicRegression(sums, goals, settings.regularization)
        self.of_new = TopicRegression(sums[:, 1:], goals, settings.regularization)

    def _topic_sums(self, users: Users) -> np.ndarray:
        """(users, 1 + sources, topics)"""
        as_of, half_life = self.timeline.as_of, self.settings.topic_half_life_days
        n_items, n_topics = self.item_topics.shape
        recency = decay(np.maximum(as_of - users.events.time, 0), half_life)
        target = users.matrix(n_items, recency * (users.events.weight > 0)) @ self.item_topics
        of_intervals = decay(as_of - self.timeline.cutoffs, half_life)
        sources = source_topic_sums(users, self.n_sources, n_topics, of_intervals)
        return np.concatenate([target[:, None], sources], axis=1)

    @property
    def n_items(self) -> int:
        return len(self.item_factors)

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        sums = self._topic_sums(users)
        factors = np.where(
            sums[:, TARGET].any(axis=1, keepdims=True),
            self.of_existing.predict(sums),
            self.of_new.predict(sums[:, 1:]),
        )
        return (factors @ self.item_factors.T + self.item_bias).astype(np.float32)

    def basis(self, users: Users) -> np.ndarray:
        active = self._topic_sums(users).any(axis=2)
        choices = [active[:, TARGET], active.any(axis=1)]
        return np.select(choices, [Basis.HISTORY, Basis.SOURCE], Basis.POPULAR)
