"""Baselines that regress a user's target factors on their topics in each domain."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from recsys.data.holdout import Holdout
from recsys.data.snapshot import TARGET, Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.adoptions import decay, decayed_adoptions
from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.listwise_mf.ranker import ListwiseMF
from recsys.models.ranking.listwise_mf.weights import SEARCH_SPACE, ListwiseSettings
from recsys.models.ranking.popularity import after_launch_day


def source_topic_sums(
    users: Users, n_sources: int, n_topics: int, interval_weights: np.ndarray
) -> np.ndarray:
    """(users, sources, topics), summed with those weights; the last covers all older ones."""
    topics = users.topics
    sums = np.zeros((len(users), n_sources, n_topics))
    weighted = topics.count * interval_weights.take(topics.interval, mode="clip")
    np.add.at(sums, (topics.user, topics.domain - 1, topics.feature), weighted)
    return sums


class TopicRegression:
    """From topic sums (users, domains, topics) to `goals` (users, outputs), with an intercept.

    The inputs are the square roots of topic shares, so that how much a user does has no effect,
    less their mean. A domain in which a user did nothing counts as that mean.
    """

    def __init__(
        self, sums: np.ndarray, goals: np.ndarray | sparse.csr_array, ridge: float
    ) -> None:
        active = sums.any(axis=2, keepdims=True)
        self.centre = _root_shares(sums).sum(axis=0) / np.maximum(active.sum(axis=0), 1)
        inputs = self._inputs(sums)
        self.gram = inputs.T @ inputs + ridge * np.eye(inputs.shape[1])
        self.slopes = np.linalg.solve(self.gram, inputs.T @ goals)
        self.intercept = goals.sum(axis=0) / max(len(sums), 1)

    def _inputs(self, sums: np.ndarray) -> np.ndarray:
        centred = (_root_shares(sums) - self.centre) * sums.any(axis=2, keepdims=True)
        return centred.reshape(len(sums), self.centre.size)

    def predict(self, sums: np.ndarray) -> np.ndarray:
        return self._inputs(sums) @ self.slopes + self.intercept

    def leading_outputs(self, rank: int) -> np.ndarray:
        """(outputs, rank), orthonormal: the best regression of that rank predicts within these."""
        whitened = np.linalg.cholesky(self.gram).T @ self.slopes
        return np.linalg.svd(whitened, full_matrices=False)[2][:rank].T


def _root_shares(sums: np.ndarray) -> np.ndarray:
    totals = sums.sum(axis=2, keepdims=True)
    return np.sqrt(sums / np.where(totals > 0, totals, 1))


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
    """Time-dependent cross-network factorisation: decayed topic sums mapped into a factor space.

    An item scores its bias + v_i · Σ_n W_n f_n, where f_n is the user's topics in domain n.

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
    keeps_papers_interval = True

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
    """A model without time, in which source topics give the prior of a user's target factors.

    A new user's factors are m, the regression of user factors on source topics. An existing
    user's minimise the factorisation's loss with ρ |x − m|² in place of its ridge, where ρ is
    that ridge times `prior_weight`.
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
