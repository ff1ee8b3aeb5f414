import pytest

from recsys.config.job import Feedback
from recsys.errors import ConfigError
from recsys.features import feedback

SCHEMA = (
    "user int, item int, time double, rating double, "
    "event string, weight double, in_history boolean"
)


def frame(spark, *rows):
    def filled(item, time, rating=None, event=None, weight=1.0, in_history=True):
        return 0, item, time, rating, event, weight, in_history

    return spark.createDataFrame([filled(*row) for row in rows], SCHEMA)


def events(rows, rules):
    ratings = feedback.latest_ratings(rows)
    disliked = feedback.disliked_pairs(ratings, feedback.lowest_like(ratings, rules))
    return sorted(tuple(row)[1:] for row in feedback.daily_events(rows, disliked, rules).collect())


def test_a_repeated_rating_keeps_the_latest_and_averages_ties(spark):
    rows = frame(spark, (1, 2.0, 1.0), (1, 1.0, 5.0), (1, 3.0), (2, 4.0, 2.0), (2, 4.0, 5.0))
    assert sorted(map(tuple, feedback.latest_ratings(rows).collect())) == [
        (0, 1, 1, 2),
        (0, 2, 3.5, 4),
    ]


def test_a_low_rating_is_had_but_not_liked(spark):
    rows = frame(spark, (1, 1.0, 5.0), (1, 2.0, 1.0), (2, 1.0, 3.0), (3, 1.0, 5.0))
    assert events(rows, Feedback()) == [
        (1, 1, 0, False, True),
        (1, 2, 0, False, True),
        (2, 1, 1, True, True),
        (3, 1, 1, True, True),
    ]
    assert [row[0] for row in events(rows, Feedback(min_rating=4)) if row[3]] == [3]


def test_event_types_set_weight_goal_and_had(spark):
    rows = frame(
        spark,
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
    with pytest.raises(ConfigError, match="unknown event type 'veiw'; did you mean 'view'"):
        feedback.check_event_types(rows, Feedback(weights={"veiw": 1, "buy": 5}))
