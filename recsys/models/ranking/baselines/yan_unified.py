"""A cross-network model without time: source topics give the prior of a user's target factors."""

from dataclasses import dataclass, replace

import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.topic_regression import TopicRegression, source_topic_sums
from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.listwise_mf.ranker import ListwiseMF
from recsys.models.ranking.listwise_mf.weights import SEARCH_SPACE, ListwiseSettings
from recsys.models.ranking.popularity import after_launch_day


@dataclass(frozen=True)
class YanUnifiedSettings:
    dimensions: int = 32
    regularization: float = 0.6
    negative_weight: float = 6.0
    topic_regularization: float = 5.0
    prior_weight: float = 1.0
    count_launch_day: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "topic_regularization", "prior_weight")
        self.factorisation()

    def factorisation(self) -> ListwiseSettings:
        """Plain implicit ALS."""
        return ListwiseSettings(
            dimensions=self.dimensions,
            regularization=self.regularization,
            negative_weight=self.negative_weight,
            user_balance=0,
            class_balance=0,
        )


class YanUnified(DenseRanker[YanUnifiedSettings]):
    """A new user's factors are m, the regression of user factors on source topics.

    An existing user's minimise the factorisation's loss with ρ |x − m|² in place of its ridge,
    where ρ is that ridge times `prior_weight`.
    """

    settings_type = YanUnifiedSettings
    search_space = {
        **{
            name: SEARCH_SPACE[name] for name in ("dimensions", "regularization", "negative_weight")
        },
        "topic_regularization": Range(0.03, 100.0),
        "prior_weight": Range(0.3, 30.0),
        "count_launch_day": (True, False),
    }
    serves_new_users = True
    needs = frozenset({"sources", "topics"})

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        self.data = data
        counted = self._counted(data.users)
        self.target = ListwiseMF(self.settings.factorisation(), self.runtime)
        self.target.fit(replace(data, users=counted))
        existing = counted.has_history
        self.prior = TopicRegression(
            self._topic_sums(counted)[existing],
            self.target.user_factors(counted)[existing],
            self.settings.topic_regularization,
        )

    def _counted(self, users: Users) -> Users:
        if self.settings.count_launch_day:
            return users
        theirs = replace(self.data, users=users)
        return theirs.with_events(after_launch_day(theirs)).users

    def _topic_sums(self, users: Users) -> np.ndarray:
        return source_topic_sums(users, self.data.n_sources, self.data.n_topics, np.ones(1))

    @property
    def n_items(self) -> int:
        return self.target.n_items

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        users, items = self._counted(users), self.target.item_factors
        factors = self.prior.predict(self._topic_sums(users)).astype(np.float32)
        side = self.target.side_of(users)
        side = replace(side, ridge=side.ridge * self.settings.prior_weight)
        for user in np.flatnonzero(users.has_history):
            matrix, terms = side.equations(user, items, self.target.spectrum)
            factors[user] = np.linalg.solve(matrix, terms.sum(axis=1) + side.ridge * factors[user])
        return factors @ items.T

    def basis(self, users: Users) -> np.ndarray:
        choices = [self._counted(users).has_history, self._topic_sums(users).any(axis=(1, 2))]
        return np.select(choices, [Basis.HISTORY, Basis.SOURCE], Basis.POPULAR)
