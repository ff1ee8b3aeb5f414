from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recsys.config.inputs import Feedback
from recsys.etl import feedback
from recsys.etl.user_batches import whole_users
from recsys.spark.tasks import columns_of

SCHEMA = pa.schema(
    {"user": "i4", "item": "i4", "time": "f8", "rating": "f8"}
    | {"event": "string", "weight": "f8", "in_history": "bool"}
)


def frame(*rows):
    def filled(item, time, rating=None, event=None, weight=1.0, in_history=True):
        return 0, item, time, rating, event, weight, in_history

    return [filled(*row) for row in rows]


def meanings(rows, rules):
    table = pa.table(list(map(list, zip(*rows, strict=True))), schema=SCHEMA)
    return columns_of(feedback.meanings(table, rules))


def as_rows(columns, *names):
    return list(zip(*(columns[name].tolist() for name in names), strict=True))


def events(rows, rules, lowest=3.0):
    found = feedback.daily_events(meanings(rows, rules), lowest)
    return sorted(as_rows(found, "item", "time", "weight", "goal", "had"))


def ratings(rows):
    found = feedback.latest_ratings(meanings(rows, Feedback()))
    return as_rows(found, "user", "item", "rating", "time")


def test_a_repeated_rating_keeps_the_latest_and_averages_ties():
    rows = frame((1, 2.0, 1.0), (1, 1.0, 5.0), (1, 3.0), (2, 4.0, 2.0), (2, 4.0, 5.0))
    assert ratings(rows) == [
        (0, 1, 1, 2),
        (0, 2, 3.5, 4),
    ]


def test_equal_ratings_at_one_time_keep_their_value():
    for times in range(1, 12):
        assert ratings(frame(*[(1, 0.0, 3.7)] * times)) == [(0, 1, 3.7, 0)]


def test_a_low_rating_is_had_but_not_liked():
    rows = frame((1, 1.0, 5.0), (1, 2.0, 1.0), (2, 1.0, 3.0), (3, 1.0, 5.0))
    assert events(rows, Feedback()) == [
        (1, 1, 0, False, True),
        (1, 2, 0, False, True),
        (2, 1, 1, True, True),
        (3, 1, 1, True, True),
    ]
    assert [row[0] for row in events(rows, Feedback(), 4.0) if row[3]] == [3]


def test_event_types_set_weight_goal_and_had():
    rows = frame(
        (1, 1.25, None, "view"),
        (1, 1.5, None, "view"),
        (2, 1.0, None, "buy", 2.0),
        (3, 1.0, None, "buy", 1.0, False),
        (4, 1.0),
    )
    assert events(rows, Feedback(weights={"buy": 5}, predict=["buy"], had=["buy"])) == [
        (1, 1.5, 2, False, False),
        (2, 1, 10, True, True),
        (3, 1, 0, False, True),
        (4, 1, 1, False, False),
    ]
    assert not any(row[4] for row in events(rows, Feedback(had=[])))


def test_many_users_against_a_literal_reading():
    random, size = np.random.default_rng(0), 600
    columns = (
        random.integers(0, 12, size),
        random.integers(0, 9, size),
        random.integers(0, 8, size) / 2,
        random.choice([None, 1.0, 2.0, 4.0, 5.0], size),
        np.full(size, None),
        random.choice([0.0, 1.0, 2.5], size),
        random.random(size) < 0.8,
    )
    rows = list(zip(*(column.tolist() for column in columns), strict=True))
    rated, days = defaultdict(list), defaultdict(list)
    for user, item, time, rating, _, weight, in_history in rows:
        days[user, item, int(time)].append((time, weight * in_history))
        if in_history and rating:
            rated[user, item].append((time, rating))
    latest = {
        pair: (np.mean([rating for time, rating in own if time == max(own)[0]]), max(own)[0])
        for pair, own in rated.items()
    }
    expected = []
    for (user, item, _), own in days.items():
        liked = latest.get((user, item), [5])[0] >= 3
        weight = liked * sum(weight for _, weight in own)
        expected.append((user, item, max(own)[0], weight, weight > 0, True))

    assert ratings(rows) == sorted(pair + own for pair, own in latest.items())
    found = feedback.daily_events(meanings(rows, Feedback()), 3.0)
    in_order = sorted(expected, key=lambda row: (row[0], row[2], row[1]))
    assert as_rows(found, "user", "item", "time", "weight", "goal", "had") == in_order


@given(st.lists(st.integers(0, 5)), st.integers(1, 6))
def test_every_row_comes_once_and_no_user_is_split(users, size):
    rows = pd.DataFrame({"user": sorted(users), "row": range(len(users))})
    parts = list(whole_users(rows[at : at + size] for at in range(0, len(rows), size)))
    assert [row for part in parts for row in part["row"]] == list(rows["row"])
    assert sum(part["user"].nunique() for part in parts) == len(set(users))
    longest = max(map(users.count, users), default=0)
    assert all(0 < len(part) < longest + size for part in parts)
