import numpy as np
import pytest
from hypothesis import given

from recsys.errors import TrainingError
from recsys.models.rating.rows import starts_of
from recsys.models.rating.sgd import SgdFactors, sgd_epoch
from tests.models.rating.generated import every_pair, fitted, planted, tiny_data


def random_factors(data, implicit=True):
    random, users, items = np.random.default_rng(0), data.n_users, data.n_items
    shapes = [1, users, items, (users, 3), (items, 3), (items, 3)]
    factors = SgdFactors(*(random.normal(0, 0.3, shape).astype(np.float32) for shape in shapes))
    factors.rated_factors[:] *= implicit
    return factors


def literal_terms(factors, ratings, user, item):
    """Equation 4's estimate, with the other rated items and the user's whole vector."""
    others = [j for j in ratings.item[ratings.user == user] if j != item]
    vector = factors.user_factors[user] + sum(
        factors.rated_factors[j] / np.sqrt(len(others)) for j in others
    )
    biases = factors.mean[0] + factors.user_bias[user] + factors.item_bias[item]
    return biases + vector @ factors.item_factors[item], others, vector


def literal_epoch(factors, ratings, users, rate, penalty, implicit):
    squares = 0
    for user in users:
        mine = ratings.where(ratings.user == user)
        for item, rating in zip(mine.item, mine.rating, strict=True):
            estimate, others, vector = literal_terms(factors, ratings, user, item)
            error, item_vector = rating - estimate, factors.item_factors[item].copy()
            steps = [
                (factors.user_bias, user, 1),
                (factors.item_bias, item, 1),
                (factors.user_factors, user, item_vector),
                (factors.item_factors, item, vector),
            ]
            if implicit:
                norm = np.sqrt(len(others))
                steps += [(factors.rated_factors, j, item_vector / norm) for j in others]
            for table, row, gradient in steps:
                table[row] += rate * (error * gradient - penalty * table[row])
            squares += error**2
    return squares


@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize("penalty", [0.1, 15], ids=["light", "rows written back early"])
@given(data=tiny_data())
def test_an_epoch_equals_the_literal_update_per_rating(implicit, penalty, data):
    ratings, users = data.ratings, np.random.default_rng(1).permutation(data.n_users)
    fast, slow = random_factors(data, implicit), random_factors(data, implicit)
    columns = (
        starts_of(ratings.user, data.n_users),
        ratings.item.astype(np.uint32),
        ratings.rating,
    )
    squares = sgd_epoch(fast, users, *columns, np.float32(0.05), np.float32(penalty), implicit)
    expected = literal_epoch(slow, ratings, users, 0.05, penalty, implicit)
    assert squares == pytest.approx(expected, rel=1e-4)
    for found, literal in zip(fast, slow, strict=True):
        assert found == pytest.approx(literal, abs=1e-4)


@given(data=tiny_data())
def test_prediction_equals_the_equation(data):
    factors, pairs = random_factors(data), every_pair(data, first=0)
    expected = [
        literal_terms(factors, data.ratings, user, item)[0]
        for user, item in zip(pairs.user, pairs.item, strict=True)
    ]
    assert factors.predict(pairs, data.ratings) == pytest.approx(expected, abs=1e-5)


def test_divergence_is_an_error():
    with pytest.raises(TrainingError, match="diverged"):
        fitted("svdpp", planted()[0], learning_rate=5.0)
