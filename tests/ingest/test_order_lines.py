import json

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.config.inputs import InputsConfig, Items
from recsys.errors import InputError
from recsys.ingest import read_inputs
from tests.ingest.reading_files import read, written

LINE = pa.struct({"sku": pa.string(), "qty": pa.int64(), "tags": pa.list_(pa.string())})
ORDER = pa.schema({"id": pa.int64(), "by": pa.struct({"id": pa.string()}), "lines": pa.list_(LINE)})
COLUMNS = {"user": "by.id", "item": "lines.sku", "weight": "lines.qty", "basket": "id"}
ORDERS = [
    {"id": 1, "by": {"id": "u"}, "lines": [{"sku": "a", "qty": 1}, {"sku": "b", "qty": 2}]},
    {"id": 2, "by": {"id": "v"}, "lines": []},
    {"id": 3, "by": {"id": "w"}, "lines": [{"sku": "a", "qty": -1, "tags": ["x", "y"]}]},
]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def files(folder, records, schema):
    table = pa.Table.from_pylist(records, schema)
    pq.write_table(table, folder / "a.parquet")
    pyarrow.orc.write_table(table, folder / "a.orc")
    written(folder / "a.jsonl", json_lines(records))
    written(folder / "a.json", json.dumps(records))
    return [folder / f"a.{ending}" for ending in ("parquet", "orc", "jsonl", "json")]


lines = st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3)), max_size=3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(lines, max_size=5))
def test_each_line_is_a_row_with_its_orders_columns(tmp_path_factory, more):
    orders = ORDERS + [
        {"id": 9 + at, "by": {"id": "x"}, "lines": [{"sku": sku, "qty": qty} for sku, qty in own]}
        for at, own in enumerate(more)
    ]
    expected = [
        (order["by"]["id"], line["sku"], line["qty"], str(order["id"]))
        for order in orders
        for line in order["lines"]
    ]
    for file in files(tmp_path_factory.getbasetemp(), orders, ORDER):
        assert read(file, COLUMNS) == expected


def test_an_order_without_its_list_is_a_bad_row(tmp_path):
    for file in files(tmp_path, [*ORDERS, {"id": 4, "by": {"id": "u"}}], ORDER):
        with pytest.raises(InputError, match=r" 4: item \(column 'lines.sku'\) is missing"):
            read(file, COLUMNS)


def test_an_object_is_never_an_id(tmp_path):
    for file in files(tmp_path, ORDERS, ORDER):
        with pytest.raises(InputError, match=r"no column 'lines'.* Did you mean 'lines.sku'"):
            read(file, {"user": "by.id", "item": "lines"})


def test_lists_within_lists_and_lists_of_ids(tmp_path):
    file = written(tmp_path / "a.json", json.dumps({"orders": ORDERS}, indent=1))
    nested = {key: f"orders.{column}" for key, column in COLUMNS.items()}
    assert read(file, nested) == [("u", "a", 1, "1"), ("u", "b", 2, "1"), ("w", "a", -1, "3")]
    file = written(tmp_path / "a.jsonl", json_lines([{"u": 1, "i": [2, 3]}, {"u": 4, "i": 5}]))
    assert read(file, {"user": "u", "item": "i"}) == [("1", "2"), ("1", "3"), ("4", "5")]


def test_other_lists_give_several_values(tmp_path):
    for file in files(tmp_path, ORDERS, ORDER):
        columns = {"item": "id", "attributes": {"holds": "lines.sku"}}
        assert read(file, columns, Items) == [("1", ["a", "b"]), ("2", []), ("3", ["a"])]
        columns = {"item": "lines.sku", "attributes": {"tag": "lines.tags"}}
        assert read(file, columns, Items) == [("a", []), ("b", []), ("a", ["x", "y"])]


def test_the_first_column_that_is_filled_counts(spark, tmp_path):
    calls = [
        {"guest": "g", "on": {"sku": "a", "cart": []}},
        {"id": "u", "guest": "g", "on": {"cart": [{"sku": "b"}, {"sku": "c"}]}},
        {"id": "u", "on": {"sku": "d", "cart": [{"sku": "b"}, {"sku": "c"}]}},
        {"id": "u", "on": {"page": "/"}},
    ]
    spec = {
        "path": written(tmp_path / "a.jsonl", json_lines(calls)),
        "columns": {"user": ["id", "guest"], "item": ["on.sku", "on.cart.sku"]},
        "where": "item is not null",
    }
    inputs = read_inputs(spark, InputsConfig(interactions=spec), "UTC", tmp_path / "saved")
    found = sorted(row["user"] + row["item"] for row in inputs.interactions.collect().to_pylist())
    assert found == ["ga", "ub", "uc", "ud"]


def test_a_table_has_order_lines_too(spark, tmp_path):
    spark.read.parquet(str(files(tmp_path, ORDERS, ORDER)[0])).createOrReplaceTempView("ordered")
    config = InputsConfig(interactions={"table": "ordered", "columns": COLUMNS})
    rows = read_inputs(spark, config, "UTC", tmp_path / "saved").interactions.collect()
    assert sorted((row["item"], row["weight"]) for row in rows.to_pylist()) == [
        ("a", -1),
        ("a", 1),
        ("b", 2),
    ]


def test_a_later_item_column_leaves_its_neighbours_their_values(tmp_path):
    schema = pa.schema({"u": pa.string(), "sku": pa.string(), "line": LINE})
    records = [{"u": "u", "sku": "a", "line": {"sku": "b", "qty": 4}}]
    for file in files(tmp_path, records, schema):
        columns = {"user": "u", "item": ["sku", "line.sku"], "weight": "line.qty"}
        assert read(file, columns) == [("u", "a", 4)]


def test_where_does_not_compare_a_list_with_one_value(spark, tmp_path):
    records = [{"u": 1, "i": 2, "tags": ["x", "test"]}, {"u": 3, "i": 4, "tags": ["x"]}]
    spec = {"path": written(tmp_path / "a.jsonl", json_lines(records))}
    spec["columns"] = {"user": "u", "item": "i"}

    def kept(where):
        config = InputsConfig(interactions=spec | {"where": where})
        return read_inputs(spark, config, "UTC", tmp_path / "saved").counts["interactions"].kept

    assert kept("tags not like '%test%'") == 1
    with pytest.raises(InputError, match=r"line 1: .* is a list"):
        kept("tags != 'test'")
