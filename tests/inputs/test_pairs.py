import pytest

from recsys.errors import InputError
from recsys.inputs import read_pairs
from tests.inputs.reading_files import written


def test_every_column_comes_back_as_text_in_order(tmp_path):
    file = written(tmp_path / "a.csv", "\ufeffnote;Item;USER\r\n3,50;NA;007\r\n\r\n;1;007\r\n")
    assert list(read_pairs(file).to_pydict().items()) == [
        ("note", ["3,50", ""]),
        ("item", ["NA", "1"]),
        ("user", ["007", "007"]),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("user,item\n", "has no rows"),
        ("a,b\n", "no column 'user'.* header user,item"),
        ("user,item\na,\nb\n", "line 2: item .* is missing"),
        ("user,item\nb\n", "line 2: the row has 1 cell"),
        ('user,item\na,"b\n', "line 2: a quote is not closed"),
    ],
)
def test_bad_pairs(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_pairs(written(tmp_path / "a.csv", text))


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_pairs(tmp_path / "a.csv")
