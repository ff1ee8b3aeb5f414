"""Users' topics on each network as the inputs of a ridge regression."""

import numpy as np
from scipy import sparse

from recsys.data.snapshot import Users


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
    """From topic sums (users, networks, topics) to `goals` (users, outputs), with an intercept.

    The inputs are the square roots of topic shares, so that how much a user does has no effect,
    less their mean. A network on which a user did nothing counts as that mean.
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
