"""The user's own record: with the item itself, and in all."""

from dataclasses import dataclass, replace

import numpy as np

from recsys.data.process_group import totals_by
from recsys.models.ranking.unified.components import FeatureGroup, remembered
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.tables.trends import YOUNGEST, ItemTrends
from recsys.models.ranking.unified.users import UserFeatures, decay

HALF_LIVES = {"days": 0.3, "lately": 1.5, "long": 8.0}
VISIT_HALF_LIVES = {"last_visits": 2.0, "visit_share": 6.0, "all_visits": 20.0}
EVENT_HALF_LIFE = 4.0
HABIT_EVENTS = 30.0


@dataclass(frozen=True)
class Repeats(FeatureGroup):
    """The user's earlier interest in the item, such as past orders or views before a purchase."""

    columns = ("interest", "goals", "goals_lately", *HALF_LIVES, "latest", *VISIT_HALF_LIVES)

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self._own(users).at(items)

    @remembered
    def _own(self, users: UserFeatures) -> PairValues:
        events, interest = users.liked, users.interest
        of_visits = (decay(users.later_visits, each) for each in VISIT_HALF_LIVES.values())
        own = users.per_item(
            interest,
            events.goal,
            events.goal * decay(users.age, 1),
            *(interest * decay(users.age, half_life) for half_life in HALF_LIVES.values()),
            decay(users.later_events, EVENT_HALF_LIFE),
            *(
                each / totals_by(events.user, each * users.opens_visit, len(users))[events.user]
                for each in of_visits
            ),
        )
        np.log1p(own.values, out=own.values)
        np.sqrt(own.values[:, 2:], out=own.values[:, 2:])
        return own


@dataclass(frozen=True)
class Rhythm(FeatureGroup):
    """When the user last had the item, their usual gap, and so how due it is."""

    columns = ("has", "days", "recency", "visits_since", "gap", "due", "rate")
    needs = frozenset({"time"})
    switches = ("repeats",)

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self._own(users).at(items)

    @remembered
    def _own(self, users: UserFeatures) -> PairValues:
        gaps, is_last = users.since_previous, users.is_last_of_item
        own = users.per_item(
            np.ones_like(gaps),
            gaps,
            users.age * is_last,
            users.later_visits * is_last,
            (users.later_visits + 1) * (gaps == 0),
        )
        days, span, age, visits_since, visits_since_first = own.values.T
        gap, has_gap = span / np.maximum(days - 1, 1), days > 1
        # The constants put the usual value above 0, which stands for an item that is not theirs.
        columns = [
            np.ones_like(days),
            np.log(days),
            3 - np.log(age + 0.02),
            3 - np.log1p(visits_since),
            has_gap * (1 + np.log(gap + 0.02)),
            has_gap * np.log((age + 0.5) / (gap + YOUNGEST)),
            np.sqrt(days / (visits_since_first + 2)),
        ]
        return replace(own, values=np.column_stack(columns))


@dataclass(frozen=True)
class Activity(FeatureGroup):
    """The same for all of a user's candidates: it tells how far to trust the other columns."""

    columns = ("events", "events_lately", "visits", "idle", "repeat_share")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self._of(users)[:, None], (*items.shape, len(self.columns)))

    @remembered
    def _of(self, users: UserFeatures) -> np.ndarray:
        user, count = users.liked.user, users.n_events
        values = [
            count,
            totals_by(user, decay(users.age, HALF_LIVES["lately"]), len(users)),
            users.n_visits,
            np.append(0, users.age)[count.cumsum()] * (count > 0),
            (count - np.diff(users.history.starts)) / (count + 2),
        ]
        return np.log1p(np.column_stack(values), dtype=np.float32)


@dataclass(frozen=True)
class Habits(FeatureGroup):
    """Whether the item is as popular as the user's own, and as new as those were when chosen."""

    trends: ItemTrends
    columns = ("more_popular", "popularity_distance", "older")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        events, weights = users.liked, decay(users.later_events, HABIT_EVENTS)
        mass = totals_by(events.user, weights, len(users)) + 1e-6
        popularity, age = self.trends["all_ever"], self.trends["age"]
        age_then = np.log(np.maximum(np.exp(age[events.item]) - users.age, 0) + YOUNGEST)

        def beyond(of_items: np.ndarray, of_events: np.ndarray) -> np.ndarray:
            usual = totals_by(events.user, weights * of_events, len(users)) / mass
            return (of_items[items] - usual.astype(np.float32)[:, None]) * users.has_history[
                :, None
            ]

        more_popular = beyond(popularity, popularity[events.item])
        return np.stack([more_popular, np.abs(more_popular), beyond(age, age_then)], axis=2)
