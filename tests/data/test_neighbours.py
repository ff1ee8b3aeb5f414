from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from recsys.data import neighbours
from recsys.data.neighbours import (
    MAX_ITEMS_PER_USER,
    Cut,
    Neighbours,
    jaccard_batches,
    jaccard_neighbours,
    jaccard_rows,
)


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)),
    st.integers(1, 9),
    st.integers(1, 3),
    st.lists(st.integers(0, 8)),
)
def test_neighbours_are_those_of_the_set_definition(had, keep, min_shared, skipped):
    wanted = np.setdiff1d(np.arange(had.shape[1]), skipped)[::-1]
    with patch.object(neighbours, "BATCH_ROWS", 4):
        found = jaccard_rows(sparse.csr_array(had), wanted, keep, min_shared)
    users = [set(np.flatnonzero(column)) for column in had.T]
    for item, own in enumerate(users):
        expected = sorted(
            (-len(own & theirs) / len(own | theirs), other)
            for other, theirs in enumerate(users)
            if item in wanted and other != item and len(own & theirs) >= min_shared
        )[:keep]
        rows = slice(*found.starts[item : item + 2])
        assert found.neighbour[rows].tolist() == [other for _, other in expected]
        assert found.similarity[rows] == pytest.approx([-value for value, _ in expected])


def test_each_cut_reads_back_from_a_shared_table_as_if_it_were_alone():
    had = sparse.csr_array(np.random.default_rng(0).random((60, 300)) < 0.05)
    items, cuts = np.arange(300), [Cut(20), Cut(10, min_shared=2)]
    table = list(jaccard_batches(items, had.T.tocsr(), had, cuts))
    for cut in cuts:
        found = Neighbours.from_batches(300, table, cut)
        np.testing.assert_equal(vars(found), vars(jaccard_rows(had, items, *cut)))
        assert len(found.neighbour) < len(table[0][0])


@pytest.mark.parametrize("n_items", [MAX_ITEMS_PER_USER, 300_007])
def test_a_user_with_every_item_counts_with_no_more_than_the_cap(n_items):
    found = jaccard_neighbours(sparse.csr_array(np.ones((1, n_items))), keep=1)
    counted = np.flatnonzero(np.diff(found.starts))
    assert len(counted) == MAX_ITEMS_PER_USER
    assert np.ptp(np.diff(counted)) <= 1
