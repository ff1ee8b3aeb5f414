"""The default ranker's fast parts, against slow and literal readings of what they compute."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.models.ranking.unified import examples, sparse_rows
from recsys.models.ranking.unified.audiences import PRIOR_MASS, RIDGE, Audiences
from recsys.models.ranking.unified.evidence import Evidence
from recsys.models.ranking.unified.lessons import MIN_RETURNING, lesson_at, windows
from recsys.models.ranking.unified.network import guessed_weights
from recsys.models.ranking.unified.profiles import (
    BRIDGE_PENALTY,
    FOLDS,
    Projection,
    cross_bridges,
    fit_bridges,
    unit,
)
from recsys.models.ranking.unified.readings import Reader
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.trends import PRIOR_COUNT, TRENDS, item_trends
from tests.models.ranking.planted import AS_OF, planted, snapshot_of, weekly

DATA = planted(sources=2)


def rng(seed=0):
    return np.random.default_rng(seed)


def gather(data):
    return Evidence.gather(data, Reader.fit(data, UnifiedSettings(), rng()), 8, rng())


@cache
def gathered():
    evidence = gather(DATA)
    return evidence, evidence.read(DATA.users)


def every_item(n_users, n_items):
    return np.tile(np.arange(n_items, dtype=np.int32), (n_users, 1))


@given(st.integers(0, 1000))
def test_sparse_rows_agree_with_dense_arithmetic(seed):
    random = rng(seed)
    row, column = np.sort(random.integers(5, size=20)), random.integers(7, size=20)
    values, dense = random.integers(3, size=20), np.zeros((5, 7))
    np.add.at(dense, (row, column), values)
    matrix = sparse_rows.summed(row, column, values, dense.shape)
    assert matrix.nnz == np.count_nonzero(dense)
    np.testing.assert_array_equal(sparse_rows.cells(matrix, every_item(5, 7)), dense)
    products = sparse_rows.products(matrix, matrix, every_item(5, 5))
    np.testing.assert_array_equal(products, dense @ dense.T)
    scaled = sparse_rows.unit_rows(matrix).toarray()
    np.testing.assert_allclose(scaled, unit(np.log1p(dense)), atol=1e-6)


@pytest.mark.parametrize("rows_at_once", [2, 9, 100])
def test_a_full_size_projection_keeps_the_cosines_apart_from_the_mean(monkeypatch, rows_at_once):
    monkeypatch.setattr("recsys.models.ranking.unified.profiles.ROWS_AT_ONCE", rows_at_once)
    counts = sparse.csr_array(rng().poisson(1, (9, 30)).astype(np.float32))
    projection = Projection.fit(counts, np.ones(30, np.float32), 16, rng())
    rows = projection.rows(counts)
    common = unit(rows.toarray().mean(axis=0))
    literal = unit(rows.toarray() - np.outer(rows @ common, common))
    profiles = projection.profiles(rows)
    np.testing.assert_allclose(profiles @ profiles.T, literal @ literal.T, atol=1e-3)


def test_a_bridge_is_a_ridge_regression_that_never_saw_the_user():
    sources, tastes = rng().normal(size=(40, 6)), rng(1).normal(size=(40, 3))
    fold = np.arange(40) % FOLDS
    others = fold != fold[7]
    gram = sources[others].T @ sources[others] + BRIDGE_PENALTY * np.eye(6)
    literal = unit(sources[7] @ np.linalg.solve(gram, sources[others].T @ tastes[others]))
    predicted = cross_bridges(fit_bridges(sources, tastes, fold), sources, fold)
    np.testing.assert_allclose(predicted[7], literal, atol=1e-5)


def test_hiding_a_user_keeps_their_fold():
    evidence, readings = gathered()
    strangers = evidence.read(DATA.users.select(np.arange(20, 60)).as_new())
    np.testing.assert_array_equal(strangers.fold, readings.fold[20:60])
    assert len(set(readings.fold)) == FOLDS


def test_the_excess_of_adopters_follows_a_ridge_regression_on_profiles():
    profiles = unit(rng().normal(size=(30, 4))).astype(np.float32)
    adopted = (rng(1).random((6, 30)) < 0.3).astype(np.float32)
    audiences = Audiences.fit(profiles, [sparse.csr_array(adopted)] * 2, np.ones(30, bool))
    found = audiences.matches(profiles[:1], every_item(1, 6))[0]

    gram = profiles.T @ profiles + 30 * RIDGE / 4 * np.eye(4)
    say = profiles @ np.linalg.solve(gram, profiles[0])
    excess = adopted @ say / np.sqrt(np.mean(say**2))
    np.testing.assert_allclose(found[:, 5], np.arcsinh(excess), atol=1e-4)
    np.testing.assert_allclose(found[:, 3], excess / (adopted.sum(axis=1) + PRIOR_MASS), atol=1e-4)


def test_trends_set_the_launch_day_apart_and_ignore_low_ratings():
    launch = AS_OF - 28
    rows = [(0, 0, launch), (1, 0, launch), (2, 0, AS_OF - 14), (3, 0, AS_OF - 7, 0)]
    data = snapshot_of(rows, 4, 1, weekly(5))
    trends = np.exp(item_trends(data, data.users.events.weight)[0]) - PRIOR_COUNT
    counts = [trends[TRENDS.index(f"count_{name}")] for name in ("launch", "recent", "ever")]
    assert counts == pytest.approx([2, 0.5, 3], abs=1e-5)


def test_quick_scores_are_the_weighted_columns():
    evidence, readings = gathered()
    shapes = guessed_weights(evidence.layout, existing=True)
    random = rng()
    weights = {name: random.standard_normal(len(w), np.float32) for name, w in shapes.items()}
    channels = evidence.channels(readings, every_item(DATA.n_users, DATA.n_items))
    literal = sum(channels[name][:, :, : len(w)] @ w for name, w in weights.items())
    np.testing.assert_allclose(evidence.quick_scores(readings, weights), literal, atol=1e-3)


def test_the_unit_of_the_weights_does_not_matter():
    events = DATA.users.events
    in_cents = replace(DATA.users, events=replace(events, weight=100 * events.weight))
    np.testing.assert_allclose(gather(replace(DATA, users=in_cents)).trends, gathered()[0].trends)


def test_drawn_items_stand_for_all_that_are_allowed():
    random, n_items = rng(), 6 * examples.NEGATIVES
    scores, values = 2 * random.standard_normal((2, n_items), np.float32)
    allowed = random.random(n_items) < 0.8
    items, weight = examples.draw_others(np.tile(scores, (2000, 1)), allowed, random)
    assert allowed[items].all()
    for each in (np.ones(n_items), np.exp(scores), values**2):
        estimate = (weight * each[items]).sum(axis=1).mean()
        assert estimate == pytest.approx(each[allowed].sum(), rel=0.02)


def test_a_small_catalogue_is_listed_whole():
    allowed = np.array([[True, False, True]])
    items, weight = examples.draw_others(np.zeros((1, 3), np.float32), allowed, rng())
    assert np.bincount(items[0], weight[0]).tolist() == [1, 0, 1]


@pytest.mark.parametrize("n_users", [22, 160])
def test_windows_widen_until_users_return_and_lessons_hold_only_what_came_later(n_users):
    data = planted(n_users=n_users, n_new=2, n_intervals=20)
    events, found = data.users.events, list(windows(data))
    assert len(found) > 3 and np.sum([later for _, later in found], axis=0).max() == 1
    for cutoff, later in found:
        past = data.earlier(cutoff)
        lesson = lesson_at(data, past, later, rng())
        assert events.time[later].min() >= past.timeline.as_of
        assert past.users.has_history[lesson.rows].sum() >= MIN_RETURNING
        assert not lesson.truth.multiply(past.users.matrix(data.n_items)[lesson.rows]).nnz
