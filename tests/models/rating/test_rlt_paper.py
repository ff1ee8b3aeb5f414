"""How the published models are put together from their parts."""

import numpy as np
import pytest

from recsys.models.rating.item_cf import neighbour_average
from recsys.models.rating.rows import minus, pairs_of
from tests.models.rating.generated import fitted, planted, predict, rmse

DATA, TEST = planted()


@pytest.mark.parametrize(
    ("name", "settings", "base"), [("rlt-paper", {"stages": 2}, "svdpp"), ("rt", {}, "pmf")]
)
def test_the_second_stage_adds_the_neighbours_residuals(name, settings, base):
    factors, ratings, pairs = fitted(base, DATA).first, DATA.ratings, pairs_of(TEST)
    left = minus(ratings, factors.predict(pairs_of(ratings), ratings))
    total = factors.predict(pairs, ratings) + neighbour_average(pairs, left, DATA.neighbours, 20)
    found = predict(fitted(name, DATA, **settings), DATA, TEST)
    assert found == pytest.approx(total.clip(1, 5), abs=1e-5)


def test_one_stage_is_svdpp():
    one, svdpp = fitted("rlt-paper", DATA, stages=1), fitted("svdpp", DATA)
    assert np.array_equal(predict(one, DATA, TEST), predict(svdpp, DATA, TEST))


def test_the_third_stage_learns_what_two_leave():
    slow = {"epochs": 2, "learning_rate": 0.01}
    two, three = (fitted("rlt-paper", DATA, stages=stages, **slow) for stages in (2, 3))
    errors = [rmse(predict(rater, DATA, TEST), TEST.rating) for rater in (two, three)]
    assert errors[1] < errors[0]
    assert three.curves["stage_3_train_rmse"][0] < 0.8 * three.curves["stage_1_train_rmse"][-1]


def test_hcf_is_the_mean_of_pmf_and_icf():
    hcf, pmf, icf = (predict(fitted(name, DATA), DATA, TEST) for name in ("hcf", "pmf", "icf"))
    unclipped = (pmf > 1) & (pmf < 5)
    assert hcf[unclipped] == pytest.approx((pmf + icf)[unclipped] / 2, abs=1e-5)
