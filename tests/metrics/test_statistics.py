import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import root_mean_squared_error

from recsys.metrics.statistics import compare, estimate

VALUES = np.random.default_rng(0).normal(1, 2, 400)
USERS = np.arange(400)


def test_the_interval_is_close_to_the_normal_one():
    found = estimate(VALUES, USERS)
    expected = stats.norm.interval(0.95, VALUES.mean(), stats.sem(VALUES))
    assert (found.low, found.high) == pytest.approx(expected, abs=0.03)


def test_repeating_a_users_lists_does_not_narrow_the_interval():
    repeated = estimate(np.tile(VALUES, 5), np.tile(USERS, 5))
    assert vars(repeated) == pytest.approx(vars(estimate(VALUES, USERS)))


def test_pairing_sees_a_small_steady_lead():
    difference = compare(VALUES + 0.01, VALUES, USERS).difference
    assert (difference.low, difference.high) == pytest.approx((0.01, 0.01))


def test_rmse_weighs_ratings_not_users():
    found = estimate(VALUES**2, np.minimum(USERS, 3), root=True)
    assert found.mean == pytest.approx(root_mean_squared_error(VALUES, 0 * VALUES))
