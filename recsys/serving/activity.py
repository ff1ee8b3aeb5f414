"""How many items each user is expected to choose in the next interval."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from recsys.data.snapshot import Timeline, Users

HALF_LIVES = (0.5, 2.0, 8.0, np.inf)
"""In intervals."""
CUTOFFS = 8
PRIOR_COUNT = 0.1
PENALTY = 5.0
"""What the prior is worth, in users."""
# Columns: events and visits at each half-life, then the time since the first event, and 1.
_PRIOR = np.array([0, 0, 0.2, 0, 0.6, 0, 0, 0, 0, -1.0])


@dataclass(frozen=True)
class ActivityModel:
    """A Poisson regression of an interval's choices on how much, how often and how lately the user
    chose before it. So it learns from each log how soon a user who has gone quiet is lost.
    """

    timeline: Timeline
    weights: np.ndarray

    @classmethod
    def fit(cls, timeline: Timeline, sample: Iterable[Users]) -> Self:
        """On the last intervals of some blocks of users. Without any, it follows recent events."""
        rows, chosen = [np.zeros((0, len(_PRIOR)))], [np.zeros(0)]
        for users in sample:
            events = users.events
            interval = timeline.interval_of(events.time)
            for past in range(min(CUTOFFS, timeline.n_intervals - 1)):
                features, is_known = _features(users, timeline, timeline.cutoffs[past + 1])
                later = np.bincount(events.user, events.goal & (interval == past), len(users))
                rows.append(features[is_known])
                chosen.append(later[is_known])
        return cls(timeline, _poisson_regression(np.vstack(rows), np.concatenate(chosen)))

    def log_rates(self, users: Users) -> np.ndarray:
        """(users,) the logarithm of the number of choices to expect."""
        return _features(users, self.timeline, self.timeline.as_of)[0] @ self.weights


def _features(users: Users, timeline: Timeline, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """(users, columns) from the events before `cutoff`, and (users,) whether there were any."""
    events = users.events.where((users.events.time < cutoff) & (users.events.weight > 0))
    days = -np.diff(timeline.cutoffs).mean() if timeline.n_intervals > 1 else np.inf
    age, day = (cutoff - events.time) / days, timeline.day_of(events.time)
    opens_visit = (np.diff(events.user, prepend=-1) != 0) | (np.diff(day, prepend=0) != 0)
    counts = np.column_stack(
        [
            np.bincount(events.user, decayed * counted, len(users))
            for decayed in (0.5 ** (age / half_life) for half_life in HALF_LIVES)
            for counted in (1, opens_visit)
        ]
    )
    since_first = np.zeros(len(users))
    np.maximum.at(since_first, events.user, age)
    columns = [np.log(counts + PRIOR_COUNT), np.log1p(since_first), np.ones(len(users))]
    return np.column_stack(columns), counts[:, -1] > 0


def _poisson_regression(features: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if not counts.any():
        return _PRIOR
    stiffness = np.append(np.full(len(_PRIOR) - 1, PENALTY * counts.mean()), 0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, shift = features @ weights, weights - _PRIOR
        rates = np.exp(np.minimum(logs, 50))
        total = (rates - counts * logs).sum() + stiffness @ shift**2
        gradient = (rates - counts) @ features + 2 * stiffness * shift
        return total / counts.sum(), gradient / counts.sum()

    return minimize(loss, _PRIOR, jac=True, method="L-BFGS-B").x
