import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.models.rating.item_cf import neighbour_average
from tests.models.rating.generated import every_pair, tiny_data


def literal_average(ratings, user, item, count, sharpness):
    """Equation 2, with the Jaccard index worked out from sets."""
    raters, mine = set(ratings.user[ratings.item == item]), ratings.where(ratings.user == user)
    near = []
    for other, rating in zip(mine.item, mine.rating, strict=True):
        theirs = set(ratings.user[ratings.item == other])
        if other != item and raters & theirs:
            near.append((len(raters & theirs) / len(raters | theirs), rating))
    near = sorted(near, key=lambda pair: -pair[0])[:count]
    if not near:
        return -9
    return sum(s**sharpness * rating for s, rating in near) / sum(s**sharpness for s, _ in near)


@given(data=tiny_data(), count=st.integers(1, 9), sharpness=st.integers(1, 4))
def test_the_kernel_equals_the_equation(data, count, sharpness):
    pairs = every_pair(data, first=0)
    found = neighbour_average(pairs, data.ratings, data.neighbours, count, sharpness, fallback=-9)
    expected = [
        literal_average(data.ratings, user, item, count, sharpness)
        for user, item in zip(pairs.user, pairs.item, strict=True)
    ]
    assert found == pytest.approx(expected, rel=1e-5)
