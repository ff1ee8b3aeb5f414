from dataclasses import astuple, replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.snapshot import STRANGER, Timeline
from tests.models.ranking.planted import AS_OF, planted, snapshot_of, weekly

DATA = planted(n_users=12, n_items=20, per_user=4, n_new=3, n_intervals=4)


def test_an_interval_holds_its_start_and_the_oldest_has_none():
    ages = np.array([0.01, 7, 7.01, 14, 14.01, 900])
    assert weekly(3).interval_of(AS_OF - ages).tolist() == [0, 0, 1, 1, 2, 2]
    assert Timeline.untimed().interval_of(np.zeros(2)).tolist() == [0, 0]


@given(rows=st.lists(st.integers(0, DATA.n_users - 1), max_size=6))
def test_selected_users_keep_their_rows_in_the_order_given(rows):
    chosen = DATA.users.select(np.array(rows, int))
    assert chosen.index.tolist() == rows
    for table, column in [("events", "item"), ("topics", "feature"), ("terms", "count")]:
        whole, part = getattr(DATA.users, table), getattr(chosen, table)
        expected = [
            (place, value)
            for place, row in enumerate(rows)
            for value in getattr(whole, column)[whole.user == row]
        ]
        assert list(zip(part.user, getattr(part, column), strict=True)) == expected


def test_an_earlier_snapshot_knows_nothing_later():
    past, cutoff = DATA.earlier(3), AS_OF - 21
    assert past.timeline.cutoffs.tolist() == [cutoff]
    assert len(past.users.events) == (DATA.users.events.time < cutoff).sum() > 0
    terms = DATA.users.terms
    np.testing.assert_array_equal(past.users.terms.count, terms.count[terms.interval == 3])
    assert (past.users.terms.interval == 0).all()
    launched = np.flatnonzero(np.isfinite(past.catalogue.launch))
    assert set(launched) == set(past.users.events.item)


@given(rows=st.lists(st.integers(0, 11), max_size=4), steps=st.lists(st.integers(0, 2), max_size=3))
def test_counts_of_some_users_some_steps_back_are_those_rows_and_are_not_copied(rows, steps):
    whole = DATA.users.terms
    found = whole
    for step in steps:
        found = found.earlier(step)
    found = found.of_users(np.array(rows, int))
    assert found.stored.feature is whole.feature
    expected = [
        (place, domain, interval - sum(steps), feature, count)
        for place, row in enumerate(rows)
        for user, domain, interval, feature, count in zip(*astuple(whole), strict=True)
        if user == row and interval >= sum(steps)
    ]
    assert list(zip(*astuple(found), strict=True)) == expected
    assert len(found) == len(expected)


def test_as_new_hides_the_target_side_only():
    new = DATA.users.as_new()
    assert (new.index == STRANGER).all() and not new.has_history.any()
    np.testing.assert_array_equal(new.has_source, DATA.users.has_source)


def test_the_matrix_sums_repeats_and_stores_no_dislikes():
    rows = [(0, 1, AS_OF - 2, 2), (0, 1, AS_OF - 1, 3), (1, 0, AS_OF - 1, 0)]
    users = snapshot_of(rows, 2, 2, weekly(1)).users
    assert users.matrix(2).toarray().tolist() == [[0, 5], [0, 0]]
    assert users.matrix(2).nnz == 1
    assert users.has_history.tolist() == [True, False]


def test_a_snapshot_that_hides_events_loses_the_neighbours_that_saw_them():
    data, some = replace(DATA, neighbours=object), DATA.users.events.item % 2 == 0
    for other in (data.earlier(1), data.hiding(some), data.with_events(some)):
        assert other.neighbours is None
