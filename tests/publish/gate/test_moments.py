from datetime import date, datetime

import pytest

from recsys.config.period import day_number, split_moment
from recsys.publish.gate import goes_back
from recsys.workspace.run import INTERACTIONS, DomainHealth, Record

TODAY, TOMORROW = date(2025, 6, 1), date(2025, 6, 2)


def at(hour):
    return datetime(2025, 6, 1, hour)


def record(moment, given=True):
    """Of a log whose newest row is from 14:00 today."""
    health = DomainHealth(rows=5000, daily_rows=[100] * 50, newest=day_number(at(14)))
    day, time_of_day = split_moment(moment)
    facts = {"as_of": day, "time_of_day": time_of_day, "as_of_given": given}
    return Record(run_id="r", key="k", domains={INTERACTIONS: health}, **facts)


@pytest.mark.parametrize(
    ("moment", "live", "is_back"),
    [
        (at(16), record(at(15)), False),
        (at(13), record(at(15)), True),
        (TODAY, record(at(15)), True),
        (at(15), record(TOMORROW, given=False), False),
        (at(13), record(TOMORROW, given=False), True),
    ],
)
def test_which_hours_go_back(moment, live, is_back):
    assert goes_back(record(moment), live, None, TODAY) == is_back
