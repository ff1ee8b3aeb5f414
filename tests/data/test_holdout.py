import pytest

from recsys.data import holdout as holdouts
from recsys.data.holdout import hold_out, next_choices
from tests.models.ranking.planted import AS_OF, planted, snapshot_of, weekly


def pairs_of(data):
    return set(zip(data.users.events.user, data.users.events.item, strict=True))


def truth_of(holdout):
    row, item = holdout.truth.nonzero()
    return set(zip(holdout.rows[row], item, strict=True))


def test_with_time_the_last_interval_is_held_out():
    data = planted()
    holdout = hold_out(data, seed=0)
    assert holdout.past.timeline.as_of == AS_OF - 7
    assert truth_of(holdout) == pairs_of(data) - pairs_of(holdout.past)


def test_without_time_a_seeded_tenth_is_held_out():
    data = planted(time=False)
    holdout = hold_out(data, seed=0)
    assert truth_of(holdout) == pairs_of(data) - pairs_of(holdout.past)
    assert holdout.truth.nnz / len(data.users.events) == pytest.approx(0.1, abs=0.02)
    assert truth_of(hold_out(data, seed=0)) == truth_of(holdout) != truth_of(hold_out(data, seed=1))


def test_the_window_widens_on_sparse_data():
    data = planted(n_intervals=60, per_user=4, sources=0, topics=False)
    holdout = hold_out(data, seed=0)
    assert holdout.past.timeline.as_of < AS_OF - 7
    assert len(holdout.rows) >= data.n_users // 4


def test_a_sample_of_users_keeps_their_own_truth(monkeypatch):
    data = planted()
    whole = truth_of(hold_out(data, seed=0))
    monkeypatch.setattr(holdouts, "MAX_USERS", 10)
    sample = hold_out(data, seed=0)
    assert len(sample.rows) == 10
    assert truth_of(sample) == {(user, item) for user, item in whole if user in sample.rows}


def test_truth_leaves_out_what_no_list_could_have_hit():
    before = [(0, 0, AS_OF - 10)]
    had, disliked, not_out_yet = (0, 0, AS_OF - 2), (0, 1, AS_OF - 2, 0), (0, 2, AS_OF - 2)
    unknown_user, hit = (1, 3, AS_OF - 2), (0, 3, AS_OF - 2)
    data = snapshot_of([*before, had, disliked, not_out_yet, unknown_user, hit], 2, 4, weekly(2))
    data.catalogue.available_from[2] = AS_OF - 3
    later = data.users.events.time > AS_OF - 7
    assert truth_of(next_choices(data, data.earlier(1), later)) == {(0, 3)}


@pytest.mark.parametrize("n_intervals", [1, 3])
def test_there_is_none_when_all_events_are_in_the_last_interval(n_intervals):
    data = snapshot_of([(0, 0, AS_OF - 2), (0, 1, AS_OF - 1)], 1, 2, weekly(n_intervals))
    assert hold_out(data, seed=0) is None
