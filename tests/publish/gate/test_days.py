from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.publish.gate.days import Log, lost_days, silence, unusual_days
from recsys.workspace.run import DomainHealth, IdHealth

TODAY = date(2025, 6, 1)
USUAL = [500] * 200


def log(daily, back=0, older=0, distinct=None, useful=None, new=None, top_rows=None):
    """Every list is newest first. `back` gives the same log as it stood that many days ago."""
    active = [rows // 5 for rows in daily]
    users = {
        "active": active,
        "new": new or [each // 20 for each in active],
        "top_rows": top_rows or [rows // 50 for rows in daily],
        "top": ["u7"] * len(daily),
    }
    health = DomainHealth(
        rows=sum(daily[back:]) + older,
        daily_rows=daily[back:],
        daily_distinct=(distinct or daily)[back:],
        daily_useful=(useful or daily)[back:],
        ids={"user": IdHealth(total=1000, **{key: each[back:] for key, each in users.items()})},
    )
    return Log("events", health, TODAY - timedelta(days=back))


def complaints(daily, live_back=1, **series):
    tonight, live = log(daily, **series), log(daily, live_back, **series)
    return [*filter(None, [silence(tonight)]), *unusual_days(tonight, live)]


@pytest.mark.parametrize(
    "past",
    [
        USUAL,
        [500] * 40 + [0] * 30 + USUAL,  # an outage
        [500] * 40 + [0] * 15 + [1] + [0] * 15 + USUAL,  # an outage with a stray row
        [12] * 30 + ([0] * 90 + [4]) * 2,
        [500] * 60 + [0] * 200 + [1],  # a row from long before the log starts
        [500] * 20 + [0] * 30 + [500] * 40 + [0] * 100 + [1] + [0] * 100 + [1],
    ],
)
def test_a_daily_feed_is_stale_on_its_fourth_silent_day_whatever_its_past(past):
    assert silence(log([0] * 3 + past)) is None
    assert "stale: no row for 4 days" in silence(log([0] * 4 + past))


def test_stray_rows_do_not_keep_a_dead_feed_alive():
    assert "no row for 59 days" in silence(log([1] + [0] * 59 + USUAL))
    assert "no row for 59 days" in silence(log([2] + [0] * 59 + [12] * 30))
    assert "next to no rows" in silence(log([1] + [0] * 399, older=50_000))
    assert "next to no rows" in silence(log([0] * 400, older=50_000))


def test_closures_that_come_back_are_no_alarm():
    assert silence(log([0] * 6 + [500] * 5)) is None, "a young log"
    assert silence(log([0] * 9 + ([500] * 60 + [0] * 7) * 2 + USUAL)) is None
    assert silence(log([0] * 9 + [500] * 353 + [0] * 11 + [500] * 20)) is None, "a year ago"
    assert silence(log([0] * 9 + [500] * 200 + [0] * 11 + [500] * 150))


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        ({"daily": [4000, *USUAL]}, "grew implausibly: 2025-05-31 has 4,000 rows"),
        ({"daily": [1000, *USUAL], "distinct": [500, *USUAL]}, "about 2.0 times"),
        ({"daily": [40] * 3 + USUAL}, "lost its usual volume: 2025-05-31 has 40 rows"),
        ({"daily": USUAL, "useful": [0] * 3 + [50] * 197}, "0 rows that it can learn from"),
        ({"daily": USUAL, "top_rows": [300] + [10] * 199}, "dominated by the user 'u7'"),
        ({"daily": [200, *USUAL], "top_rows": [80] + [10] * 200}, "it has 80 of the 200 rows"),
        ({"daily": USUAL, "new": [60] + [5] * 199}, "60 users on 2025-05-31 that it never had"),
        ({"daily": USUAL, "new": [100] + [60] * 199}, "100 users on 2025-05-31 that it never had"),
    ],
)
def test_each_unusual_day_is_named(series, reason):
    (complaint,) = complaints(**series)
    assert reason in complaint


def test_one_past_outlier_hides_no_later_one():
    assert complaints([4000] + [500] * 20 + [25_000] * 3 + USUAL)
    assert complaints([40] * 3 + [500] * 20 + [3] * 30 + USUAL)
    assert not complaints([4000] + ([500] * 30 + [3000]) * 3), "it has such days regularly"


def test_a_spoilt_day_stays_refused_until_it_is_published():
    daily = [500] * 6 + [25_000] + USUAL
    assert complaints(daily, live_back=7)
    assert not complaints(daily, live_back=6)


@pytest.mark.parametrize("level", [0.01, 0.1, 0.17, 0.18, 0.19, 0.2, 5, 5.3, 6, 40])
def test_a_lasting_change_is_refused_once(level):
    random = np.random.default_rng(0)
    daily = [*random.poisson(2000 * level, 40).tolist(), *random.poisson(2000, 100).tolist()]
    refused = [bool(complaints(daily[back:])) for back in range(40)]
    is_borderline = 0.15 < level < 6
    assert sum(refused) in ((0, 1) if is_borderline else (1,))


@given(st.integers(0, 999), st.sampled_from([30, 300, 30_000]))
def test_weekends_noise_and_a_partial_last_day_are_not_refused(seed, volume):
    random = np.random.default_rng(seed)
    is_open = (np.arange(300) + seed) % 7 < 5
    daily = random.poisson(volume * is_open * random.lognormal(0, 0.4, 300))
    daily[0] *= random.random()
    assert not complaints(daily.tolist())


def test_lost_days_are_missed_but_not_the_oldest_of_a_rolling_export():
    live = log([500, *USUAL], back=1)
    assert not list(lost_days(log(USUAL[:-9]), live))
    week_ago = log([0] * 7 + [500] * 60 + [0] * 100 + [1], back=7)
    assert not list(lost_days(log([500] * 60 + [0] * 107 + [1]), week_ago)), "a stray row stays"
    assert list(lost_days(log([100_000]), live)), "every row has the time of loading"
    (complaint,) = lost_days(log([500] * 10 + [0] * 5 + [500] * 186), live)
    assert "5 days that the live run had, from 2025-05-17 to 2025-05-21" in complaint


def test_a_day_that_is_not_over_can_surge_but_not_collapse():
    def so_far(daily, **series):
        tonight = replace(log(daily, **series), as_of=TODAY - timedelta(days=1), has_today=True)
        live = log(daily, back=1, **series)
        assert tonight.since(live.as_of) == daily[0]
        return [
            *filter(None, [silence(tonight)]),
            *unusual_days(tonight, live),
            *lost_days(tonight, live),
        ]

    monday = [9, *[20, 20, 500, 500, 500, 500, 500] * 20]
    assert complaints(monday) and not so_far(monday)
    only_newcomers = {"daily": [60, *USUAL], "new": [12] + [5] * len(USUAL)}
    assert complaints(**only_newcomers) and not so_far(**only_newcomers)
    assert (
        "2025-05-31 has 9,000 rows" in so_far([9000, *USUAL], new=[5] * 201, top_rows=[9] * 201)[0]
    )
