from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from recsys.data.ids import as_id, as_ids
from recsys.errors import InputError
from recsys.ingest.values import parse_ids
from recsys.serving.fresh_activity import Request

WHOLE = st.integers(-(2**63), 2**63 - 1)


@given(
    WHOLE
    | WHOLE.map(np.int64)
    | WHOLE.map(float)
    | st.floats()
    | st.floats(width=32).map(np.float32)
    | st.booleans()
    | st.dates()
    | WHOLE.map(Decimal)
    | st.from_regex(r"[0-9a.]+", fullmatch=True)
)
@example(np.float32(2**24))
@example(2.0**53 - 1)
def test_a_value_is_the_id_that_an_input_makes_of_it(value):
    ids, problems = parse_ids(pa.array([value]))
    if problems[0].is_valid:
        with pytest.raises(InputError):
            as_id(value, "user")
    else:
        assert as_id(value, "user") == ids[0].as_py()


def test_a_column_may_mix_types():
    mixed = pd.Series([7, 7.0, Decimal("7.000"), Decimal("7E+1"), b"7", "7.0", "007"])
    assert as_ids(mixed, "item") == ["7", "7", "7", "70", "7", "7.0", "007"]


@pytest.mark.parametrize(
    "value", [None, np.nan, pd.NA, pd.NaT, Decimal("NaN"), 0.5, ["a"], {"a": 1}, b"\xff"]
)
def test_what_is_no_id_is_refused(value):
    with pytest.raises(InputError, match=r"^user "):
        Request(value)


def test_a_rounded_float32_column_is_refused():
    with pytest.raises(InputError, match="not an exact id"):
        as_ids(pd.Series([2**24 + 1], dtype="float32"), "item")


def test_a_lone_value_is_a_list_of_one():
    lone = Request(4.0, "rye bread", None, "110", {"side": "left", "floor": 3, "size": 9.5})
    values = {"side": ["left"], "floor": ["3"], "size": ["9.5"]}
    assert lone == Request("4", np.array(["rye bread", ""]), None, pd.Series([110]), values)
    assert (lone.posts, lone.recent_items) == (["rye bread"], ["110"])
    assert lone.attributes == values
