import numpy as np
import pytest
from scipy.spatial.distance import pdist

from recsys.metrics import variety

LISTS = np.array([[0, 1, 2], [3, 0, -1], [-1, -1, -1]])


def test_novelty_by_hand():
    shares = np.array([1, 1 / 2, 1 / 4, 1 / 8, 1 / 64])
    np.testing.assert_allclose(variety.novelty(LISTS, shares), [1, 1.5, np.nan])


def test_diversity_is_the_mean_cosine_distance_of_items_that_have_topics():
    topics = np.random.default_rng(0).dirichlet(np.ones(4), 5)
    topics[3] = 0
    expected = [pdist(topics[:3], "cosine").mean(), np.nan, np.nan]
    np.testing.assert_allclose(variety.diversity(LISTS, topics), expected)


def test_coverage_by_hand():
    assert variety.coverage(LISTS, 5) == pytest.approx(0.8)
