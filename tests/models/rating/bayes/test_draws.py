import numpy as np
import pytest
import torch
from scipy import stats

from recsys.models.rating.bayes.draws import LARGE_DRAW, Draws, overrelaxed


@pytest.fixture
def draws():
    return Draws(np.random.default_rng(0), "cpu")


def test_wishart_draws_have_the_right_mean_and_variance(draws):
    scatter = np.array([[2.0, 0.8], [0.8, 1.0]])
    samples, scale = [draws.wishart(5, scatter) for _ in range(4000)], np.linalg.inv(scatter)
    variance = 5 * (scale**2 + np.outer(scale.diagonal(), scale.diagonal()))
    assert np.mean(samples, axis=0) == pytest.approx(5 * scale, rel=0.05)
    assert np.var(samples, axis=0) == pytest.approx(variance, rel=0.15)


def test_precisions_follow_the_data_when_there_is_much_and_the_prior_when_there_is_none(draws):
    assert draws.precision(1.0, 100_000, 25_000.0) == pytest.approx(4, rel=0.02)
    counts = torch.tensor([100_000] + [0] * 2000)
    drawn = draws.precisions(10.0, counts, counts / 4)
    assert float(drawn[0]) == pytest.approx(4, rel=0.02)
    assert (float(drawn[1:].mean()), float(drawn[1:].var())) == pytest.approx((1, 0.1), rel=0.1)


def test_overrelaxation_keeps_the_distribution(draws):
    current = 3 + 2 * draws.normal(50_000)
    moved = overrelaxed(current, torch.tensor(3.0), 2 * draws.normal(50_000), 0.8)
    assert (float(moved.mean()), float(moved.std())) == pytest.approx((3, 2), rel=0.02)
    assert np.corrcoef(current, moved)[0, 1] == pytest.approx(-0.8, abs=0.02)


def test_large_draws_are_normal_and_independent(draws):
    values = torch.stack([draws.normal(LARGE_DRAW + 1, 3) for _ in range(2)])
    columns = values.transpose(1, 2).flatten(0, 1)
    np.testing.assert_allclose(columns.cov(), np.eye(6), atol=0.01)
    assert stats.kstest(values.flatten(), "norm").pvalue > 0.01
    assert 4 < values.abs().max() < 5
