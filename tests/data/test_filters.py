"""ItemFilter against the dense array that it stands for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from recsys.data.attributes import ItemAttributes
from recsys.data.filters import NO_ITEM, SIEVE, ItemFilter, ItemOrder
from tests.models.ranking.planted import snapshot_of

N_USERS = 6
SHAPES = st.lists(st.tuples(st.integers(0, 7), st.sampled_from([0.1, 0.4, 0.95])), max_size=2)


@st.composite
def filters(draw):
    """A filter, what it should allow (users, items), and a source of further draws."""
    random, n_items = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 80))

    def table(n_rows, width, share):
        return random.random((n_rows, width)) < share

    available, had = random.random(n_items) < 0.9, table(N_USERS, n_items, 0.1)
    users = snapshot_of([(*pair, 0) for pair in np.argwhere(had)], N_USERS, n_items).users
    barred = table(N_USERS, n_items, 0.1)
    allowed = ItemFilter.of(users, available).without(sparse.csr_array(barred))
    expected = available & ~had & ~barred

    matched, capped = ([table(n_items, *shape) for shape in draw(SHAPES)] for _ in range(2))
    if not matched and not capped:
        return allowed, expected, random
    attributes = ItemAttributes(
        *(list(map(sparse.csr_array, each)) for each in (matched, capped)), n_items
    )
    own = [table(N_USERS, items.shape[1], 0.3) for items in matched]
    for of_users, of_items in zip(own, matched, strict=True):
        expected &= (of_users @ of_items.T) | ~of_items.any(axis=1)
    blocked = np.zeros((N_USERS, attributes.bounds[-1]), bool)
    for first, of_items in zip(attributes.bounds[len(matched) :], capped, strict=False):
        full = table(N_USERS, of_items.shape[1], random.random((N_USERS, 1)))
        blocked[:, first : first + full.shape[1]] = full
        expected &= ~(full @ of_items.T)
    allowed = allowed.matching(attributes, list(map(sparse.csr_array, own)))
    return allowed.blocking(sparse.csr_array(blocked)), expected, random


@settings(max_examples=100)
@given(filters())
def test_it_allows_what_the_dense_array_does(case):
    allowed, expected, random = case
    np.testing.assert_array_equal(allowed.dense(), expected)
    rows = random.integers(N_USERS, size=random.integers(4))
    items = np.arange(NO_ITEM, allowed.n_items)
    found = allowed.select(rows).allows(np.arange(len(rows))[:, None], items)
    np.testing.assert_array_equal(found, np.pad(expected[rows], ((0, 0), (1, 0))))


@settings(max_examples=150)
@given(filters(), st.sampled_from([1, 4, 100]), st.sampled_from([0, 10, 80, 80]))
def test_first_allowed_is_the_start_of_the_order_without_the_forbidden(case, n, length):
    allowed, expected, random = case
    order = random.permutation(allowed.n_items)[:length]
    for row, found in zip(expected, allowed.first_allowed(ItemOrder(order), n), strict=True):
        assert found.tolist() == [*order[row[order]], *[NO_ITEM] * n][:n]


def test_one_order_serves_filters_with_other_items_available():
    users, order = snapshot_of([], 1, 8).users, ItemOrder.by(np.arange(8))
    for available in [*np.eye(8, dtype=bool)] * 2:
        found = ItemFilter.of(users, available).first_allowed(order, 1)
        assert found.item() == available.argmax()


@pytest.mark.parametrize(("row", "item"), [(1, 0), (-1, 0), (0, 3)])
def test_a_pair_outside_the_filter_is_an_error(row, item):
    allowed = ItemFilter.of(snapshot_of([], 1, 3).users, np.ones(3, bool))
    with pytest.raises(IndexError):
        allowed.allows(np.array([row]), np.array([item]))


@pytest.mark.parametrize("n_items", [SIEVE, SIEVE + 6])
def test_an_excluded_item_takes_no_other_along(n_items):
    excluded = sparse.csr_array(([True], ([0], [5])), (1, n_items))
    allowed = ItemFilter(np.ones(n_items, bool), excluded).allows(0, np.arange(n_items))
    assert np.flatnonzero(~allowed).tolist() == [5]
