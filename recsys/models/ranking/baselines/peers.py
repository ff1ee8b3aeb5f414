"""Rankers whose scores are a weighted sum of what the training users adopted."""

from abc import abstractmethod

import numpy as np
from scipy import sparse

from recsys.data.snapshot import Users
from recsys.models.base import SettingsT
from recsys.models.ranking.base import Basis
from recsys.models.ranking.dense import DenseRanker

MAX_CELLS = 1 << 22


class PeerRanker(DenseRanker[SettingsT]):
    """`peers` are the numbers of the users learned from, and `adoptions` is (peers, items)."""

    peers: np.ndarray
    adoptions: sparse.csr_array

    @abstractmethod
    def peer_weights(self, users: Users) -> np.ndarray | sparse.csr_array:
        """(users, peers)"""

    @property
    def n_items(self) -> int:
        return self.adoptions.shape[1]

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        scores = np.zeros(allowed.shape, np.float32)
        if not len(self.peers):
            return scores
        size = max(MAX_CELLS // len(self.peers), 1)
        for start in range(0, len(users), size):
            rows = np.arange(start, min(start + size, len(users)))
            summed = self.peer_weights(users.select(rows)) @ self.adoptions
            scores[rows] = summed.toarray() if sparse.issparse(summed) else summed
        return scores

    def basis(self, users: Users) -> np.ndarray:
        return np.where(users.has_history, Basis.HISTORY, Basis.POPULAR)

    def nearest(self, users: Users, similarity: np.ndarray, votes: np.ndarray) -> sparse.csr_array:
        """(users, peers): the similarity of a user's k-th nearest other peer, times votes[k]."""
        similarity = np.where(users.index[:, None] == self.peers, 0, np.maximum(similarity, 0))
        count = min(len(votes), len(self.peers))
        best = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
        order = np.argsort(-np.take_along_axis(similarity, best, axis=1), axis=1, kind="stable")
        best = np.take_along_axis(best, order, axis=1)
        weights = np.take_along_axis(similarity, best, axis=1) * votes[:count]
        starts = np.arange(len(users) + 1) * count
        return sparse.csr_array((weights.ravel(), best.ravel(), starts), similarity.shape)


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return sparse.csr_array(matrix * (1 / np.where(lengths > 0, lengths, 1))[:, None])
