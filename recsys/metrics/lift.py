"""A group's rates and means, and one group's lift over another, with 95% intervals.

The user is the unit. Each interval needs only a few sums, so users can be counted in parts.
"""

from dataclasses import astuple, dataclass
from math import exp, hypot, nan, sqrt
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from recsys.metrics.statistics import Estimate

MIN_ACTIVE_USERS = 10
"""With fewer users who had an event, nothing can be said about the spread of a count."""
_UPPER = 0.975


@dataclass(frozen=True)
class Tally:
    """Sums over users of a count of events. `active` users had at least one."""

    users: int = 0
    active: int = 0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, counts: np.ndarray) -> Self:
        values = np.asarray(counts, np.float64)
        active = int(np.count_nonzero(values))
        return cls(len(values), active, float(values.sum()), float(values @ values))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def rate(self) -> Estimate:
        """The share of users who are active, with Wilson's score interval."""
        z, n, active = float(ndtri(_UPPER)), self.users, self.active
        centre, half = active + z**2 / 2, z * sqrt(active * (n - active) / n + z**2 / 4)
        low, high = ((centre + sign * half) / (n + z**2) for sign in (-1, 1))
        return Estimate(active / n, low if active else 0.0, high if active < n else 1.0)

    def mean(self) -> Estimate:
        """Events per user. Counts are skewed, so Student's interval is taken on the log scale."""
        mean = self.total / self.users
        if self.active < MIN_ACTIVE_USERS:
            return Estimate(mean, nan, nan)
        variance = max(self.squares - self.total * mean, 0) / (self.users - 1)
        factor = exp(stdtrit(self.active - 1, _UPPER) * sqrt(variance / self.users) / mean)
        return Estimate(mean, mean / factor, mean * factor)


def difference(treated: Estimate, control: Estimate) -> Estimate:
    """Of independent groups. Each side's variance is recovered from their own intervals (MOVER)."""
    gap = treated.mean - control.mean
    below = hypot(treated.mean - treated.low, control.high - control.mean)
    above = hypot(treated.high - treated.mean, control.mean - control.low)
    return Estimate(gap, gap - below, gap + above)


def lift(treated: Estimate, control: Estimate) -> Estimate:
    """treated / control - 1, or NaN over a control of 0.

    Its interval has each r for which that of treated - r × control holds 0, so the two agree.
    """
    if not control.mean:
        return Estimate(nan, nan, nan)
    low = _lowest_ratio(treated, control)
    inverse = _lowest_ratio(control, treated)
    return Estimate(treated.mean / control.mean - 1, low - 1, 1 / inverse - 1 if inverse else nan)


def _lowest_ratio(top: Estimate, bottom: Estimate) -> float:
    """The smaller root of (top - r bottom)² = (top - top.low)² + r² (bottom.high - bottom)²."""
    product = top.mean * bottom.mean
    constant = top.low * (2 * top.mean - top.low)
    square = bottom.high * (2 * bottom.mean - bottom.high)
    return constant and constant / (product + sqrt(max(product**2 - constant * square, 0)))
