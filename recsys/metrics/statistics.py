"""Means with 95% bootstrap intervals.

Users are resampled whole, because one user's lists on several dates are not independent.
"""

from dataclasses import dataclass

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
    sums, counts = np.bincount(group, values), np.bincount(group)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    means = np.array([sums.sum() / len(values), *(sums[d].sum() / counts[d].sum() for d in draws)])
    return np.sqrt(means) if root else means


def _summary(means: np.ndarray) -> Estimate:
    low, high = np.percentile(means[1:], [2.5, 97.5])
    return Estimate(float(means[0]), float(low), float(high))
