"""A single generator orders the lists when, and only when, it clearly beats the re-ranker."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from recsys.data.filters import ItemFilter
from recsys.data.holdout import hold_out
from recsys.data.snapshot import Timeline
from recsys.metrics.statistics import Comparison, Estimate
from recsys.models.base import Start
from recsys.models.ranking.base import NearItems
from recsys.models.ranking.unified.leaders import NONE, Trial
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.training.ranking import train_ranker
from tests.models.ranking.planted import AS_OF, lists_for, planted, snapshot_of

QUICK = UnifiedSettings(epochs=2, cutoffs=3, profile_size=8, source_size=8)
DAYS, ARTICLES, HOT, READERS = 6, 40, 4, 300


def news():
    """Generated. A few of each day's articles break just before midnight, and fill the next day."""
    random, rows = np.random.default_rng(0), []
    for day in range(DAYS):
        start, first = AS_OF - DAYS + day, day * ARTICLES
        for user in range(READERS):
            rows += [(user, first + random.integers(HOT, ARTICLES), start + random.uniform(0, 0.9))]
            rows += [(user, first - ARTICLES + random.integers(HOT), start + 0.3)] * (day > 0)
        rows += [(user, first + user % HOT, start + 0.999) for user in range(3 * HOT)]
    return snapshot_of(rows, READERS, DAYS * ARTICLES, Timeline(AS_OF - np.arange(float(DAYS))))


NEWS = news()
BREAKING = set(range((DAYS - 1) * ARTICLES, (DAYS - 1) * ARTICLES + HOT))
BLIND = replace(QUICK, learning_rate=1e-9)


@cache
def trained(settings):
    ranker = Unified(settings)
    return ranker, train_ranker(ranker, NEWS, validate=True)


def first_four(ranker):
    return lists_for(ranker, NEWS, NEWS.users.select(np.arange(3 * HOT, READERS)), n=HOT)[0]


def test_the_reranker_learns_what_is_breaking_by_itself():
    ranker, _ = trained(replace(QUICK, epochs=6))
    assert ranker.leaders == (NONE, NONE) and "orders" not in " ".join(ranker.notes)
    assert set(first_four(ranker).flat) == BREAKING


def test_a_generator_takes_over_from_a_reranker_that_has_learned_nothing():
    ranker, validation = trained(BLIND)
    assert "generator, trending." in ranker.notes[0] and "orders" in ranker.notes[0]
    assert validation["ndcg_existing"].model > 0.3
    served = Unified(BLIND)
    served.load_state_dict(ranker.state_dict())
    assert set(first_four(served).flat) == BREAKING
    assert set(lists_for(served, NEWS, NEWS.users.as_new(), n=HOT)[0].flat) == BREAKING
    served.leaders = (NONE, NONE)
    assert set(first_four(served).flat) != BREAKING


def test_the_next_night_tries_the_same_challenger_again():
    yesterday, tonight = Unified(BLIND), Unified(BLIND)
    train_ranker(yesterday, NEWS.earlier(1), validate=False)
    start = Start(yesterday.state_dict(), np.arange(NEWS.n_users), np.arange(NEWS.n_items))
    train_ranker(tonight, NEWS, validate=False, start=start)
    assert len(tonight.curves["loss"]) == 1 and set(first_four(tonight).flat) == BREAKING


def test_under_any_leader_lists_are_full_follow_it_and_agree_with_the_scores():
    data = planted(n_users=200, n_items=600)
    holdout, ranker = hold_out(data, 0), Unified(QUICK)
    ranker.fit(holdout.past, holdout)
    assert ranker.leaders == (NONE, NONE)
    users = ranker.encode(holdout.past.users)
    allowed = ItemFilter.of(users, holdout.available)
    rankings = ranker.signals.rankings(users, allowed, 200)
    for place, name in enumerate(ranker.signals.ranking_names):
        ranker.leaders = (NONE, place)
        items, scores = ranker.recommend(users, 10, allowed)
        assert allowed.allows(np.arange(len(users))[:, None], items).all()
        np.testing.assert_allclose(ranker.score(users, items), scores, atol=1e-4)
        first = rankings[place][users.has_history, :1]
        is_kept = (items[users.has_history] == first).any(axis=1) | (first[:, 0] < 0)
        assert is_kept.mean() > 0.9, name
        if name.startswith("trending.share"):
            reasons = ranker.explain(users, items)
            assert not any(isinstance(each, NearItems) for row in reasons for each in row)


@pytest.mark.parametrize(
    ("generator", "high", "users", "deficit", "is_lost"),
    [
        (0.12, -0.01, 500, 0.5, True),
        (0.12, 0.01, 500, 0.5, False),
        (0.12, -0.01, 10, 0.5, False),
        (0.14, -0.01, 500, 1.6, False),
        (0.25, -0.01, 500, 9.0, True),
    ],
)
def test_a_clear_win_is_significant_and_no_lucky_window(generator, high, users, deficit, is_lost):
    ndcg = Comparison(0.1, generator, Estimate(0.1 - generator, -1, high), users)
    assert Trial("existing", "trending", ndcg, deficit).is_lost == is_lost
