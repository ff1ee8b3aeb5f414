import numpy as np
import pytest

from recsys.metrics.statistics import Comparison, Estimate
from recsys.pipeline.gate import judge
from recsys.pipeline.record import ListHealth, NetworkHealth, Record

USUAL_DAYS = [500] * 200


def night(
    daily=USUAL_DAYS,
    rows=100_000,
    users=900,
    overlap=0.8,
    lead=0.06,
    rmse_gap=-0.1,
    failure=None,
    **lists,
):
    healthy = {"users": users, "missing_users": 0, "not_finite": 0, "sameness": 0.3, "by_basis": {}}
    return Record(
        run_id="r",
        key="k",
        failure=failure,
        sizes={"users": users, "items": 500},
        networks={
            "interactions": NetworkHealth(rows=rows, daily_rows=daily),
            "sources.forum": NetworkHealth(rows=9000, daily_rows=USUAL_DAYS, overlap=overlap),
        },
        lists=ListHealth(**healthy | lists),
        validation={
            name: Comparison(base + gap, base, Estimate(gap, gap - 0.01, gap + 0.01), 300)
            for name, base, gap in [("ndcg_existing", 0.08, lead), ("rmse", 1.0, rmse_gap)]
        },
    )


DOUBTS = [
    ({"rows": 50_000}, "interactions shrank sharply, from 100,000 to 50,000"),
    ({"users": 400}, "users shrank sharply"),
    ({"daily": [0] * 4 + USUAL_DAYS}, "interactions is stale: no row for 4 days"),
    ({"daily": [0] * 365}, "interactions is stale"),
    ({"daily": [40] * 3 + USUAL_DAYS}, "lost its usual volume: 120 rows in the last 3 days"),
    ({"overlap": 0.05}, "overlap with sources.forum collapsed"),
    ({"sameness": 0.97}, "Nearly everyone gets the same list"),
    (
        {"lead": -0.03},
        "existing users gave 0.050 (popularity: 0.080), which is significantly worse",
    ),
    ({"lead": 0.0}, "far from the live run's 0.140"),
    ({"rmse_gap": 0.05}, "ratings gave 1.050"),
]
BROKEN = [
    ({"not_finite": 3}, "3 scores are not finite"),
    ({"missing_users": 2}, "2 users have no list"),
    ({"failure": "It diverged."}, "It diverged."),
]


@pytest.mark.parametrize(("change", "reason"), DOUBTS + BROKEN)
def test_each_refusal(change, reason):
    (refusal,) = judge(night(**change), night()).refusals
    assert reason in refusal


@pytest.mark.parametrize(("change", "_"), BROKEN)
def test_broken_output_is_refused_even_with_nothing_live(change, _):
    assert judge(night(**change), None).refusals


def test_with_nothing_live_a_doubt_is_a_warning():
    verdict = judge(night(lead=-0.03), None)
    assert not verdict.refusals and "significantly worse" in verdict.warnings[0]


def test_a_model_that_always_trailed_popularity_may_go_on_but_not_sink():
    assert not judge(night(lead=-0.025), night(lead=-0.012)).refusals
    assert judge(night(lead=-0.079), night(lead=-0.012)).refusals


def test_a_young_input_may_pause():
    assert judge(night([0] * 6 + [500] * 5), night()).refusals == []


def test_weekends_and_noise_are_not_refused():
    random = np.random.default_rng(0)
    weekdays = np.arange(400) % 7 < 5
    days = random.poisson(300 * weekdays * random.lognormal(0, 0.4, 400)).tolist()
    for tonight in range(100):
        noisy = night(days[tonight : tonight + 300], lead=random.normal(0.06, 0.01))
        assert judge(noisy, night()).refusals == []


def test_a_first_run_warns_of_a_source_whose_ids_match_nobody():
    verdict = judge(night(overlap=0), None)
    assert not verdict.refusals and "sources.forum shares no user" in verdict.warnings[0]


def test_a_holiday_is_no_alarm_for_an_input_that_has_had_deep_lulls():
    with_lulls = ([300] * 50 + [35] * 14) * 4
    assert not judge(night(daily=[5] * 7 + with_lulls), night()).refusals
    assert judge(night(daily=[1] * 7 + with_lulls), night()).refusals
