import numpy as np
import pytest

from recsys.data.snapshot import Timeline
from recsys.models.ranking.popularity import (
    Pop,
    TimePop,
    TimePopSettings,
    after_launch_day,
    fallback_scores,
)
from tests.models.ranking.planted import AS_OF, snapshot_of, weekly

OLD = [(user, 0, AS_OF - 20 + 4 * user) for user in range(3)]
REPEATED = [(0, 1, AS_OF - 10), (0, 1, AS_OF - 3), (0, 1, AS_OF - 2)]
JUST_LAUNCHED = [(1, 2, AS_OF - 0.9), (2, 2, AS_OF - 0.1)]
DISLIKED = [(1, 3, AS_OF - 5, 0), (2, 3, AS_OF - 1, 0)]
DATA = snapshot_of(OLD + REPEATED + JUST_LAUNCHED + DISLIKED, 3, 4, weekly(3))


@pytest.mark.parametrize(
    ("ranker", "counts"),
    [
        (Pop(), [3, 1, 2, 0]),
        (TimePop(), [0, 1, 2, 0]),
        (TimePop(TimePopSettings(intervals=2)), [1, 1, 2, 0]),
        (TimePop(TimePopSettings(count_launch_day=False)), [0, 1, 0, 0]),
    ],
)
def test_counts_users_who_liked_the_item(ranker, counts):
    ranker.fit(DATA)
    assert ranker.score(DATA.users, np.tile(np.arange(4), (3, 1))).tolist() == [counts] * 3


def test_the_fallback_puts_what_is_recent_before_all_time():
    assert (-fallback_scores(DATA)).argsort().tolist() == [1, 0, 2, 3]


def daily_log(launch_users, later_users):
    """Generated: ten days with twelve launches each evening, which are chosen then and next day."""
    rows, random = [], np.random.default_rng(0)
    for item in range(120):
        day = AS_OF - 10 + item // 12
        times = [day + 0.99] * launch_users(item) + [day + 1.2] * later_users(item)
        rows += [(random.integers(5000), item, time) for time in times if time < AS_OF]
    return rows


def test_where_items_live_for_hours_the_fallback_has_those_just_launched():
    rows = daily_log(lambda item: 5 + item % 12, lambda item: 20 + item % 12)
    data = snapshot_of(rows, 5000, 120, Timeline(AS_OF - np.arange(10.0)))
    assert (-fallback_scores(data)).argsort()[:3].tolist() == [119, 118, 117]


def test_where_a_launch_misleads_the_fallback_leaves_it_out():
    rows = daily_log(lambda item: 40, lambda item: 0)
    rows += [(user, 120 + user % 10, AS_OF - 0.5 - user // 30) for user in range(300)]
    data = snapshot_of(rows, 5000, 130, Timeline(AS_OF - np.arange(10.0)))
    assert (-fallback_scores(data)).argsort()[:10].min() == 120


def test_one_user_who_comes_daily_counts_once_in_the_fallback():
    rows = [(0, 0, AS_OF - day) for day in range(1, 7)] + [(1, 1, AS_OF - 30)]
    data = snapshot_of([*rows, (2, 1, AS_OF - 1), (3, 1, AS_OF - 1)], 4, 2, weekly(5))
    assert fallback_scores(data).argmax() == 1


def test_without_time_there_is_no_launch_day():
    assert after_launch_day(snapshot_of([(0, 0, 0), (1, 0, 0)], 2, 1)).all()
