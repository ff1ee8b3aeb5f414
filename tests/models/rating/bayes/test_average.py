import numpy as np
import pytest
import torch

from recsys.models.rating.bayes.average import VectorAverage

RANK = 3


def averaged(samples, user_sizes, item_sizes):
    average = VectorAverage(RANK, torch.tensor(user_sizes), torch.tensor(item_sizes))
    for users, items in samples:
        average.add([(torch.tensor(users).float(), torch.tensor(items).float())])
    return [vectors.numpy() for vectors in average.vectors()]


def product(users, items):
    return users[:, :RANK] @ items[:, :RANK].T


def test_it_is_the_weighted_truncation_of_the_dense_mean():
    random = np.random.default_rng(0)
    centres = [random.normal(size=(rows, RANK + 1)) for rows in (40, 30)]
    sizes, samples = [random.integers(1, 50, len(centre)) for centre in centres], []
    for _ in range(20):
        rotation = np.eye(RANK + 1)
        rotation[:RANK, :RANK] = np.linalg.qr(random.normal(size=(RANK, RANK)))[0]
        samples.append([(c + random.normal(0, 0.1, c.shape)) @ rotation for c in centres])
    users, items = averaged(samples, *sizes)

    weight = np.sqrt(np.outer(*sizes))
    left, values, right = np.linalg.svd(weight * np.mean([product(*s) for s in samples], axis=0))
    best = left[:, :RANK] * values[:RANK] @ right[:RANK] / weight
    assert product(users, items) == pytest.approx(best, abs=0.01)
    assert users[:, RANK] == pytest.approx(np.mean([u[:, RANK] for u, _ in samples], 0), abs=1e-5)


@pytest.mark.parametrize("size", [0, 1])
def test_fewer_rows_than_factors_lose_nothing(size):
    sample = size * np.random.default_rng(0).normal(size=(2, 2, RANK + 1))
    found = averaged([sample] * 4, [1, 5], [2, 4])
    assert product(*found) == pytest.approx(product(*sample), abs=1e-3)
