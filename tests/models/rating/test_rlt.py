import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from recsys.models.base import Start
from recsys.models.rating.rlt import Rlt, RltSettings
from recsys.training.rating import train_rater
from tests.models.rating.generated import fitted, planted, predict, rmse, split, with_values

SHAPE = (200, 80)


def error(rater, data, test):
    return rmse(predict(rater, data, test), test.rating)


def four_days(random):
    return 19000 + 30 * random.integers(0, 4, SHAPE)


def test_the_local_stage_finds_what_few_factors_cannot():
    """Items come in series of five, which a user rates together and alike."""
    random = np.random.default_rng(0)
    taste = random.normal(size=(200, 40)).repeat(5, axis=1)
    data, test = split(taste, (random.random((200, 40)) < 0.2).repeat(5, axis=1))
    one, two = (fitted("rlt", data, rank=2, stages=stages) for stages in (1, 2))
    assert (one.local_weight, two.local_weight > 0.8) == (0, True)
    assert error(two, data, test) < 0.5 * error(one, data, test)


def test_the_third_stage_finds_factors_that_the_first_had_no_room_for():
    random = np.random.default_rng(0)
    taste = random.normal(size=(SHAPE[0], 4)) @ random.normal(size=(4, SHAPE[1]))
    data, test = split(taste, random.random(SHAPE) < 0.7)
    two, three = (fitted("rlt", data, rank=1, stages=stages) for stages in (2, 3))
    assert error(three, data, test) < 0.5 * error(two, data, test)
    restored = Rlt(three.settings)
    restored.load_state_dict(three.state_dict())
    assert np.array_equal(predict(restored, data, test), predict(three, data, test))


def test_stages_that_find_only_noise_get_no_weight():
    random = np.random.default_rng(0)
    data, _ = split(random.normal(size=SHAPE), random.random(SHAPE) < 0.5)
    rater = fitted("rlt", data)
    assert (rater.local_weight, rater.third_weight) == (0, 0)
    assert not any(key.startswith("third") for key in rater.state_dict())


def moods():
    random = np.random.default_rng(0)
    day = four_days(random)
    mood = np.take_along_axis(random.normal(size=(SHAPE[0], 4)), (day - 19000) // 30, axis=1)
    return split(mood + random.normal(0, 0.2, SHAPE), random.random(SHAPE) < 0.6, day)


def test_a_users_mood_on_a_day_is_learned():
    data, test = moods()
    assert error(fitted("rlt", data), data, test) < 0.3
    assert error(fitted("rlt", data, time_effects=False), data, test) > 0.7


def test_each_items_trend_is_learned():
    random = np.random.default_rng(0)
    day, trend = four_days(random), random.normal(size=SHAPE[1])
    matrix = trend * (day - 19045) / 45 + random.normal(0, 0.2, SHAPE)
    data, test = split(matrix, random.random(SHAPE) < 0.6, day)
    assert error(fitted("rlt", data), data, test) < 0.5 * test.rating.std()


@pytest.mark.parametrize("shift", [None, np.nan, 91, -91])
def test_without_a_time_in_the_users_own_days_it_is_as_if_time_effects_were_off(shift):
    data, test = moods()
    asked = replace(test, time=None if shift is None else test.time + shift)
    on, off = (fitted("rlt", data, time_effects=each) for each in (True, False))
    assert np.array_equal(predict(on, data, asked), predict(off, data, asked))


def test_the_time_stage_is_saved_and_carried_into_a_warm_start():
    data, test = moods()
    rater = fitted("rlt", data)
    restored, warm = Rlt(rater.settings), Rlt(rater.settings)
    restored.load_state_dict(rater.state_dict())
    assert np.array_equal(predict(restored, data, test), predict(rater, data, test))
    start = Start(rater.state_dict(), np.arange(data.n_users), np.arange(data.n_items))
    warm.fit(data, start)
    assert error(warm, data, test) < 0.35


def test_a_warm_night_that_validates_its_burn_in_keeps_the_time_stage(monkeypatch):
    monkeypatch.setattr("recsys.models.rating.rlt.RATINGS_TO_VALIDATE_THE_BURN_IN", 0)
    data, test = moods()
    live, warm = fitted("rlt", data), Rlt(RltSettings(4, 8, 9))
    start = Start(live.state_dict(), np.arange(data.n_users), np.arange(data.n_items))
    cold = train_rater(Rlt(warm.settings), data, validate=True)
    assert train_rater(warm, data, validate=True, start=start) == cold
    assert warm.time_weight == live.time_weight and error(warm, data, test) < 0.35
    assert len(warm.curves["stage_1_train_rmse"]) == 3
    assert "time_stage_trial_train_rmse" not in warm.curves


def test_validation_is_not_told_the_times():
    data, _ = moods()
    on, off = (Rlt(RltSettings(4, 8, 8, time_effects=each)) for each in (True, False))
    assert train_rater(on, data, validate=True) == train_rater(off, data, validate=True)


def test_a_validated_burn_in_never_sees_the_held_ratings_and_the_fit_then_does(monkeypatch):
    monkeypatch.setattr("recsys.models.rating.rlt.RATINGS_TO_VALIDATE_THE_BURN_IN", 0)
    data, test = planted()
    ratings, random = data.ratings, np.random.default_rng(1)
    held = (random.random(len(ratings)) < 0.1) & (ratings.rating > 1) & (ratings.rating < 5)
    lonely = (ratings.user == 7) | (ratings.item == 3)  # all of whose ratings are held

    def validated(data):
        rater = Rlt(RltSettings(4, 8, 8))
        return rater, rater.fit_validated(data, held | lonely)

    rater, predicted = validated(data)
    upside_down = np.where(held & ~lonely, 6 - ratings.rating, ratings.rating)
    misled, blind = validated(with_values(data, upside_down))
    np.testing.assert_array_equal(blind, predicted)
    truth, is_lonely = ratings.rating[held | lonely], lonely[held | lonely]
    assert rmse(predicted[~is_lonely], truth[~is_lonely]) < 0.3
    assert rmse(predicted[is_lonely], truth[is_lonely]) > 0.7
    assert error(rater, data, ratings.where(lonely)) < 0.3
    assert error(rater, data, test) == pytest.approx(error(fitted("rlt", data), data, test), 0.05)
    assert error(misled, data, test) > 1.2 * error(rater, data, test)
    assert len(rater.curves["burn_in_train_rmse"]) == 8


def test_data_without_time_ignores_the_time_of_a_query():
    data, test = planted(timed=False)
    rater, later = fitted("rlt", data), replace(test, time=test.time + 50)
    assert np.array_equal(predict(rater, data, test), predict(rater, data, later))


def test_ratings_without_noise_do_not_break_the_sampler():
    random = np.random.default_rng(0)
    matrix = np.outer(random.integers(0, 2, SHAPE[0]), random.integers(0, 2, SHAPE[1]))
    data, test = split(matrix, random.random(SHAPE) < 0.8, np.full(SHAPE, 19000))
    assert error(fitted("rlt", data, sweeps=40), data, test) < 0.02


def test_prediction_does_not_need_torch():
    code = "import sys, recsys.models.rating.rlt; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
