import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.etl.spelling import respelt, spelling_matters
from tests.shop import Shop, exit_code, tiny_shop

USERS = "inputs.users={path: other.csv, columns: {user: id}}"
SOURCE = "inputs.sources.forum={path: other.csv, columns: {user: id, time: time, text: id}}"
DENY = "rules.deny={path: other.csv, columns: {item: id}}"
ITEMS = "inputs.items={path: other.csv, columns: {item: id}}"


def check(folder, setting, ids=()):
    shop = tiny_shop(folder)
    Shop.write(
        folder, {"other": pd.DataFrame({"id": ids, "time": "2025-01-09"})}, shop.conf.read_text()
    )
    return exit_code("check", shop.conf, "--set", setting)


@pytest.mark.parametrize(
    ("setting", "ids", "message"),
    [
        (USERS, ["u1.0", "u2.0"], "its ids are like 'u1.0', and those are like 'u1'"),
        (USERS, [f"customer {n}" for n in range(12)], "inputs.users has none of the users"),
        (SOURCE, ["U1", "U2"], "inputs.sources.forum has none of the users"),
        (ITEMS, ["i1", "I2", "I3"], "spells 2 items otherwise than inputs.interactions does"),
        ("rules.deny=[I3, gone]", [], "'I3' matches no item, but 'i3' is one"),
        (DENY, [f"barcode {n}" for n in range(20)], "rules.deny: none of its 20 ids is an item"),
    ],
)
def test_ids_that_cannot_be_meant_to_match_nothing(spark, tmp_path, capsys, setting, ids, message):
    assert check(tmp_path, setting, ids) == 2
    assert message in capsys.readouterr().err


def test_a_rule_may_name_items_that_are_not_out_yet(spark, tmp_path, capsys):
    assert check(tmp_path, DENY, [f"i{n}" for n in range(100, 125)]) == 0
    assert "rules.deny: 25 of its 25 ids match no item." in capsys.readouterr().out


def test_an_evaluation_may_hide_half_of_the_users(spark, tmp_path):
    settings = {"windows": 1, "min_users": 1, "new_users": {"less_active_half": True}}
    shop = tiny_shop(tmp_path, interval="3d", evaluation=settings)
    assert exit_code("evaluate", shop.conf, "--models", "pop") == 0


@given(
    st.sets(st.integers(0, 10**20), min_size=1), st.sampled_from(["{}.0", "00{}", " {} ", "'{}"])
)
def test_each_other_spelling_finds_its_own_id(numbers, spelling):
    known = pa.array(map(str, numbers))
    found = respelt(pa.array([*map(spelling.format, numbers), "x"]), known)
    assert found == sorted((spelling.format(number), str(number)) for number in numbers)
    assert not spelling_matters(known)
