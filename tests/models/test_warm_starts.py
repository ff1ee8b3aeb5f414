"""Models that go on from an earlier one's weights, on generated data."""

from dataclasses import replace

import numpy as np
import pytest

from recsys.data.holdout import hold_out
from recsys.data.policy import Repeats
from recsys.models.base import Runtime, Start
from recsys.models.ranking.listwise_mf.ranker import ListwiseMF
from recsys.models.ranking.listwise_mf.weights import ListwiseSettings
from recsys.models.ranking.unified.features.history import Activity
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.rating.rlt import Rlt, RltSettings
from tests.models.ranking.planted import lists_for, planted, share_in_own_group
from tests.models.rating import generated

DATA = replace(planted(n_intervals=10, per_user=20), further_repeats=(Repeats.ALLOW,))
QUICK = UnifiedSettings(epochs=2, cutoffs=3, profile_size=16, source_size=16)


def trained(ranker, data, arrays=None):
    """Also returns its weights at the moment of validation."""
    start = arrays and Start(arrays, np.arange(data.n_users), np.arange(data.n_items))
    holdout = hold_out(data, seed=0)
    checkpoint = ranker.fit(holdout.past, holdout, start)
    validated = ranker.state_dict()
    ranker.refit(data, checkpoint, start)
    return ranker, validated


def test_unified_validates_with_weights_that_never_saw_the_holdout_and_then_moves_a_little():
    champion, champion_validated = trained(Unified(QUICK), DATA.earlier(1))
    tonight, validated = trained(Unified(QUICK), DATA, champion.state_dict())
    key = "reranker.existing.shift"
    np.testing.assert_array_equal(validated[key], champion_validated[key])
    moved = np.linalg.norm(tonight.state_dict()[key] - champion.state_dict()[key])
    assert 0 < moved < 0.2 * np.linalg.norm(champion.state_dict()[key])
    assert len(tonight.curves["loss"]) == 1
    assert tonight.state_dict()["validated_until"] == champion.state_dict()["validated_until"]
    rows = np.arange(DATA.n_users - 1)
    assert share_in_own_group(lists_for(tonight, DATA, DATA.users.select(rows))[0], rows) > 0.9


def test_unified_starts_from_nothing_if_the_champion_saw_the_holdout():
    champion, _ = trained(Unified(QUICK), DATA)
    warm, _ = trained(Unified(QUICK), DATA.earlier(1), champion.state_dict())
    np.testing.assert_equal(
        warm.state_dict(), trained(Unified(QUICK), DATA.earlier(1))[0].state_dict()
    )


def test_unified_starts_from_nothing_if_the_champion_had_other_columns(monkeypatch):
    champion = trained(Unified(QUICK), DATA.earlier(1))[0].state_dict()
    monkeypatch.setattr(Activity, "columns", Activity.columns[::-1])
    assert len(trained(Unified(QUICK), DATA, champion)[0].curves["loss"]) > 1


def test_listwise_mf_validates_from_nothing_and_then_goes_on_from_the_champions_loss():
    settings = ListwiseSettings(dimensions=8, sweeps=6)
    cold, cold_validated = trained(ListwiseMF(settings), DATA)
    warm, validated = trained(ListwiseMF(settings), DATA, cold.state_dict())
    np.testing.assert_equal(validated, cold_validated)
    assert len(warm.curves["loss"]) == 2
    assert warm.curves["loss"][0] <= cold.curves["loss"][-1] < cold.curves["loss"][0]


def test_rlt_takes_renumbered_new_and_removed_users_in_fewer_sweeps():
    data, test = generated.planted()
    yesterday = data.ratings.where(data.ratings.user >= 10)
    columns = (data.n_users - yesterday.user, yesterday.item, yesterday.rating, yesterday.time)
    settings = RltSettings(rank=4, burn_in=3, sweeps=30)
    champion = Rlt(replace(settings, burn_in=16))
    champion.fit(generated.rating_data(*columns, shape=(data.n_users + 1, data.n_items)))
    earlier = np.where(np.arange(data.n_users) >= 10, data.n_users - np.arange(data.n_users), -1)
    cold, warm = Rlt(settings, Runtime(1)), Rlt(settings, Runtime(1))
    start = Start(champion.state_dict(), earlier, np.arange(data.n_items))
    errors = []
    for rater in (cold, warm):
        rater.fit(data, start if rater is warm else None)
        errors.append(generated.rmse(generated.predict(rater, data, test), test.rating))
    assert warm.curves["burn_in_train_rmse"][0] < 0.7 * cold.curves["burn_in_train_rmse"][0]
    assert len(warm.curves["stage_1_train_rmse"]) == 10
    assert errors[1] == pytest.approx(errors[0], rel=0.06)
