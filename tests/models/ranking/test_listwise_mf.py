from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from recsys.data.snapshot import STRANGER
from recsys.models.ranking.base import Basis, NearItems, Popular, Repeat
from recsys.models.ranking.listwise_mf import least_squares, least_squares_torch
from recsys.models.ranking.listwise_mf.least_squares import CompiledSolver, eigenbasis
from recsys.models.ranking.listwise_mf.least_squares_torch import TorchSolver
from recsys.models.ranking.listwise_mf.ranker import ListwiseMF
from recsys.models.ranking.listwise_mf.weights import ListwiseSettings, Weighting
from tests.models.ranking.planted import group_of, lists_for, planted, snapshot_of

DATA = planted(time=False, sources=0, topics=False)


def fit(data=DATA, **settings):
    ranker = ListwiseMF(ListwiseSettings(**settings))
    ranker.fit(data)
    return ranker


def stranger(*events):
    """One user, from pairs of (item, weight)."""
    users = snapshot_of([(0, item, 0, weight) for item, weight in events], 1, DATA.n_items).users
    return replace(users, index=np.array([STRANGER], np.int32))


def problem(settings, weighted=False):
    """Users of very different sizes, the first without events, and random factors."""
    random = np.random.default_rng(0)
    chosen = random.random((30, 20)) < np.linspace(0.2, 0.7, 30)[:, None]
    chosen[0] = False
    values = chosen * random.uniform(0.2, 9, chosen.shape) if weighted else chosen
    interest = sparse.csr_array(values.astype(np.float32))
    weighting = Weighting.of(interest, settings)
    users, items = (random.normal(0, 0.5, (size, 6)).astype(np.float32) for size in chosen.shape)
    return chosen, weighting, weighting.side(interest, settings), users, items


def test_the_published_weights_give_the_papers_loss_means_and_variances():
    chosen, weighting, side, users, items = problem(ListwiseSettings(published=True))
    scores = users @ items.T
    of_users = [
        (row[own].mean(), row[~own].mean(), row[own].var(), row[~own].var())
        for row, own in zip(scores[1:], chosen[1:], strict=True)
    ]
    losses = [(1 - mu_i) ** 2 + mu_j**2 + var_i + var_j for mu_i, mu_j, var_i, var_j in of_users]

    measured = weighting.measure(replace(side, ridge=0), users, items)
    assert measured.pop("loss") == pytest.approx(np.mean(losses), rel=1e-4)
    np.testing.assert_allclose(list(measured.values()), np.mean(of_users, axis=0), atol=1e-5)


def test_without_balancing_the_weights_are_those_of_implicit_als():
    settings = ListwiseSettings(user_balance=0, class_balance=0, negative_weight=0.5)
    chosen, _, side, _, _ = problem(settings)
    density = chosen[1:].mean()
    np.testing.assert_allclose(side.positive.data, 1, rtol=1e-6)
    np.testing.assert_allclose(side.row_weight, 0.5 * density / (1 - density), rtol=1e-6)


@pytest.mark.parametrize("for_items", [False, True])
@pytest.mark.parametrize("solver", [CompiledSolver, lambda side: TorchSolver(side, "cpu")])
def test_solvers_reach_the_dense_weighted_least_squares_solution(solver, for_items):
    chosen, _, side, own, other = problem(ListwiseSettings(), weighted=True)
    weights = np.where(chosen, side.positive.toarray(), side.row_weight[:, None])
    if for_items:
        side, chosen, weights, own, other = side.transposed(), chosen.T, weights.T, other, own
    spectrum, rotation = eigenbasis(other, side.column_weight)
    other = other @ rotation
    expected = [
        np.linalg.solve(other.T * weight @ other + side.ridge * np.eye(6), other.T * weight @ goal)
        for weight, goal in zip(weights, chosen, strict=True)
    ]
    solver(side).improve(own, other, spectrum, steps=30)
    np.testing.assert_allclose(own, expected, atol=1e-4)


def test_a_fit_in_torch_or_on_more_threads_matches_the_compiled_one(monkeypatch):
    expected = fit().score_all(DATA.users, None)
    monkeypatch.setattr(least_squares, "PAIRS_PER_TASK", 300)
    monkeypatch.setattr(least_squares_torch, "PAIRS_PER_BLOCK", 300)

    monkeypatch.setattr(ListwiseMF, "_solver", lambda self, side: CompiledSolver(side, threads=3))
    np.testing.assert_array_equal(fit().score_all(DATA.users, None), expected)
    monkeypatch.setattr(ListwiseMF, "_solver", lambda self, side: TorchSolver(side, "cpu"))
    np.testing.assert_allclose(fit().score_all(DATA.users, None), expected, atol=1e-3)


def test_the_loss_falls_with_every_sweep_and_the_classes_part():
    curves = fit(sweeps=6).curves
    assert len(curves["loss"]) == 6 and (np.diff(curves["loss"]) < 0).all()
    assert curves["positive_mean"][-1] > 2 * curves["negative_mean"][-1] > 0


def test_a_stranger_with_items_is_folded_in():
    lists, basis = lists_for(fit(), DATA, stranger((2, 1), (6, 1), (10, 1)))
    assert basis.tolist() == [Basis.HISTORY]
    assert (group_of(lists) == 2).all()


@pytest.mark.parametrize("favourite", [2, 3])
def test_heavier_events_decide_the_list(favourite):
    events = [(item, 20 if group_of(item) == favourite else 0.2) for item in (2, 3, 6, 7, 10, 11)]
    lists, _ = lists_for(fit(), DATA, stranger(*events))
    assert (group_of(lists) == favourite).all()


def test_the_unit_of_event_weights_has_no_effect():
    events = replace(DATA.users.events, weight=DATA.users.events.weight * 1000)
    scaled = replace(DATA, users=replace(DATA.users, events=events))
    np.testing.assert_allclose(
        fit(scaled).score_all(scaled.users, None), fit().score_all(DATA.users, None), atol=1e-4
    )


def test_disliked_and_unlearned_items_leave_a_user_to_the_fallback():
    ranker = fit(DATA.with_events(DATA.users.events.item != 5))
    assert ranker.basis(stranger((2, 0), (5, 1))).tolist() == [Basis.POPULAR]


def test_data_in_which_nothing_was_liked_still_gives_lists():
    data = snapshot_of([(0, 0, 0, 0), (1, 1, 0, 0)], 2, 3)
    lists, _ = lists_for(fit(data), data, data.users, n=2)
    assert lists.tolist() == [[1, 2], [0, 2]]


def test_contributions_add_up_to_the_score_and_the_largest_are_the_reason():
    ranker, user = fit(), stranger((2, 1), (3, 2), (6, 1), (7, 1))
    items = np.array([14, 15])
    parts = ranker.contributions(ranker.side_of(user), 0, items)
    np.testing.assert_allclose(parts.sum(axis=1), ranker.score_all(user, None)[0, items], atol=1e-5)

    reasons = ranker.explain(user, np.array([[14, 15, -1]]))[0]
    assert set(reasons[0].items[:2]) == {2, 6}
    assert reasons[1:] == [NearItems(15, (3, 7)), Popular()]
    assert ranker.explain(user, np.array([[3]])) == [[Repeat()]]


@pytest.mark.parametrize("bad", [{"sweeps": 0}, {"regularization": 0}, {"user_balance": 1.5}])
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ListwiseSettings(**bad)
