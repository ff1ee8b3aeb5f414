import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from recsys.data.neighbours import jaccard_neighbours


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), st.integers(1, 9))
def test_neighbours_are_those_of_the_set_definition(had, keep):
    found = jaccard_neighbours(sparse.csr_array(had), keep)
    users = [set(np.flatnonzero(column)) for column in had.T]
    for item, own in enumerate(users):
        expected = sorted(
            (-len(own & theirs) / len(own | theirs), other)
            for other, theirs in enumerate(users)
            if other != item and own & theirs
        )[:keep]
        rows = slice(*found.starts[item : item + 2])
        assert found.neighbour[rows].tolist() == [other for _, other in expected]
        assert found.similarity[rows] == pytest.approx([-value for value, _ in expected])
