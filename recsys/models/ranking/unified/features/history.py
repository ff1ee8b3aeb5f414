"""The user's own record: with the item itself, and in all."""

from dataclasses import dataclass

import numpy as np

from recsys.data.process_group import totals_by
from recsys.models.ranking.unified.components import FeatureGroup, remember_last
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.users import UserFeatures, decay

HALF_LIVES = {"days": 0.3, "lately": 1.5, "long": 8.0}
VISIT_HALF_LIFE = 6.0
EVENT_HALF_LIFE = 4.0


@dataclass(frozen=True)
class Repeats(FeatureGroup):
    """The user's earlier interest in the item, such as past orders or views before a purchase."""

    columns = ("interest", "goals", *HALF_LIVES, "latest", "visit_share")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self._own(users).at(items)

    @remember_last
    def _own(self, users: UserFeatures) -> PairValues:
        events, interest = users.liked, users.interest
        is_visit = _opens_a_visit(users)
        visits = np.bincount(events.user[is_visit], minlength=len(users))
        of_visit = decay(visits.cumsum()[events.user] - is_visit.cumsum(), VISIT_HALF_LIFE)
        own = users.per_item(
            interest,
            events.goal,
            *(interest * decay(users.age, half_life) for half_life in HALF_LIVES.values()),
            decay(users.later_events, EVENT_HALF_LIFE),
            of_visit / totals_by(events.user, of_visit * is_visit, len(users))[events.user],
        )
        np.log1p(own.values, out=own.values)
        np.sqrt(own.values[:, 2:], out=own.values[:, 2:])
        return own


@dataclass(frozen=True)
class Activity(FeatureGroup):
    """The same for all of a user's candidates: it tells how far to trust the other columns."""

    columns = ("events", "events_lately", "visits", "idle", "repeat_share")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self._of(users)[:, None], (*items.shape, len(self.columns)))

    @remember_last
    def _of(self, users: UserFeatures) -> np.ndarray:
        user, count = users.liked.user, users.n_events
        values = [
            count,
            totals_by(user, decay(users.age, HALF_LIVES["lately"]), len(users)),
            totals_by(user, _opens_a_visit(users), len(users)),
            np.append(0, users.age)[count.cumsum()] * (count > 0),
            (count - np.diff(users.history.starts)) / (count + 2),
        ]
        return np.log1p(np.column_stack(values), dtype=np.float32)


def _opens_a_visit(users: UserFeatures) -> np.ndarray:
    """Per event: it is its user's first of a day."""
    events = users.liked
    return (np.diff(events.user, prepend=-1) != 0) | (
        np.diff(np.floor(events.time), prepend=0) != 0
    )
