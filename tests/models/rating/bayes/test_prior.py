import numpy as np
import pytest
import torch

from recsys.models.rating.bayes.draws import Draws
from recsys.models.rating.bayes.layout import Layout
from recsys.models.rating.bayes.prior import NeighbourhoodPrior, conjugate_gradients


def test_the_prior_recovers_what_generated_the_vectors():
    random = np.random.default_rng(0)
    rated = random.random((2000, 300)) < 0.05
    covariance, strength, centre = np.array([[1.0, 0.6], [0.6, 2.0]]), 0.5, np.array([1.0, -2.0])
    rated_vectors = random.multivariate_normal([0, 0], covariance / strength, 300)
    means = centre + rated / np.sqrt(rated.sum(1, keepdims=True)) @ rated_vectors
    vectors = means + random.multivariate_normal([0, 0], covariance, 2000)

    user, item = map(torch.from_numpy, np.nonzero(rated))
    layouts = Layout.of(user, item, user, user), Layout.of(item, user, user, user)
    draws, samples = Draws(random, "cpu"), []
    prior = NeighbourhoodPrior(*rated.shape, 2, draws, draws, draws)
    for _ in range(80):
        prior.update(draws.tensor(vectors), *layouts)
        samples.append((np.linalg.inv(prior.precision), prior.strength, prior.means.numpy()))
    covariances, strengths, found = map(np.array, zip(*samples[20:], strict=True))

    assert covariances.mean(0) == pytest.approx(np.cov((vectors - means).T), rel=0.05)
    assert strengths.mean() == pytest.approx(strength, rel=0.2)
    # A true posterior is as wide as its mean is wrong.
    assert found.var(0).mean() == pytest.approx(np.mean((found.mean(0) - means) ** 2), rel=0.2)


def test_conjugate_gradients_solve_each_column_even_one_of_zeros():
    random = np.random.default_rng(0)
    root = random.normal(size=(20, 40))
    matrix, target = torch.tensor(root @ root.T), torch.tensor(random.normal(size=(20, 3)))
    target[:, 0] = 0
    solution = conjugate_gradients(
        matrix.matmul, target.clone(), matrix.diag()[:, None], lambda x: x
    )
    assert (matrix @ solution - target).norm() < 0.05 * target.norm()


@pytest.mark.parametrize("rows", [1, 3, 50])
@pytest.mark.parametrize("size", [0, 1e-6, 1e3])
def test_conjugate_gradients_bear_columns_that_depend_on_each_other(rows, size):
    random = np.random.default_rng(0)
    root = random.normal(size=(rows, 60)) + 3
    matrix = torch.tensor(root @ root.T / 60 + np.eye(rows)).float()
    target = torch.tensor(size * random.normal(size=(rows, 4))).float().repeat(1, 8)
    solution = conjugate_gradients(
        matrix.matmul, target.clone(), matrix.diag()[:, None], lambda x: x
    )
    assert (matrix @ solution - target).norm() <= 0.05 * target.norm()
