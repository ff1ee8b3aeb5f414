"""What lists are like, apart from being right. `lists` is (users, n) items, padded with -1."""

import numpy as np


def novelty(lists: np.ndarray, share_who_had: np.ndarray) -> np.ndarray:
    """The mean of −log₂(share of users who had the item). NaN for an empty list."""
    listed = lists >= 0
    surprise = -np.log2(share_who_had[lists]) * listed
    return _ratio(surprise.sum(axis=1), listed.sum(axis=1))


def diversity(lists: np.ndarray, topics: np.ndarray) -> np.ndarray:
    """The mean cosine distance over pairs of listed items with topics. NaN without a pair."""
    vectors = topics[lists].astype(np.float64) * (lists >= 0)[..., None]
    lengths = np.linalg.norm(vectors, axis=2)
    n = (lengths > 0).sum(axis=1)
    total = (vectors / np.where(lengths > 0, lengths, 1)[..., None]).sum(axis=1)
    return 1 - _ratio((total**2).sum(axis=1) - n, n * (n - 1))


def coverage(lists: np.ndarray, n_available: int) -> float:
    """The share of available items that are in anyone's list."""
    return len(np.unique(lists[lists >= 0])) / n_available


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
