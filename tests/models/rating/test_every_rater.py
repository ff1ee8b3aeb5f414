"""The behaviour that every rater shares."""

from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from safetensors.numpy import load, save

from recsys.errors import TrainingError
from recsys.models.base import Range, Runtime
from recsys.models.rating import NIGHTLY_RATERS, RATERS, rater_type
from recsys.models.rating.base import UNKNOWN, Pairs
from tests.models.rating.generated import (
    every_pair,
    fitted,
    planted,
    predict,
    rating_data,
    rmse,
    tiny_data,
    with_values,
)

DATA, TEST = planted()
every_rater = pytest.mark.parametrize("name", RATERS)


@cache
def trained(name):
    return fitted(name, DATA)


def estimates(name, user, item):
    return predict(trained(name), DATA, Pairs(*map(np.array, np.broadcast_arrays(user, item))))


@every_rater
def test_learns_a_planted_matrix(name):
    assert TEST.rating.std() > 0.9
    # Item CF alone knows no item biases, and averages both camps when it runs out of one.
    limit = {"icf": 0.75, "hcf": 0.45}.get(name, 0.3)
    assert rmse(predict(trained(name), DATA, TEST), TEST.rating) < limit


@every_rater
def test_an_unknown_user_gets_each_items_level(name):
    ratings = DATA.ratings
    means = np.bincount(ratings.item, ratings.rating) / np.bincount(ratings.item)
    found = estimates(name, UNKNOWN, np.arange(len(means)))
    assert rmse(found, means) < 0.1 * means.std()


@every_rater
def test_an_unknown_item_gets_each_users_level(name):
    ratings = DATA.ratings
    means = np.bincount(ratings.user, ratings.rating) / np.bincount(ratings.user)
    found = estimates(name, np.arange(len(means)), UNKNOWN)
    assert rmse(found, means) < 0.2 * means.std()


@every_rater
def test_an_unknown_user_and_item_get_the_mean(name):
    assert estimates(name, [UNKNOWN], UNKNOWN) == pytest.approx(DATA.ratings.rating.mean())


@every_rater
def test_having_no_ratings_is_the_same_as_being_unknown(name):
    users, items = np.arange(DATA.n_users), np.arange(DATA.n_items)
    assert estimates(name, users[-1], items) == pytest.approx(estimates(name, UNKNOWN, items))
    assert estimates(name, users, items[-1]) == pytest.approx(estimates(name, users, UNKNOWN))


@every_rater
def test_an_empty_query_gets_an_empty_answer(name):
    found = estimates(name, np.zeros(0, np.int32), np.zeros(0, np.int32))
    assert (found.shape, found.dtype) == ((0,), np.float32)


@every_rater
@pytest.mark.parametrize(
    "data",
    [rating_data([1], [2], [4.0], time=[5.0]), with_values(DATA, np.full(len(DATA.ratings), 4.0))],
    ids=["one rating", "constant ratings"],
)
def test_a_single_value_is_predicted_everywhere(name, data):
    assert (predict(fitted(name, data), data, every_pair(data)) == 4).all()


@every_rater
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 100), (-10, -2), (1e6, 5e6)])
def test_the_scale_changes_only_the_units(name, low, high):
    step = (high - low) / 4
    data = with_values(DATA, low + (DATA.ratings.rating - 1) * step)
    stars = (predict(fitted(name, data), data, TEST) - low) / step + 1
    assert stars == pytest.approx(predict(trained(name), DATA, TEST), abs=0.02)


@every_rater
@settings(max_examples=10)
@given(data=tiny_data())
def test_estimates_are_float32_and_within_the_scale(name, data):
    found, ratings = predict(fitted(name, data), data, every_pair(data)), data.ratings.rating
    assert found.dtype == np.float32
    assert ((ratings.min() <= found) & (found <= ratings.max())).all()


@every_rater
def test_the_seed_decides_the_result(name):
    first, again, other = (predict(fitted(name, DATA, seed), DATA, TEST) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.array_equal(first, other) == (name == "icf")


@every_rater
def test_a_prediction_does_not_depend_on_other_users(name):
    rater, mine = trained(name), TEST.user == 7
    alone = replace(DATA, ratings=DATA.ratings.where(DATA.ratings.user == 7))
    assert np.array_equal(predict(rater, alone, TEST.where(mine)), predict(rater, DATA, TEST)[mine])


@every_rater
def test_fitting_leaves_the_data_alone(name):
    data, _ = planted()
    fitted(name, data)
    np.testing.assert_equal(asdict(data), asdict(planted()[0]))


@pytest.mark.parametrize("name", NIGHTLY_RATERS)
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("stages", [1, 2, 3])
def test_a_restored_rater_predicts_exactly_the_same(name, timed, stages):
    data = replace(DATA, timed=timed)
    rater = fitted(name, data, stages=stages)
    restored = rater_type(name)(rater.settings)
    restored.load_state_dict(load(save(rater.state_dict())))
    for rows in (TEST, every_pair(data)):
        assert np.array_equal(predict(restored, data, rows), predict(rater, data, rows))


@pytest.mark.parametrize("name", NIGHTLY_RATERS)
def test_what_is_saved_does_not_grow_with_the_ratings(name):
    fewer = replace(DATA, ratings=DATA.ratings.where(np.arange(len(DATA.ratings)) % 3 == 0))
    small, large = (fitted(name, data, stages=2).state_dict() for data in (fewer, DATA))
    assert {key: a.shape for key, a in small.items()} == {key: a.shape for key, a in large.items()}


@pytest.mark.parametrize("name", NIGHTLY_RATERS)
def test_training_reports_progress_and_curves(name):
    reports = []
    runtime = Runtime(progress=lambda *report: reports.append(report))
    rater = rater_type(name)(trained(name).settings, runtime)
    rater.fit(DATA)
    finished = {label for label, done, total in reports if done == total}
    assert "Rating stage 1" in finished
    assert finished == {label for label, _, _ in reports}
    assert 0.1 < rater.curves["stage_1_train_rmse"][-1] < 0.4


@every_rater
def test_the_search_space_holds_valid_settings(name):
    kind = rater_type(name)
    assert kind.search_space
    for key, values in kind.search_space.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            assert getattr(kind.settings_type(**{key: value}), key) == value


@every_rater
def test_negative_settings_are_refused_by_name(name):
    kind = rater_type(name)
    for key, default in asdict(kind.settings_type()).items():
        if not isinstance(default, bool):
            with pytest.raises(ValueError, match=key):
                kind.settings_type(**{key: -1})


@every_rater
def test_bad_data_gets_a_clear_error(name):
    with pytest.raises(TrainingError, match="no ratings"):
        fitted(name, rating_data([], [], [], shape=(2, 2)))
    with pytest.raises(TrainingError, match="finite"):
        fitted(name, rating_data([0, 1], [0, 0], [1, np.nan]))
    with pytest.raises(ValueError, match="sorted by user"):
        fitted(name, replace(DATA, ratings=DATA.ratings.where(np.arange(200)[::-1])))


@every_rater
def test_a_bad_query_gets_a_clear_error(name):
    with pytest.raises(ValueError, match="item number"):
        estimates(name, [0], DATA.n_items)
    with pytest.raises(ValueError, match="user number"):
        estimates(name, [-2], 0)
    with pytest.raises(ValueError, match="time"):
        predict(trained(name), DATA, replace(TEST, time=TEST.time * np.inf))
    with pytest.raises(ValueError, match="neighbours"):
        predict(
            trained(name), replace(DATA, neighbours=rating_data([0], [0], [1]).neighbours), TEST
        )
