"""The rankers that train in torch, on a GPU against the CPU, on generated data."""

from functools import cache

import numpy as np
import pytest
import torch

from recsys.data.filters import NO_ITEM
from recsys.data.holdout import hold_out
from recsys.data.process_group import SINGLE_PROCESS
from recsys.models.base import Runtime, Start
from recsys.models.ranking import NIGHTLY_RANKERS, ranker_type
from recsys.models.ranking.validation import holdout_ndcg
from tests.models.ranking.planted import GROUPS, lists_for, planted, share_in_own_group

QUICK = {
    "unified": {"epochs": 2},
    "unified-paper": {"epochs": 5, "learning_rate": 0.01},
    "listwise-mf": {"dimensions": 8, "sweeps": 6},
    "time-lstm": {"max_steps": 40, "window": 8},
}
DATA = planted()
EXISTING = np.flatnonzero(DATA.users.has_history)

every_ranker = pytest.mark.parametrize("name", QUICK)
every_saved_ranker = pytest.mark.parametrize("name", [n for n in QUICK if n in NIGHTLY_RANKERS])


def unfitted(name, device, group=SINGLE_PROCESS):
    kind = ranker_type(name)
    return kind(kind.settings_type(**QUICK[name]), Runtime(device=device, group=group))


def night(name, device, data=DATA, start=None):
    """A ranker that was validated and then refitted, and its validation figure."""
    ranker, holdout = unfitted(name, device), hold_out(data, seed=0)
    checkpoint = ranker.fit(holdout.past, holdout, start)
    ndcg = holdout_ndcg(ranker, holdout).mean()
    ranker.refit(data, checkpoint, start)
    return ranker, ndcg


trained = cache(night)


def scores_of(ranker):
    return ranker.score(DATA.users, np.tile(np.arange(DATA.n_items), (DATA.n_users, 1)))


def taste_found(ranker):
    return share_in_own_group(lists_for(ranker, DATA, DATA.users.select(EXISTING))[0], EXISTING)


@every_ranker
def test_a_gpu_makes_lists_as_good(name, gpu):
    """Not the same lists: dropout draws other numbers there, and rounding errors grow."""
    (_, expected), (ranker, ndcg) = trained(name, "cpu"), trained(name, gpu)
    assert ndcg == pytest.approx(expected, rel=0.25)
    assert taste_found(ranker) > 2 / GROUPS


@every_ranker
def test_a_gpu_ranks_and_explains_for_users_with_and_without_a_history(name, gpu):
    ranker, users = trained(name, gpu)[0], DATA.users.select(np.array([0, DATA.n_users - 2]))
    lists, _ = lists_for(ranker, DATA, users)
    assert (lists != NO_ITEM).all()
    reasons = ranker.explain(users, lists)
    assert reasons is None or [len(row) for row in reasons] == [lists.shape[1]] * 2


def test_a_gpu_solves_for_the_same_factors(gpu):
    expected, found = (scores_of(trained("listwise-mf", device)[0]) for device in ("cpu", gpu))
    np.testing.assert_allclose(found, expected, atol=0.01)


@every_saved_ranker
def test_the_same_seed_gives_the_same_model(name, gpu):
    first, _ = trained(name, gpu)
    torch.rand(1, device=gpu)
    second, _ = night(name, gpu)
    np.testing.assert_equal(second.state_dict(), first.state_dict())
    np.testing.assert_array_equal(scores_of(second), scores_of(first))


@every_saved_ranker
def test_what_a_gpu_trained_scores_alike_on_either_device(name, gpu):
    ranker, _ = trained(name, gpu)
    for device in ("cpu", gpu):
        restored = unfitted(name, device)
        restored.load_state_dict(ranker.state_dict())
        np.testing.assert_allclose(scores_of(restored), scores_of(ranker), rtol=1e-3, atol=1e-3)


@every_saved_ranker
def test_a_gpu_goes_on_from_what_a_cpu_trained(name, gpu):
    champion, _ = night(name, "cpu", DATA.earlier(1))
    start = Start(champion.state_dict(), np.arange(DATA.n_users), np.arange(DATA.n_items))
    assert taste_found(night(name, gpu, start=start)[0]) > 2 / GROUPS
