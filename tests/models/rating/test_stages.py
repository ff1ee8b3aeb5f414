import numpy as np
import pytest

from recsys.models.rating.stages import held_out_ratings, stage_weight
from tests.models.rating.generated import rating_data


def test_every_user_and_item_keeps_a_rating():
    random = np.random.default_rng(0)
    cells = np.unique(random.integers(0, 3000, (6000, 2)), axis=0)
    ratings = rating_data(*cells.T, np.ones(len(cells))).ratings
    held_out = held_out_ratings(ratings, random)
    kept = ratings.where(~held_out)
    assert 0.05 < held_out.mean() < 0.1
    assert (set(kept.user), set(kept.item)) == (set(ratings.user), set(ratings.item))


def test_small_data_is_not_split():
    ratings = rating_data(*np.nonzero(np.ones((20, 20))), np.ones(400)).ratings
    assert not held_out_ratings(ratings, np.random.default_rng(0)).any()


@pytest.mark.parametrize(("slope", "weight"), [(0.4, 0.4), (3, 1), (-0.5, 0), (0.001, 0)])
def test_the_weight_is_the_slope_where_that_is_clear(slope, weight):
    estimates, noise = np.random.default_rng(0).normal(size=(2, 5000))
    assert stage_weight(estimates, slope * estimates + noise) == pytest.approx(weight, rel=0.1)


def test_a_stage_that_says_nothing_has_no_weight():
    assert stage_weight(np.zeros(200), np.ones(200)) == 0
