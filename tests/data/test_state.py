from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.data import state
from recsys.data.index import Index
from recsys.data.snapshot import Timeline
from recsys.data.state import COLUMN_TYPES, EVENTS, UserState, copy_state
from recsys.storage import file_sizes

N_BUCKETS, N_USERS = 2, 400
FILLER = [f"u{number}" for number in range(10_000)]


@settings(max_examples=10)
@given(st.sets(st.text()), st.lists(st.text() | st.sampled_from(FILLER) | st.none()))
def test_ids_are_found_in_an_index_that_is_too_large_to_hash(odd, asked):
    # UTF-16 would order the last two the other way round.
    odd |= {"", "Z", "é", "\uff5e", "\U0001f600"}
    users = pa.table({"user": list({*FILLER, *odd})}).sort_by("user")
    index = Index(date.min, Timeline.untimed(), "UTC", [], users, users)
    numbers = {user: number for number, user in enumerate(users["user"].to_pylist())}
    asked = [*asked, *odd, "u9999 ", "\U0010ffff"]
    expected = [numbers.get(user, -1) for user in asked]
    assert index.user_numbers(asked).tolist() == expected
    assert (
        index.user_numbers(pa.chunked_array([asked[:2], asked[2:]], "string")).tolist() == expected
    )
    assert index.user_numbers([]).tolist() == []


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Events in row groups of 50, of users with none, a few, or several groups' worth."""
    monkeypatch.setattr(state, "ROW_GROUP_SIZE", 50)
    sizes = np.random.default_rng(0).choice([0, 1, 7, 130], N_USERS, p=[0.3, 0.3, 0.35, 0.05])
    user = np.repeat(np.arange(N_USERS), sizes)
    columns = {
        name: np.arange(len(user)).astype(kind) for name, kind in COLUMN_TYPES[EVENTS].items()
    }
    rows = pa.table(columns | {"user": user.astype("i4")})
    for bucket in range(N_BUCKETS):
        (folder := tmp_path / "dataset" / f"bucket={bucket}").mkdir(parents=True)
        pq.write_table(rows.filter(user % N_BUCKETS == bucket), folder / "part.parquet")
    copy_state(tmp_path / "dataset", tmp_path / "model" / "state" / EVENTS)
    return user, UserState(tmp_path / "model", N_BUCKETS, file_sizes(tmp_path / "model"))


def test_each_user_gets_all_their_rows_alone_or_with_others(stored):
    user, found = stored
    for asked in [*np.arange(-1, N_USERS)[:, None], np.array([399, 4, -1, 4, 201, 0])]:
        events = found.users(asked).events
        for row, number in enumerate(asked):
            assert np.array_equal(events.item[events.user == row], np.flatnonzero(user == number))


def test_one_user_costs_only_the_row_groups_that_hold_them(stored, monkeypatch):
    (user, found), read, sizes = stored, pq.ParquetFile.read_row_groups, []

    def counting(*arguments, **options):
        sizes.append(len(rows := read(*arguments, **options)))
        return rows

    monkeypatch.setattr(pq.ParquetFile, "read_row_groups", counting)
    own = found.users(user[[len(user) // 2]]).events
    assert len(own) <= sum(sizes) < len(own) + 100 < len(user) / 10
