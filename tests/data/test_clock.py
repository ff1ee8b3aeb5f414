from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from recsys.data.clock import local_days


@pytest.mark.parametrize(
    "zone", ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"]
)
def test_days_are_those_of_the_zones_clocks(zone):
    times = [datetime(2010, 1, 1, tzinfo=UTC) + timedelta(minutes=47 * n) for n in range(12_000)]
    clocks = (each.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for each in times)
    expected = [(each - datetime(1970, 1, 1)) / timedelta(days=1) for each in clocks]
    found = local_days(pa.array([*times, None], pa.timestamp("us", "UTC")), zone)
    np.testing.assert_array_equal(found, [*expected, np.nan])


def test_a_far_date_stays_far():
    never = pa.array([datetime(9999, 12, 31, tzinfo=UTC)], pa.timestamp("us", "UTC"))
    assert local_days(never, "Asia/Tokyo") == pytest.approx(2_932_896, abs=1)
