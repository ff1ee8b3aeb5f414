import numpy as np
import pytest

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


def test_the_fallback_puts_the_last_interval_before_all_time():
    assert (-fallback_scores(DATA)).argsort().tolist() == [1, 0, 2, 3]


def test_without_time_there_is_no_launch_day():
    assert after_launch_day(snapshot_of([(0, 0, 0), (1, 0, 0)], 2, 1)).all()
