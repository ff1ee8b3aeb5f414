"""Trending, buy-again, item kNN and EASE against their definitions."""

from dataclasses import replace

import numpy as np
import pytest

from recsys.models.ranking import dense, ranker_type
from recsys.models.ranking.base import Popular, Repeat
from recsys.models.ranking.baselines import item_based
from recsys.models.ranking.validation import best_of
from tests.models.ranking.planted import AS_OF, lists_for, planted, snapshot_of, weekly
from tests.models.ranking.test_baselines import fit, scores_of

DATA = planted(n_users=60, n_items=50, per_user=10, n_new=0, n_intervals=3)
MINUTE = 1 / 1440


def decayed(newest):
    """The damped histories at a half-life of a week."""
    weights = 0.5 ** ((newest - DATA.users.events.time) / 7)
    return np.log2(1 + DATA.users.matrix(DATA.n_items, weights).toarray().astype(float))


EVENTS = DATA.users.events
TRAINED = decayed(EVENTS.time.max())
SCORED = decayed(np.array([EVENTS.time[EVENTS.user == user].max() for user in EVENTS.user]))


def with_repeats(data):
    events = replace(data.users.events, had=np.zeros(len(data.users.events), bool))
    return replace(data, users=replace(data.users, events=events))


def assert_personal_scores(ranker, expected):
    np.testing.assert_allclose(scores_of(ranker, DATA).clip(0), expected.clip(0), atol=1e-4)


def test_trending_tells_minutes_apart_and_can_leave_out_the_launch_day():
    rows = [(0, 0, AS_OF - 3), (1, 0, AS_OF - 31 * MINUTE), (2, 0, AS_OF - 16 * MINUTE)]
    data = snapshot_of([*rows, (3, 1, AS_OF - MINUTE)], 4, 2, weekly(2))
    assert fit("trending", data, half_life_days=15 * MINUTE).counts == pytest.approx([0.75, 1])
    later = fit("trending", data, half_life_days=15 * MINUTE, count_launch_day=False)
    assert later.counts == pytest.approx([1.5, 0])


@pytest.mark.parametrize(("half_life", "own"), [(1, [2, 1, 0]), (1000, [0, 2, 1])])
def test_buy_again_weighs_recency_against_frequency_and_fills_up_by_popularity(half_life, own):
    mine = [(0, 0, AS_OF - 30), (0, 0, AS_OF - 20), (0, 1, AS_OF - 2), (0, 2, AS_OF - 2)]
    others = [(1, 2, AS_OF - 40), (1, 4, AS_OF - 40), (2, 4, AS_OF - 40), (2, 3, AS_OF - 40)]
    data = with_repeats(snapshot_of(mine + others, 3, 5, weekly(6)))
    ranker, user = fit("buy-again", data, half_life_days=half_life), data.users.select([0])
    lists, _ = lists_for(ranker, data, user)
    assert lists.tolist() == [[*own, 4, 3]]
    assert ranker.explain(user, lists) == [[Repeat()] * 3 + [Popular()] * 2]


def test_item_knn_sums_the_nearest_items_asymmetric_cosines(monkeypatch):
    monkeypatch.setattr(item_based, "PAIRS_AT_ONCE", 300)
    squares = (TRAINED**2).sum(axis=0)
    table = TRAINED.T @ TRAINED / (np.outer(squares**0.8, squares**0.2) + 3)
    np.fill_diagonal(table, 0)
    table[table < np.sort(table)[:, [-5]]] = 0
    settings = {"neighbours": 5, "shrinkage": 3, "popularity_discount": 0.2, "half_life_days": 7}
    assert_personal_scores(fit("item-knn", DATA, **settings), SCORED @ table)


@pytest.mark.parametrize(("max_items", "dense_speed_up"), [(50, 0), (50, 200), (20, 16)])
def test_ease_regresses_each_popular_item_on_the_others(max_items, dense_speed_up, monkeypatch):
    monkeypatch.setattr(item_based, "DENSE_SPEED_UP", dense_speed_up)
    monkeypatch.setattr(dense, "BLOCK_CELLS", 300)
    kept, table = np.argsort(-TRAINED.sum(axis=0))[:max_items], np.zeros((50, 50))
    for item in kept:
        others = kept[kept != item]
        inputs = TRAINED[:, others]
        ridge = inputs.T @ inputs + 2 * np.eye(len(others))
        table[others, item] = np.linalg.solve(ridge, inputs.T @ TRAINED[:, item])
    ranker = fit("ease", DATA, regularization=2, half_life_days=7, max_items=max_items)
    assert_personal_scores(ranker, SCORED @ table)


def test_ease_refuses_a_table_that_would_not_fit():
    with pytest.raises(ValueError, match="max_items must be at most"):
        fit("ease", DATA, max_items=10**6)


@pytest.mark.parametrize(("next_item", "best"), [(1, 1), (0, 0)])
def test_the_best_ranker_is_chosen_without_seeing_the_window(next_item, best):
    steady = [(user, 0, AS_OF - 20) for user in range(3)]
    rows = [*steady, (3, 1, AS_OF - 1.01), (4, 2, AS_OF - 30), (4, next_item, AS_OF - 0.5)]
    kind = ranker_type("trending")
    rankers = [kind(kind.settings_type(half_life)) for half_life in (1000, 0.01)]
    assert best_of(rankers, snapshot_of(rows, 5, 3, weekly(5)), [AS_OF - 1], n=1) == best
