import pyarrow as pa
import pytest

from recsys.config.loading import make_config
from recsys.errors import InputError
from recsys.ingest import read_pairs
from recsys.ingest.pairs import times_of
from tests.ingest.reading_files import written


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
        ("", "has no rows"),
        ("user,item\n", "has no rows"),
        ("a,b\n", "no column 'user' or 'item'; it has 'a', 'b'"),
        ("user,item\na,\nb\n", "line 2: item .* is missing"),
        ("user,item\nb\n", "line 2: the row has 1 cell"),
        ('user,item\na,"b\n', "line 2: a quote is not closed"),
    ],
)
def test_bad_pairs(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_pairs(written(tmp_path / "a.csv", text))


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_pairs(tmp_path / "a.csv")


def times(tmp_path, cells, mapped=("user", "item", "time"), **spec):
    interactions = {"path": "a.csv", "columns": {name: name for name in mapped}, **spec}
    settings = {"name": "a", "workspace": "w", "inputs": {"interactions": interactions}}
    config = make_config(settings | {"timezone": "Europe/Paris"}, tmp_path, "test")
    return times_of(pa.table({"Time": cells}), config, "pairs.csv")


@pytest.mark.parametrize("cell", ["02|01|70 01", "1970-01-02 01:00", "1970-01-02T00:00:00Z"])
def test_a_time_is_in_the_inputs_format_or_a_usual_one(tmp_path, cell):
    found = times(tmp_path, [cell, ""], time_format="%d|%m|%y %H")
    assert found.to_pylist() == [86_400 * 10**6, None]


@pytest.mark.parametrize(
    ("cell", "message"), [("noon", "pair 2: time 'noon' is not a date"), ("1/2/2024", "day-first")]
)
def test_a_bad_time_is_refused_unless_the_data_has_no_time(tmp_path, cell, message):
    with pytest.raises(InputError, match=message):
        times(tmp_path, ["", cell])
    assert times(tmp_path, ["", cell], ("user", "item")) is None
