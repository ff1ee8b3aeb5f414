import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.attribute_values import MIN_USERS, Cells, Segmentation, notations

NAN = np.nan


def cells(texts):
    lists = [None if each is None else sorted(set(each.split("|")) - {""}) for each in texts]
    return Cells.of(pa.array(lists, pa.list_(pa.string())))


def read(texts, **settings):
    own = cells(texts)
    labels, notation = own.read(notations(**settings), 2)
    return labels.to_pylist(), own.numbers(notation) if notation else None


@pytest.mark.parametrize(
    ("texts", "settings", "numbers"),
    [
        (["12.99", "", None, "NULL", "5", "12.99"], {}, [12.99, NAN, NAN, NAN, 5, 12.99]),
        (["$1,299.50", "-0.5", "1e3", "15%"], {}, [1299.5, -0.5, 1000, 15]),
        (["12,99 €", "1.299", "1 000,5"], {}, [12.99, 1299, 1000.5]),
        (["1,299"], {"decimal": ","}, [1.299]),
        (["2.5"] * 19 + ["on request"], {}, [2.5] * 19 + [NAN]),
        (["1970-01-03", "1970-01-03T12:00:00Z", "1970-01-03"], {}, [2, 2.5, 2]),
        (["02/01/1970", "25/01/1970 06:00"], {}, [1, 24.25]),
        (["02/01/1970"], {}, [31]),
        (["02/01/1970"], {"time_format": "day-first"}, [1]),
        (["02-Jan-70 12:00"], {"time_format": "%d-%b-%y %H:%M"}, [1.5]),
        (["January 5, 1970"], {}, [4]),
    ],
)
def test_prices_and_dates_are_numbers_alone(texts, settings, numbers):
    labels, found = read(texts, **settings)
    assert not labels
    np.testing.assert_allclose(found, numbers)


def test_whole_numbers_are_both_however_pandas_wrote_them():
    labels, numbers = read(["7", "7.0", "12", "12", "NA", "NA", "3"])
    assert labels == ["12", "7"]
    np.testing.assert_equal(numbers, [7, 7, 12, 12, NAN, NAN, 3])


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["b", "NA", "b", "NA", "lone"], ["NA", "b"]),
        (["007", "007", "010"], ["007"]),
        (["1|2", "2", "1"], ["1", "2"]),
        (["1.2.3", "1.2.3"], ["1.2.3"]),
        ([f"https://shop.example/{n}" for n in [0, *range(50)]], []),
        ([None, ""], []),
    ],
)
def test_the_rest_are_labels_if_they_are_shared(texts, labels):
    assert read(texts) == (labels, None)


@given(st.lists(st.none() | st.text("ab1.,-/: |", max_size=6)))
def test_each_row_has_a_one_for_each_of_its_labels(texts):
    labels, _ = read(texts)
    found = cells(texts).labelled(pa.array(labels, pa.string()))
    expected = [[label in (text or "").split("|") for label in labels] for text in texts]
    assert found.dtype == np.float32 and found.toarray().tolist() == expected


def test_users_fall_into_even_ranges_and_a_request_may_use_a_point():
    incomes = cells([f"{n},5" for n in range(800)])
    (ranges,) = Segmentation.fit("income", incomes, notations())
    assert np.bincount(ranges.segments(incomes).flatten()).tolist() == [100] * 8
    asked = cells(["750.25", "-3", "high", None])
    assert ranges.segments(asked).to_pylist() == [[7], [0], [], []]


def test_a_label_of_few_users_is_not_kept():
    towns = cells(["big"] * MIN_USERS + ["small"] * (MIN_USERS - 1))
    (segmentation,) = Segmentation.fit("town", towns, notations())
    assert segmentation.labels == ["big"]
