"""Each baseline against a slow, dense reading of its definition."""

import numpy as np
import pytest

from recsys.errors import TrainingError
from recsys.models.ranking import ranker_type
from recsys.models.ranking.baselines import peers
from recsys.models.ranking.baselines.cross_domain import TopicRegression
from recsys.models.ranking.baselines.sampled_mf import _epoch
from tests.models.ranking.planted import AS_OF, planted, snapshot_of, weekly

DATA = planted(n_users=60, n_items=50, per_user=10, n_new=6, n_intervals=3)
EVENTS = DATA.users.events
EXISTING = DATA.users.has_history
HISTORY = DATA.users.matrix(DATA.n_items).toarray().astype(float)
ADOPTIONS = DATA.users.matrix(DATA.n_items, 0.5 ** ((EVENTS.time.max() - EVENTS.time) / 14))


def fit(name, data=DATA, **settings):
    kind = ranker_type(name)
    ranker = kind(kind.settings_type(**settings))
    ranker.fit(data)
    return ranker


def scores_of(ranker, data=DATA):
    return ranker.score(data.users, np.tile(np.arange(data.n_items), (data.n_users, 1)))


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def dense(counts, width, weights=1):
    table = np.zeros((DATA.n_users, width))
    np.add.at(table, (counts.user, counts.feature), counts.count * weights)
    return table


def centred_roots(sums):
    roots = unit(np.sqrt(sums))
    return (roots - roots[EXISTING].mean(axis=0)) * sums.any(axis=1, keepdims=True)


def ridge(inputs, goals, strength):
    return np.linalg.solve(inputs.T @ inputs + strength * np.eye(inputs.shape[1]), inputs.T @ goals)


def test_tbknn_is_the_mean_over_k_of_summed_neighbour_similarities():
    # Histories of different sizes, so that no two neighbours with a vote tie.
    chosen = {0: [0, 1, 2, 3], 1: [0, 1, 2, 4], 2: [0, 1, 5], 3: [0, 6], 4: [0, 5, 6, 7]}
    rows = [
        (user, item, AS_OF - (1 if item >= 4 else 9))
        for user, items in chosen.items()
        for item in items
    ]
    data = snapshot_of(rows, 5, 8, weekly(2))
    ranker = fit("tbknn", data, min_neighbours=2, max_neighbours=3, count_launch_day=True)
    with_two = np.array([3 / 4, 2 / np.sqrt(12), 0, 0])
    with_three = with_two + np.array([0, 0, 1 / np.sqrt(8), 0])
    np.testing.assert_allclose(scores_of(ranker, data)[0, 4:], (with_two + with_three) / 2, 1e-6)


@pytest.mark.parametrize(("rank", "error"), [(640, 1e-4), (20, 0.1)])
def test_trend_cf_is_a_ridge_regression_exactly_or_nearly(rank, error, monkeypatch):
    monkeypatch.setattr(peers, "MAX_CELLS", 500)
    expected = HISTORY @ ridge(HISTORY, ADOPTIONS.toarray(), 30)
    scores = scores_of(fit("trend-cf", regularization=30, count_launch_day=True, rank=rank))
    assert np.linalg.norm(scores - expected) < error * np.linalg.norm(expected)


def test_source_knn_sums_the_adoptions_of_the_nearest_writers():
    counts = dense(DATA.users.terms, DATA.n_terms)
    rarity = np.log((EXISTING.sum() + 1) / ((counts[EXISTING] > 0).sum(axis=0) + 0.5))
    profiles = unit(np.log1p(counts) * rarity)
    profiles = unit(profiles - profiles[EXISTING].mean(axis=0))
    scores = scores_of(fit("source-knn", neighbours=5, count_launch_day=True))
    for user in np.flatnonzero(DATA.users.has_source):
        similarity = profiles @ profiles[user] * (EXISTING & (np.arange(DATA.n_users) != user))
        best = np.argsort(-similarity)[:5]
        np.testing.assert_allclose(scores[user], similarity[best] @ ADOPTIONS[best], atol=1e-4)


