import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from recsys.etl.by_user import whole_users


@given(st.lists(st.integers(0, 5)), st.integers(1, 6))
def test_every_row_comes_once_and_no_user_is_split(users, size):
    rows = pd.DataFrame({"user": sorted(users), "row": range(len(users))})
    parts = list(whole_users(rows[start : start + size] for start in range(0, len(rows), size)))
    assert [row for part in parts for row in part["row"]] == list(rows["row"])
    assert sum(part["user"].nunique() for part in parts) == len(set(users))
    longest = max(map(users.count, users), default=0)
    assert all(0 < len(part) < longest + size for part in parts)
