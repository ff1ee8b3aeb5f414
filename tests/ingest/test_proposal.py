import pytest
import yaml

from recsys.config.inputs import InputsConfig
from recsys.errors import InputError
from recsys.ingest import propose_config
from tests.ingest.reading_files import read, written


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        (
            "ratings.csv",
            "userId,movieId,rating,timestamp\n1,2,4.0,964982703\n",
            {"user": "userId", "item": "movieId", "time": "timestamp", "rating": "rating"},
        ),
        (
            "Shop: #1.csv",
            "Orders\n\nSKU;Customer ID;Qty;Order Date;Order No\n1;2;3;2024-01-02;4\n",
            {"user": "Customer ID", "item": "SKU", "time": "Order Date", "weight": "Qty"}
            | {"basket": "Order No"},
        ),
        ("1.dat", "1::2::5::978300760\n", {"user": 0, "item": 1, "time": 3, "rating": 2}),
        ("kunden.csv", "Kunde,no\n1,2\n3,4\n", {"user": "Kunde", "item": "no"}),
        (
            "log.jsonl",
            '{"item": "a", "visitorid": 1, "event": "view"}\n',
            {"user": "visitorid", "item": "item", "event": "event"},
        ),
    ],
)
def test_the_proposal_reads_the_file_it_was_made_for(tmp_path, name, text, columns):
    file = written(tmp_path / name, text)
    config = yaml.safe_load(propose_config(file))
    assert list(config) == ["name", "workspace", "top_n", "inputs"]
    assert isinstance(config["name"], str)
    assert InputsConfig(**config["inputs"]).interactions.path == file
    proposed = config["inputs"]["interactions"]
    assert proposed["columns"] == columns
    assert read(file, columns, separator=proposed.get("separator"))


@pytest.mark.parametrize("text", ["", "user\n1\n"])
def test_a_file_without_two_columns_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="two columns"):
        propose_config(written(tmp_path / "a.csv", text))
