from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from recsys.models.base import Runtime
from recsys.models.ranking.unified_paper import UnifiedPaper, UnifiedPaperSettings
from tests.models.ranking.planted import planted

DATA = planted(n_users=24, n_items=30, per_user=6, n_new=3, n_intervals=4, sources=2)
EVERYTHING = np.ones((DATA.n_users, DATA.n_items), bool)


@cache
def fitted(**settings):
    ranker = UnifiedPaper(UnifiedPaperSettings(**{"epochs": 2} | settings))
    ranker.fit(DATA)
    return ranker


def reads(ranker, intervals):
    """Whether doubling the posts of those intervals moves a new user's scores."""
    users = DATA.users.as_new()
    doubled = users.topics.count * (1 + np.isin(users.topics.interval, intervals))
    louder = replace(users, topics=replace(users.topics, count=doubled.astype(np.float32)))
    return not np.array_equal(
        ranker.score_all(users, EVERYTHING), ranker.score_all(louder, EVERYTHING)
    )


@pytest.mark.parametrize(
    "level, newest, older",
    [
        ("short_term", True, False),
        ("long_term", False, True),
        ("long_short_term", True, True),
        (None, False, False),
    ],
)
def test_each_level_alone_reads_its_own_intervals(level, newest, older):
    levels = ("short_term", "long_term", "long_short_term")
    ranker = fitted(**{name: name == level for name in levels})
    assert (reads(ranker, [0]), reads(ranker, [1, 2, 3])) == (newest, older)


def test_attention_has_a_weight_per_network_user_and_past_interval():
    attention = np.array(fitted().attention(DATA.users))
    assert attention.shape == (3, DATA.n_users, 3)
    assert ((attention > 0) & (attention < 1)).all()


def test_the_loss_falls_and_progress_is_reported():
    steps = []
    runtime = Runtime(progress=lambda label, done, total: steps.append((done, total)))
    ranker = UnifiedPaper(UnifiedPaperSettings(epochs=3), runtime)
    ranker.fit(DATA)
    first, second, third = ranker.curves["loss"]
    assert first > second > third
    assert steps == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("name, value", [("epochs", 0), ("dropout", 1), ("intervals", 1)])
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        UnifiedPaperSettings(**{name: value})
