"""How many items each user is expected to choose in the next interval."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from recsys.data.policy import Repeats
from recsys.data.snapshot import Events, Timeline, Users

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

    Events that a list with these `repeats` could not have brought about do not count.
    """

    timeline: Timeline
    repeats: Repeats
    weights: np.ndarray

    @classmethod
    def fit(cls, timeline: Timeline, repeats: Repeats, sample: Iterable[Users]) -> Self:
        """On the last intervals of some blocks of users. Without any, it follows recent events."""
        rows, chosen = [np.zeros((0, len(_PRIOR)))], [np.zeros(0)]
        for users in sample:
            events = _open_events(users.events, repeats)
            interval = timeline.interval_of(events.time)
            for past in range(min(CUTOFFS, timeline.n_intervals - 1)):
                features, is_known = _features(events, len(users), timeline, past + 1)
                later = np.bincount(events.user, events.goal & (interval == past), len(users))
                rows.append(features[is_known])
                chosen.append(later[is_known])
        return cls(timeline, repeats, _poisson_regression(np.vstack(rows), np.concatenate(chosen)))

    def log_rates(self, users: Users) -> np.ndarray:
        """(users,) the logarithm of the number of choices to expect."""
        events = _open_events(users.events, self.repeats)
        return _features(events, len(users), self.timeline, 0)[0] @ self.weights


def _open_events(events: Events, repeats: Repeats) -> Events:
    """Up to the one of each user and item after which the item is not listed again."""
    closes = np.flatnonzero(events.had | (events.goal & (repeats == Repeats.NEVER)))
    if repeats.learned_as == Repeats.ALLOW or not len(closes):
        return events
    pair = np.unique(events.user.astype(np.int64) << 32 | events.item, return_inverse=True)[1]
    last = np.full(len(events), len(events))
    np.minimum.at(last, pair[closes], closes)
    return events.where(np.arange(len(events)) <= last[pair])


def _features(
    events: Events, n_users: int, timeline: Timeline, ago: int
) -> tuple[np.ndarray, np.ndarray]:
    """(users, columns) as of that many intervals ago, and (users,) who had events by then."""
    cutoff = timeline.cutoffs[ago]
    events = events.where((events.time < cutoff) & (events.weight > 0))
    days = -np.diff(timeline.cutoffs).mean() if timeline.n_intervals > 1 else np.inf
    age, day = (cutoff - events.time) / days, timeline.day_of(events.time)
    opens_visit = (np.diff(events.user, prepend=-1) != 0) | (np.diff(day, prepend=0) != 0)
    counts = np.column_stack(
        [
            np.bincount(events.user, decayed * counted, n_users)
            for decayed in (0.5 ** (age / half_life) for half_life in HALF_LIVES)
            for counted in (1, opens_visit)
        ]
    )
    since_first = np.zeros(n_users)
    np.maximum.at(since_first, events.user, age)
    columns = [np.log(counts + PRIOR_COUNT), np.log1p(since_first), np.ones(n_users)]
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
