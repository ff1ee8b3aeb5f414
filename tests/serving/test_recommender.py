"""From a saved model to a table of lists, on generated data."""

from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from recsys.data.index import LISTABLE, Index, attribute_column
from recsys.data.manifest import save_manifest
from recsys.data.policy import HoldoutShare, ListPolicy
from recsys.models.ranking import lists
from recsys.models.ranking.listwise_mf.ranker import ListwiseMF
from recsys.serving import artifact
from recsys.serving.fresh_activity import Request
from recsys.serving.recommender import Recommender
from tests.models.ranking.planted import planted

DATA = planted(n_users=40, n_new=4, sources=0, topics=False)


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    folder, ranker = tmp_path_factory.mktemp("model"), ListwiseMF()
    ranker.fit(DATA)
    maker, numbers = lists.ListMaker.at(DATA, ranker), range(DATA.n_items)
    items = {
        "item": [f"{n:03}" for n in numbers],
        "title": [f"Title {n}" for n in numbers],
        LISTABLE: maker.available,
        attribute_column("brand"): [[str(n % 5)] for n in numbers],
    }
    users = pa.table({"user": [f"{n:03}" for n in range(DATA.n_users)]})
    facts = (date(2025, 1, 1), DATA.timeline, "UTC", [])
    Index(*facts, users, pa.table(items), {"recommendations": ListPolicy(caps={"brand": 1})}).save(
        folder
    )
    artifact.save_ranker(folder, "listwise-mf", maker)
    save_manifest(folder, top_n=8)
    return Recommender(folder)


def test_each_row_has_its_own_users_reason_where_lists_are_short_and_some_fall_back(recommender):
    users = DATA.users.select(np.array([39, 0, 38, 1, 2]))
    rows = pa.concat_tables(recommender.lists(users)).to_pandas()
    assert rows.groupby("row").size().tolist() == [5] * 5
    fell_back = rows["row"].isin([0, 2])
    assert set(zip(rows["basis"][fell_back], rows["reason"][fell_back], strict=True)) == {
        ("popular", "Popular")
    }
    for row, own in rows[~fell_back].groupby("row"):
        named = set(own["reason"].str.extractall(r"Title (\d+)")[0].astype(int))
        assert named and named <= set(users.events.item[users.events.user == row])


def test_the_holdout_gets_what_a_stranger_does_less_what_they_have_had(recommender, monkeypatch):
    users = DATA.users.select(np.arange(30))
    personal = pa.concat_tables(recommender.lists(users)).to_pandas()
    monkeypatch.setitem(vars(recommender.index), "holdout", HoldoutShare(0.5))
    rows = pa.concat_tables(recommender.lists(users)).to_pandas()
    held = rows["group"] == "holdout"
    assert 5 < rows["row"][held].nunique() < 25 and set(rows["basis"][held]) == {"popular"}
    assert rows["item"][~held].equals(personal["item"][~held])
    for row, own in rows[held].groupby("row"):
        had = [f"{item:03}" for item in users.events.item[users.events.user == row]]
        stranger = recommender.answer([Request("nobody", exclude=had)])
        assert own["item"].tolist() == stranger["item"].to_pylist()


def test_a_block_is_encoded_once(recommender, monkeypatch):
    sizes = []
    monkeypatch.setattr(lists, "BLOCK_USERS", 16)
    monkeypatch.setattr(ListwiseMF, "encode", lambda _, users: sizes.append(len(users)) or users)
    rows = pa.concat_tables(recommender.lists(DATA.users))["row"]
    assert sizes == [16, 16, 8] and rows.unique().to_pylist() == list(range(40))


def test_no_users_give_a_table_with_the_same_columns(recommender):
    (none,), (some,) = (recommender.lists(DATA.users.select(np.arange(n))) for n in (0, 1))
    assert not len(none) and none.schema == some.schema
