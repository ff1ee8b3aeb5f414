"""How well lists and scores agree with what users chose. Every user has something to hit."""

import numpy as np
from scipy import sparse


def hits_in(lists: np.ndarray, truth: sparse.csr_array) -> np.ndarray:
    """(users, n) bool, from `lists` (users, n) padded with -1 and `truth` (users, items) bool."""
    (user, item), width = truth.nonzero(), np.int64(truth.shape[1])
    listed = np.arange(len(lists))[:, None] * width + lists
    return np.isin(listed, user * width + item, kind="sort") & (lists >= 0)


def hit_rate(hits: np.ndarray) -> np.ndarray:
    return hits.any(axis=1).astype(float)


def recall(hits: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
    return hits.sum(axis=1) / n_relevant


def reciprocal_rank(hits: np.ndarray) -> np.ndarray:
    return hit_rate(hits) / (hits.argmax(axis=1) + 1)


def ndcg(hits: np.ndarray, n_relevant: np.ndarray) -> np.ndarray:
    n = hits.shape[1]
    discounts = 1 / np.log2(np.arange(2, n + 2))
    return (hits @ discounts) / np.cumsum(discounts)[np.minimum(n_relevant, n) - 1]


def auc(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The chance that a chosen item outscores another candidate, a tie counting half.

    Items scored -inf are not candidates. NaN where a user chose every candidate.
    """
    result = np.full(len(scores), np.nan)
    for user, (row, chosen) in enumerate(zip(scores, truth, strict=True)):
        others = np.sort(row[~chosen & (row > -np.inf)])
        if len(others):
            below = np.searchsorted(others, row[chosen], side="left")
            not_above = np.searchsorted(others, row[chosen], side="right")
            result[user] = (below + not_above).mean() / (2 * len(others))
    return result
