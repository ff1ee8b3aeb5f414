"""The default ranker's fast parts, against slow and literal readings of what they compute."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.data.filters import NO_ITEM
from recsys.data.process_group import SINGLE_PROCESS
from recsys.data.snapshot import Timeline
from recsys.models.ranking.unified import examples, sparse_rows
from recsys.models.ranking.unified.features.history import Rhythm
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.splits import MIN_RETURNING, Split, windows
from recsys.models.ranking.unified.tables import ease, item_to_item, source_items
from recsys.models.ranking.unified.tables.item_to_item import FollowTable, JaccardTable
from recsys.models.ranking.unified.tables.projection import Projection, unit
from recsys.models.ranking.unified.tables.tastes import (
    BRIDGE_PENALTY,
    FOLDS,
    PRIOR_MASS,
    RIDGE,
    ItemCentroids,
    cross_bridges,
    fit_bridges,
    fold_of,
)
from recsys.models.ranking.unified.tables.trends import HALF_LIVES, PRIOR_COUNT, ItemTrends
from tests.models.ranking.planted import AS_OF, planted, snapshot_of, weekly
from tests.models.ranking.unified.contexts import context_of

DATA = planted(sources=2)


def rng(seed=0):
    return np.random.default_rng(seed)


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
    np.testing.assert_array_equal(matrix.toarray(), dense)
    products = sparse_rows.products(matrix, matrix, every_item(5, 5))
    np.testing.assert_array_equal(products, dense @ dense.T)
    scaled = sparse_rows.unit_rows(matrix).toarray()
    np.testing.assert_allclose(scaled, unit(np.log1p(dense)), atol=1e-6)


@given(st.integers(0, 1000), st.integers(1, 60))
def test_pair_values_agree_with_dense_arithmetic(seed, n):
    random, n_items = rng(seed), 150
    row, item = np.sort(random.integers(1, 5, size=400)), random.integers(n_items, size=400)
    values, dense = random.integers(-1, 9, size=(400, 2)), np.zeros((6, n_items, 2))
    np.add.at(dense, (row, item), values)
    pairs = PairValues.summed(row, item, values, 6)
    wanted = random.integers(n_items, size=(6, n))
    np.testing.assert_array_equal(pairs.at(wanted), dense[np.arange(6)[:, None], wanted])

    table = random.poisson(0.05, (n_items, n_items)).astype(np.float32)
    spread = pairs.through(sparse.csr_array(table)).at(every_item(6, n_items))
    np.testing.assert_array_equal(spread, np.einsum("uic,ij->ujc", dense, table))

    order = np.argsort(-dense[:, :, 0], axis=1, kind="stable")[:, :n]
    is_positive = np.take_along_axis(dense[:, :, 0], order, axis=1) > 0
    best = pairs.best(pairs.values[:, 0], n)
    np.testing.assert_array_equal(best, np.where(is_positive, order, NO_ITEM))


@pytest.mark.parametrize("at_once", [5, 50, 5000])
def test_the_follow_table_is_its_definition(monkeypatch, at_once):
    monkeypatch.setattr(item_to_item, "EVENTS_AT_ONCE", at_once)
    data, m = planted(n_users=30, n_items=40, n_new=0), item_to_item
    events, literal = data.users.events, np.zeros((40, 40))
    for first, second in combinations(range(len(events)), 2):
        if events.user[first] == events.user[second] and second - first <= m.SPAN:
            gap, age = (
                (events.time[second] - events.time[first]) / 7,
                (AS_OF - events.time[second]) / 7,
            )
            weight = (m.GAP_FLOOR + 1 / (1 + gap / m.GAP_SCALE)) / np.sqrt(second - first)
            weight *= m.AGE_FLOOR + 1 / (1 + (age / m.AGE_SCALE) ** 2)
            literal[events.item[first], events.item[second]] += weight
            literal[events.item[second], events.item[first]] += weight * m.BACKWARDS
    literal /= literal.sum(axis=1, keepdims=True) + m.PRIOR_WEIGHT
    np.testing.assert_allclose(
        FollowTable.fit(context_of(data)).table.toarray(), literal, atol=1e-4
    )


@pytest.mark.parametrize("kind", [FollowTable, JaccardTable])
def test_the_rows_asked_for_are_those_of_the_whole_table(kind):
    context, asked = context_of(DATA), np.arange(3, DATA.n_items, 7)
    whole, part = (kind.fit(each).table for each in (context, context.at(DATA, asked, rng())))
    assert part.nnz == whole[asked].nnz > 0 and not (part[asked] != whole[asked]).nnz


@pytest.mark.parametrize("rows_at_once", [2, 9, 100])
def test_a_full_size_projection_keeps_the_cosines_apart_from_the_mean(monkeypatch, rows_at_once):
    monkeypatch.setattr(
        "recsys.models.ranking.unified.tables.projection.ROWS_AT_ONCE", rows_at_once
    )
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
    folds, strangers = fold_of(DATA.users), DATA.users.select(np.arange(20, 60)).as_new()
    np.testing.assert_array_equal(fold_of(strangers), folds[20:60])
    assert len(set(folds)) == FOLDS


def test_the_excess_of_adopters_follows_a_ridge_regression_on_profiles():
    profiles = unit(rng().normal(size=(30, 4))).astype(np.float32)
    adopted = (rng(1).random((6, 30)) < 0.3).astype(np.float32)
    adopted[0] = 1
    centroids = ItemCentroids.fit(profiles, [sparse.csr_array(adopted.T)] * 2)
    found = centroids.matches(profiles[:1], every_item(1, 6))[0]

    gram = profiles.T @ profiles + 30 * RIDGE / 4 * np.eye(4)
    say = profiles @ np.linalg.solve(gram, profiles[0])
    excess = adopted @ say / np.sqrt(np.mean(say**2))
    np.testing.assert_allclose(
        found[:, 5], np.sign(excess) * ((1 + abs(excess)) ** 0.25 - 1), atol=1e-4
    )
    np.testing.assert_allclose(found[:, 3], excess / (adopted.sum(axis=1) + PRIOR_MASS), atol=1e-4)


def test_trends_set_the_launch_day_apart_and_ignore_low_ratings():
    launch = AS_OF - 28
    rows = [(0, 0, launch), (1, 0, launch), (2, 0, AS_OF - 14), (3, 0, AS_OF - 7, 0)]
    data = snapshot_of(rows, 4, 1, weekly(5))
    trends = ItemTrends.fit(context_of(data))
    names = ("launch_ever", "count_recent", "all_ever")
    counts = [np.exp(trends[name][0]) - PRIOR_COUNT for name in names]
    assert counts == pytest.approx([2, 0.5, 3], abs=1e-5)


@pytest.mark.parametrize("scale", ["short", "days", "hours", "now", "instant"])
def test_an_event_counts_half_after_a_half_life_however_short(scale):
    rows = [(user, 0, AS_OF - 7 * HALF_LIVES[scale]) for user in range(100)]
    trends = ItemTrends.fit(context_of(snapshot_of(rows, 100, 1, weekly(5))))
    assert trends.counts(f"all_{scale}") == pytest.approx([50], rel=1e-3)


def test_trends_tell_regulars_from_passers_by_and_first_purchases_from_repeats():
    rows = [(0, 0, AS_OF - days) for days in (1, 8, 15)]
    rows += [(user, 1, AS_OF - days) for user, days in enumerate((1, 8, 15), start=1)]
    trends = ItemTrends.fit(context_of(snapshot_of(rows, 4, 2, weekly(5))))
    first, regular = trends.counts("first_long"), trends.counts("regular_recent")
    assert first[1] > 3 * first[0] > 2 and regular[0] > 2 and regular[1] < 1e-6


def test_the_rhythm_of_a_weekly_purchase():
    rows = [(0, 0, AS_OF - days) for days in (14, 21, 28)] + [(0, 1, AS_OF - 3)]
    users = context_of(snapshot_of(rows, 1, 3, weekly(5))).sample
    weekly_item, once, never = Rhythm().compute(users, every_item(1, 3))[0]
    found = dict(zip(Rhythm.columns, weekly_item, strict=True))
    expected = {"days": np.log(3), "gap": 1 + np.log(1.02), "due": np.log(2.5 / 1.1)}
    expected |= {"visits_since": 3 - np.log(2), "rate": np.sqrt(3 / 6)}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert once[0] == 1 and once[Rhythm.columns.index("due")] == 0 and not never.any()


def test_the_ease_table_is_a_ridge_regression_of_each_item_on_the_others():
    data = planted(n_users=60, n_items=30, n_new=0, per_user=6, sources=0, topics=False)
    context = context_of(data)
    table = ease.EaseTable.fit(context)
    chosen, n = data.users.matrix(30).toarray()[:, table.items], len(table.items)
    sizes = chosen.sum(axis=1, keepdims=True) + ease.PRIOR_USERS
    rows = chosen * (sizes.mean() / sizes) ** 0.25
    penalty, literal = ease.MIN_PENALTY + ease.PENALTY * (rows**2).sum() / n, np.zeros((n, n))
    for item in range(n):
        others = np.arange(n) != item
        gram = rows[:, others].T @ rows[:, others] + penalty * np.eye(n - 1)
        literal[others, item] = np.linalg.solve(gram, rows[:, others].T @ rows[:, item])
    literal /= 5 * np.abs(literal).mean()
    np.testing.assert_allclose(table.weights[:, 0, :n], literal, atol=1e-3)
    scores = table.at(context.sample, np.tile(table.items, (60, 1)))[:, :, 0]
    np.testing.assert_allclose(scores, unit(chosen) @ literal, atol=2e-3)


def test_items_beyond_the_ease_tables_size_have_no_weights(monkeypatch):
    monkeypatch.setattr(ease, "MAX_ITEMS", 20)
    context = context_of(DATA)
    table = ease.EaseTable.fit(context)
    scores = table.at(context.sample, every_item(DATA.n_users, DATA.n_items))
    assert set(np.flatnonzero(scores.any(axis=(0, 2)))) == set(table.items)
    assert table.weights.shape == (20, 2, 21)


def test_the_source_item_table_is_the_same_in_blocks_of_terms(monkeypatch):
    whole = source_items.SourceItemTable.fit(context_of(DATA)).table
    monkeypatch.setattr(source_items, "TERMS_AT_ONCE", 7)
    assert whole.nnz and not (source_items.SourceItemTable.fit(context_of(DATA)).table != whole).nnz


def test_rows_from_before_the_history_are_no_dislikes():
    rows = [(user, item, AS_OF - 5) for user in range(10) for item in (0, 1, 2)]
    rows += [
        (user, item, AS_OF - days, 0) for user in range(10, 40) for item, days in [(1, 99), (2, 4)]
    ]
    shares = ItemTrends.fit(context_of(snapshot_of(rows, 40, 3, weekly(3))))["liked_share"]
    assert shares[0] == shares[1] == pytest.approx(0, abs=1e-6) and shares[2] < -1


def test_a_heavy_users_recent_items_are_the_last_and_among_ties_the_weightiest_or_any():
    rows = [(0, item, AS_OF - 1 - item // 2) for item in range(200)]
    rows += [(1, item, AS_OF - 1, 1 + 9 * (item < 10)) for item in range(200)]
    data = snapshot_of(rows, 2, 200, weekly(3))
    recent = context_of(data).sample.recent
    timed, tied = np.split(recent.items, recent.starts[1:2])
    assert sorted(timed) == list(range(64))
    assert len(tied) == 64 and set(tied) > set(range(10)) and 70 < tied.mean() < 110


def test_trends_are_the_same_in_blocks_of_users(monkeypatch):
    whole = ItemTrends.fit(context_of(DATA)).values
    monkeypatch.setattr("recsys.models.ranking.unified.components.WHOLE_EVENTS", 300)
    for module in ("components", "tables.trends"):
        monkeypatch.setattr(f"recsys.models.ranking.unified.{module}.EVENTS_AT_ONCE", 300)
    np.testing.assert_allclose(ItemTrends.fit(context_of(DATA)).values, whole, atol=1e-5)


def test_the_unit_of_the_weights_does_not_matter():
    events = DATA.users.events
    in_cents = replace(DATA.users, events=replace(events, weight=100 * events.weight))
    usual, scaled = (
        ItemTrends.fit(context_of(replace(DATA, users=each))) for each in (DATA.users, in_cents)
    )
    np.testing.assert_allclose(scaled.values, usual.values, atol=1e-6)


@pytest.mark.parametrize(("n", "share"), [(5, 0.5), (60, 0.1), (200, 0.02), (200, 0.3)])
def test_sampled_places_stand_for_all_the_hits_and_all_the_misses(n, share):
    values, is_hit = rng().random(n), np.tile(rng(1).random(n) < share, (2000, 1))
    places, *weights = examples.sampled_places(
        is_hit, ~is_hit, examples.Lots.drawn(*is_hit.shape, rng())
    )
    for weight, kept in zip(weights, (is_hit[0], ~is_hit[0]), strict=True):
        estimate = (weight * values[places]).sum(axis=1).mean()
        assert estimate == pytest.approx(values[kept].sum(), rel=0.01)


@pytest.mark.parametrize("n_users", [22, 160])
def test_windows_widen_until_users_return_and_splits_hold_only_what_came_later(n_users):
    data = planted(n_users=n_users, n_new=2, n_intervals=20)
    events, found = data.users.events, list(windows(data, SINGLE_PROCESS))
    assert len(found) > 3 and np.sum([each.events(data) for each in found], axis=0).max() == 1
    for window in found:
        split = Split.at(data, window, rng(), SINGLE_PROCESS).choices
        past = split.past
        assert events.time[window.events(data)].min() >= past.timeline.as_of
        assert window.users >= past.users.has_history[split.rows].sum() >= MIN_RETURNING - 2
        assert not split.truth.multiply(past.users.matrix(data.n_items)[split.rows]).nnz


def test_a_past_cutoffs_sample_does_not_tell_who_comes_back():
    rows = [(user, 0, AS_OF - 10) for user in range(20_000)]
    rows += [(user, 1, AS_OF - 1) for user in range(2000)]
    data = snapshot_of(rows, 20_000, 2, weekly(3))
    sampled = context_of(data).at(data.earlier(1), np.arange(2), rng()).sampled
    assert sampled[:2000].mean() == pytest.approx(sampled[2000:].mean(), abs=0.03)
    assert sampled.mean() < 0.2


def test_a_source_term_of_one_user_has_no_row():
    terms = DATA.users.terms
    rare = replace(DATA.users, terms=terms.where((terms.feature != 0) | (terms.user == 0)))
    table = source_items.SourceItemTable.fit(context_of(replace(DATA, users=rare))).table
    sizes = np.diff(table.indptr)
    assert sizes[0] == 0 < sizes[1]


def test_a_stray_old_row_adds_no_windows():
    rows = [(user, day, AS_OF - day) for user in range(20) for day in (1, 2, 3)] + [(0, 0, 5)]
    daily = Timeline(AS_OF - np.arange(10_000.0))
    found = windows(snapshot_of(rows, 20, 4, daily), SINGLE_PROCESS)
    assert [tuple(each) for each in found] == [(1, 0, 20), (2, 1, 20)]


def test_cold_lists_have_only_items_whose_events_are_hidden_and_that_the_user_never_touched():
    data = planted(n_users=300)
    warm = Split.at(data, next(windows(data, SINGLE_PROCESS)), rng(), SINGLE_PROCESS)
    cold = warm.with_cold_items(rng(), SINGLE_PROCESS)
    rows, truth = cold.choices.rows, cold.choices.truth
    assert len(rows) > 30 and cold.available[truth.indices].all()
    assert not cold.available[cold.choices.past.users.events.item].any()
    had = warm.choices.past.users.matrix(data.n_items)[rows].toarray() > 0
    assert not (cold.choices.allowed(np.arange(len(rows))).dense() & had).any()
