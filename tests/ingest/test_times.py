from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from recsys.config.inputs import Items
from recsys.errors import InputError
from recsys.ingest.times import TimeParser, microseconds
from tests.ingest.reading_files import PAIR, read, utc, written

ZONE = "America/New_York"


def times(folder, *cells, **settings):
    file = written(folder / "a.tsv", "user\titem\ttime\n" + "".join(f"u\ti\t{c}\n" for c in cells))
    return [row[2] for row in read(file, PAIR | {"time": "time"}, timezone=ZONE, **settings)]


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("1706196600", None),
        ("1706196600.0", None),
        ("1706196600000", None),
        ("1706196600000000", None),
        ("1706196600000000000", None),
        ("2024-01-25 10:30:00", None),
        ("2024-01-25T15:30:00Z", None),
        ("2024-01-25T21:00:00.000+05:30", None),
        ("2024-01-25 15:30:00+00", None),
        ("2024-01-25 15:30:00.000000000 UTC", None),
        ("2024/1/25 10:30", None),
        ("202401251030", None),
        ("25.01.2024 10:30", None),
        ("1/25/2024 10:30 AM", None),
        ("January 25, 2024 10:30", None),
        ("Thu Jan 25 15:30:00 +0000 2024", None),
        ("Thu Jan 25 2024 16:30:00 GMT+0100 (Central European Standard Time)", None),
        ("25/01/24 10:30", "day-first"),
        ("45316.4375", "spreadsheet"),
        ("24|01|25 10h30", "%y|%m|%d %Hh%M"),
    ],
)
def test_forms_of_one_instant(tmp_path, cell, time_format):
    assert times(tmp_path, cell, time_format=time_format) == [utc(2024, 1, 25, 15, 30)]


def test_the_order_of_day_and_month_comes_from_the_file_or_the_setting(tmp_path):
    february, january = utc(2024, 2, 1, 5), utc(2024, 1, 2, 5)
    assert times(tmp_path, "01/02/2024", "25/02/2024")[0] == february
    assert times(tmp_path, "01/02/2024", "02/25/2024")[0] == january
    assert times(tmp_path, "01/02/2024", time_format="day-first") == [february]
    assert times(tmp_path, "01/02/2024", time_format="month-first") == [january]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("01/02/2024", "day-first or month-first"),
        ("25/01/24", "two-digit year"),
        ("2024-01-25 10:30 CST", "short name"),
        ("45316", "no clear unit"),
        ("0", "no clear unit"),
        ("2024-02-30", "not a date"),
        ("2024-13-01 10:30 AM", "not a date"),
        ("January 2024", "not a date"),
        ("10:30", "not a date"),
        ("2200-01-01", "in the future"),
        ("0001-01-01", "before 1700"),
        ("", "is missing"),
    ],
)
def test_unclear_times_are_refused(tmp_path, cell, message):
    with pytest.raises(InputError, match=f"line 3: time .*{message}"):
        times(tmp_path, "2024-01-01", cell)


def test_a_file_with_both_orders_is_refused(tmp_path):
    with pytest.raises(InputError, match="is month-first, but other dates are day-first"):
        times(tmp_path, "25/01/2024", "01/25/2024")


def test_availability_may_be_empty_or_far_ahead(tmp_path):
    file = written(tmp_path / "a.csv", "item,from,until\n1,2200-01-01,9999-12-31\n2,,NULL\n")
    columns = {"item": "item", "available_from": "from", "available_until": "until"}
    assert read(file, columns, Items, ZONE) == [
        ("1", utc(2200, 1, 1, 5), utc(2250, 1, 1)),
        ("2", None, None),
    ]


@given(st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)))
@example(datetime(2024, 11, 3, 1, 30))
@example(datetime(2024, 3, 10, 2, 30))
def test_whole_columns_and_single_values_agree_with_zoneinfo(moment):
    expected = microseconds(moment.replace(tzinfo=ZoneInfo(ZONE), fold=0))
    for cells in ([moment], [moment.isoformat()], [moment.isoformat(), "Jan 5 2024"]):
        assert TimeParser(None, ZONE).parse(pa.array(cells)).values[0].as_py() == expected


@pytest.mark.parametrize("pattern", ["%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S"])
def test_times_with_the_year_last_at_every_hour(pattern):
    moments = [datetime(2024, 1, 25, hour, 5, 9, tzinfo=UTC) for hour in range(24)]
    cells = pa.array([None, *(moment.strftime(pattern) for moment in moments)])
    found = TimeParser(None, "UTC").parse(cells).values.to_pylist()
    assert found == [None, *map(microseconds, moments)]
