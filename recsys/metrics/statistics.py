"""Means with 95% bootstrap intervals.

Users are resampled whole, because one user's lists on several dates are not independent.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """A model and a baseline on the same users. `difference` is model minus baseline."""

    model: float
    baseline: float
    difference: Estimate
    users: int


def estimate(values: np.ndarray, user: np.ndarray, root: bool = False) -> Estimate:
    """With `root`, the square root of the mean, as for RMSE from squared errors."""
    return _summary(_resampled_means(values, user, root))


def compare(
    model: np.ndarray, baseline: np.ndarray, user: np.ndarray, root: bool = False
) -> Comparison:
    """Paired: both sides are resampled with the same users."""
    ours, theirs = (_resampled_means(values, user, root) for values in (model, baseline))
    n_users = len(np.unique(user))
    return Comparison(float(ours[0]), float(theirs[0]), _summary(ours - theirs), n_users)


def _resampled_means(values: np.ndarray, user: np.ndarray, root: bool) -> np.ndarray:
    """The sample's own mean, then one per resample."""
    _, group = np.unique(user, return_inverse=True)
    by_user = np.stack([np.bincount(group, values), np.bincount(group)])
    resampled = (by_user @ times.astype(np.float64) for times in _times_drawn(by_user.shape[1]))
    means = np.array([total / count for total, count in (by_user.sum(axis=1), *resampled)])
    return np.sqrt(means) if root else means


@lru_cache(maxsize=1)
def _times_drawn(n_users: int) -> list[np.ndarray]:
    """Per resample, (users,). An evaluation asks for the same ones for every model and metric."""
    random = np.random.default_rng(0)
    draws = (random.integers(n_users, size=n_users) for _ in range(RESAMPLES))
    return [np.bincount(each, minlength=n_users).astype(np.uint8) for each in draws]


def _summary(means: np.ndarray) -> Estimate:
    low, high = np.percentile(means[1:], [2.5, 97.5])
    return Estimate(float(means[0]), float(low), float(high))
