import numpy as np
import pytest
from hypothesis import given

from recsys.models.rating.base import Pairs
from recsys.models.rating.bayes.sessions import AGE, DATE, Clock, Sessions
from recsys.models.rating.rows import pairs_of
from tests.models.rating.generated import rating_data, tiny_data


@given(data=tiny_data())
def test_features_equal_their_definition(data):
    ratings, sessions = data.ratings, Sessions.of(data.ratings, timed=True)
    days = np.floor(ratings.time)
    features = sessions.own_features()[sessions.of_rating]
    for user, day, found in zip(ratings.user, days, features, strict=True):
        theirs = days[ratings.user == user]
        assert found == pytest.approx(
            [day, np.log1p(day - min(theirs)), np.log(sum(theirs == day))]
        )


@given(data=tiny_data())
def test_a_pair_on_a_rated_day_gets_that_sessions_context(data):
    sessions, clock = Sessions.of(data.ratings, timed=True), Clock.of(data.ratings)
    session, context = clock.pair_context(sessions, pairs_of(data.ratings))
    assert np.array_equal(session, sessions.of_rating)
    assert np.array_equal(context, clock.session_context(sessions)[session])


def test_now_is_an_average_day_at_the_age_of_the_last_session():
    ratings = rating_data([0, 0, 0, 1], [0, 1, 2, 0], [1, 2, 3, 4], [10.1, 10.9, 15.5, 30]).ratings
    sessions, clock = Sessions.of(ratings, timed=True), Clock.of(ratings)
    _, latest, newest = clock.session_context(sessions)[:, 1:]
    session, context = clock.pair_context(sessions, Pairs(np.array([0]), np.array([0])))
    assert session.tolist() == [-1]
    assert context.tolist() == [[1, newest[DATE], latest[AGE], 0]]
