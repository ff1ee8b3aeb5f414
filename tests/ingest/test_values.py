import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.ingest.values import AmbiguousError, parse_numbers


def number(text, decimal=None, point_is_decimal=True):
    parsed = parse_numbers(pa.array([text]), decimal, point_is_decimal)
    return parsed.problems[0].as_py() or parsed.values[0].as_py()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3,5", 3.5),
        ("0,125", 0.125),
        ("1.234", 1.234),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1,234,567", 1234567),
        ("−2e1", -20),
        ("NULL", None),
    ],
)
def test_numbers(text, expected):
    assert number(text) == expected


@pytest.mark.parametrize("text", ["nan", "inf", "1e999", "1_0", "4 stars", "1,2,3", "3 5"])
def test_what_is_no_number(text):
    assert number(text) == "is not a finite number within ±10^15."


@pytest.mark.parametrize(("text", "other_mark"), [("1,234", "."), ("1.234", ",")])
def test_a_mark_that_could_mean_either_takes_the_setting(text, other_mark):
    with pytest.raises(AmbiguousError, match="`decimal`"):
        number(text, point_is_decimal=False)
    assert number(text, text[1]) == 1.234
    assert number(text, other_mark) == 1234


@given(st.floats(-1e15, 1e15, exclude_min=True, exclude_max=True))
def test_any_float_comes_back_under_either_mark(value):
    assert number(repr(value)) == number(repr(value).replace(".", ","), ",") == value
