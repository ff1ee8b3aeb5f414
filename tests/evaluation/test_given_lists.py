from datetime import date

import pytest

from recsys.errors import InputError
from recsys.evaluation.given_lists import GivenLists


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