def test_tdcn_at_full_rank_is_a_ridge_regression_on_decayed_topics():
    topics = DATA.users.topics
    source = centred_roots(dense(topics, DATA.n_topics, 0.5**topics.interval))
    recent = DATA.users.matrix(DATA.n_items, 0.5 ** ((AS_OF - EVENTS.time) / 7))
    both = np.hstack([centred_roots(recent @ DATA.catalogue.topics), source])
    goals = ADOPTIONS.toarray()[EXISTING]
    scores = scores_of(fit("tdcn", topic_half_life_days=7, regularization=2, count_launch_day=True))
    for rows, inputs in [(EXISTING, both), (~EXISTING, source)]:
        expected = inputs[rows] @ ridge(inputs[EXISTING], goals, 2) + goals.mean(axis=0)
        np.testing.assert_allclose(scores[rows], expected, atol=1e-5)


def test_leading_outputs_span_the_best_predictions_of_that_rank():
    random = np.random.default_rng(0)
    sums, goals = random.random((40, 1, 5)), random.random((40, 9))
    regression = TopicRegression(sums, goals, ridge=1e-9)
    best = np.linalg.svd(regression.predict(sums) - goals.mean(axis=0))[2][:2].T
    found = regression.leading_outputs(2)
    np.testing.assert_allclose(found @ found.T, best @ best.T, atol=1e-6)


def test_yan_unified_moves_from_the_source_prior_to_the_history_as_the_prior_weakens():
    users, allowed = DATA.users.select(np.arange(10)), np.ones((10, DATA.n_items), bool)
    firm = fit("yan-unified", prior_weight=1e6)
    np.testing.assert_allclose(
        firm.score_all(users, allowed), firm.score_all(users.as_new(), allowed), atol=1e-4
    )
    loose = fit("yan-unified", prior_weight=0.1)
    gain = loose.score_all(users, allowed) - loose.score_all(users.as_new(), allowed)
    assert gain[HISTORY[:10] > 0].mean() > 0.05


@pytest.mark.parametrize("pairwise", [True, False])
def test_an_sgd_step_follows_the_gradient_and_skips_chosen_items(pairwise):
    def loss(factors):
        chosen, other = factors[1:] @ factors[0]
        return np.log1p(np.exp(other - chosen)) if pairwise else ((1 - chosen) ** 2 + other**2) / 2

    start = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    nudges = 1e-6 * np.eye(12).reshape(12, 3, 4)
    gradient = [(loss(start + nudge) - loss(start - nudge)) / 2e-6 for nudge in nudges]

    factors, rate = start.copy(), np.float32(1e-3)
    pairs, drawn = np.array([[0, 0]], np.int32), np.array([[0, 1]], np.int32)
    chosen = (np.array([0, 1], np.int32), np.array([0], np.int32))
    total = _epoch(factors[:1], factors[1:], pairs, drawn, *chosen, rate, np.float32(0), pairwise)
    assert total == pytest.approx(loss(start), rel=0.01)
    np.testing.assert_allclose((start - factors).ravel() / rate, gradient, atol=0.01)


def test_diverging_sgd_is_an_error():
    with pytest.raises(TrainingError, match="diverged"):
        fit("pointwise-mf", learning_rate=50)


@pytest.mark.parametrize(
    "name", ["timepop", "tbknn", "trend-cf", "source-knn", "tdcn", "yan-unified", "time-lstm"]
)
def test_launch_day_events_count_only_if_asked(name):
    data = planted(n_users=30, n_items=30, per_user=6, n_new=0, n_intervals=2)
    data.catalogue.launch[4:8] = AS_OF - 1
    counted, ignored = (
        scores_of(fit(name, data, count_launch_day=count), data) for count in (True, False)
    )
    assert counted[:, 4:8].mean() > ignored[:, 4:8].mean()
