import pytest

from recsys.metrics.statistics import Comparison, Estimate
from recsys.publish.gate import broken_output
from recsys.publish.gate.validation import trails_baseline, worse_than_before
from recsys.workspace.run import ListHealth, Record


def night(
    lead=0.06, rmse_gap=-0.1, users=300, popular=0.08, basis="history", failure=None, **lists
):
    healthy = {"users": 900, "missing_users": 0, "not_finite": 0, "sameness": 0.3}
    figures = [("ndcg_existing", popular, lead), ("rmse", 1.0, rmse_gap)]
    return Record(
        run_id="r",
        key="k",
        failure=failure,
        parameters={"ranking": {}, "rating": {}},
        lists=ListHealth(**healthy | lists, by_basis={basis: 900}),
        validation={
            name: Comparison(base + gap, base, Estimate(gap, gap - 0.01, gap + 0.01), users)
            for name, base, gap in figures
            if gap is not None
        },
    )


def doubts(tonight, *references):
    return list(worse_than_before(tonight, list(references)))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"lead": 0.0}, "gave 0.080 (popularity: 0.080), far from the live run's 0.140"),
        ({"rmse_gap": 0.05}, "ratings gave 1.050"),
        ({"lead": None}, "existing users has 0 users, where the live run had 300"),
        ({"rmse_gap": None}, "ratings has 0 users"),
        ({"users": 29}, "has 29 users, where the live run had 300"),
    ],
)
def test_each_doubt(change, reason):
    assert reason in doubts(night(**change), night())[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"not_finite": 3}, "3 scores are not finite."),
        ({"missing_users": 2}, "2 users have no list."),
        ({"failure": "It diverged."}, "It diverged."),
    ],
)
def test_broken_output(change, reason):
    assert list(broken_output(night(**change))) == [reason]


def test_a_first_run_that_trails_is_told_so():
    assert "significantly worse" in next(trails_baseline(night(lead=-0.03)))
    assert "significantly worse" in doubts(night(lead=-0.03), night(lead=None))[0]


def test_a_model_that_always_trailed_popularity_may_go_on_but_not_sink():
    assert not doubts(night(lead=-0.025), night(lead=-0.012))
    assert doubts(night(lead=-0.079), night(lead=-0.012))


def test_a_gap_that_is_certain_but_small_is_no_doubt():
    assert not doubts(night(lead=-0.011), night(lead=0.001))


def test_a_lucky_night_for_the_baseline_is_no_doubt():
    assert not doubts(night(lead=-0.1, popular=0.18), night(lead=0.0))


def test_one_lucky_night_is_no_standard():
    assert doubts(night(lead=0.02), night(lead=0.2))
    assert not doubts(night(lead=0.02), night(lead=0.2), night(lead=0.025))


def test_few_users_are_still_checked_if_the_live_run_had_hardly_more():
    assert not doubts(night(users=25), night(users=35))
    assert doubts(night(users=25, lead=-0.05), night(users=35))


def test_even_a_small_validation_may_not_vanish():
    assert doubts(night(lead=None, users=26), night(users=26))


def test_popularity_is_not_held_against_popularity():
    assert not doubts(night(lead=-0.05, basis="popular"), night(basis="popular"))


def test_lists_are_not_compared_across_a_change_of_the_horizon():
    def derived(horizon, **figures):
        return night(**figures).model_copy(update={"horizon": horizon, "interval_derived": True})

    for change in ({"lead": -0.05}, {"lead": None}):
        assert doubts(derived("7d", **change), derived("7d"))
        assert not doubts(derived("7d", **change), derived("14d"))
        assert doubts(derived("14d", **change), night())  # as 0.1.0 recorded it
        assert not doubts(derived("7d", **change), night())
    assert doubts(derived("7d", rmse_gap=0.05), derived("14d"))
