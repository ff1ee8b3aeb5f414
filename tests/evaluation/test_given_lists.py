from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.errors import InputError
from recsys.evaluation.given_lists import GivenLists, GivenRanker
from tests.models.ranking.planted import snapshot_of


@pytest.mark.parametrize(
    "text",
    [
        "user,item,score,as_of\nu,b,0.5,2025-01-25\nu,a,1.25,2025-01-25",
        "User;Item;Score;As Of\nu;b;0,5;25.01.2025\nu;a;1,25;25.01.2025",
        "user,item,RANK,as-of\nu,b,10,2025-01-25T00:30+09:00\nu,a,9,25 Jan 2025",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "lists.csv").write_text(text)
    lists = GivenLists.read(tmp_path / "lists.csv")
    assert (lists.rows["item"].tolist(), lists.dates) == (["a", "b"], [date(2025, 1, 25)])


@pytest.mark.parametrize(
    ("column", "value"), [("score", "inf"), ("rank", ""), ("as_of", "01/02/2025")]
)
def test_a_doubtful_value_is_named(tmp_path, column, value):
    (tmp_path / "lists.csv").write_text(f"user,item,{column}\nu,a,{value}")
    with pytest.raises(InputError, match=f"{column} '{value}' is not"):
        GivenLists.read(tmp_path / "lists.csv")


def test_a_given_list_keeps_its_order_without_what_is_not_allowed():
    lists = pd.DataFrame({"user": [2, 0, 2, 0, 2, 2], "item": [3, 1, 0, 4, 2, 1]})
    users = snapshot_of([(2, 0, 0)], 3, 5).users
    top = GivenRanker(lists).recommend(users, 2, ItemFilter.of(users, np.arange(5) < 4))
    assert top.items.tolist() == [[1, NO_ITEM], [NO_ITEM, NO_ITEM], [3, 2]]
