"""Rankers whose scores a test sets."""

import numpy as np

from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.popularity import Pop


class Table(DenseRanker):
    """Looks scores up in (users, items), and notes how many users it was asked for at once."""

    def __init__(self, scores):
        super().__init__()
        self.scores, self.asked = np.array(scores, np.float32), []

    def fit(self, data, holdout=None, start=None):
        pass

    @property
    def n_items(self):
        return self.scores.shape[1]

    def score_all(self, users, allowed):
        self.asked.append(len(users))
        return self.scores[users.index]


def with_scores(*scores):
    ranker = Pop()
    ranker.load_state_dict({"counts": np.array(scores, np.float32)})
    return ranker
