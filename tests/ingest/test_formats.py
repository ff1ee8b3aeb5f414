import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from recsys.config.inputs import Items
from recsys.errors import InputError
from recsys.ingest.formats.json_records import JsonReader
from tests.ingest.reading_files import PAIR, read, utc, written

TIMED = PAIR | {"time": "time"}
ITEM = {"item": "id", "text": ["about.title", "tags"], "attributes": {"tag": "tags"}}


def parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_json_numbers_keep_every_digit(tmp_path):
    text = '{"user": 12056403086574919751, "item": "007"}\n\n{"User": 7.0, "item": "null"}\n'
    assert read(written(tmp_path / "a.jsonl", text)) == [
        ("12056403086574919751", "007"),
        ("7", "null"),
    ]


@pytest.mark.parametrize(
    ("number", "expected"), [("70.0000000000", "70"), ("0E-10", "0"), ("1.2000001E7", "12000001")]
)
def test_a_json_id_is_its_decimal_text(tmp_path, number, expected):
    file = written(tmp_path / "a.jsonl", f'{{"user": {number}, "item": "7.0"}}')
    assert read(file) == [(expected, "7.0")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"user": 1, "item"', "line 2: .* is not a JSON object"),
        ("3", "line 2: .* is not a JSON object"),
        ('{"user": 1, "item": 1.205640308657492E18}', "line 2: item .* rounded"),
        ('{"user": 1}', "line 2: item .* is missing"),
        ('{"user": [1, 2], "item": 1}', "line 2: user .* is a list"),
        ('{"user": 1, "item": {"id": 1}}', "line 2: item is an object"),
        ('{"user": NaN, "item": 1}', "line 2: user .* is missing"),
        ("null", "line 2: .* is not a JSON object"),
        ('{"user": 1, "item": ' + "[" * 700 + "]" * 700 + "}", "line 2: .* over the limit of 20"),
        ('{"user": 1, "item": ' + "[" * 7000 + "]" * 7000 + "}", "line 2: .* not a JSON object"),
        ('{"user": 1, "item": "\\ud83d"}', "line 2: .* half of a character"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_json_lines(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "a.jsonl", '{"user": 1, "item": 2}\n' + line))


def test_nested_fields_and_lists_read_alike_in_json_and_parquet(tmp_path):
    text = '{"id": 1, "about": {"title": "Up"}, "tags": ["a", "b", "a"]}\n{"id": 2}\n'
    columns = {"id": [1, 2], "about": [{"title": "Up"}, None], "tags": [["a", "b", "a"], None]}
    for file in (written(tmp_path / "a.jsonl", text), parquet(tmp_path / "a.parquet", columns)):
        assert read(file, ITEM, Items) == [("1", "Up\na b a", ["a", "b"]), ("2", None, [])]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        (pa.array([1e15]), "1000000000000000"),
        (pa.array([Decimal("12056403086574919751")]), "12056403086574919751"),
        (pa.array([Decimal(70)], pa.decimal128(38, 10)), "70"),
        (pa.array([Decimal(0)], pa.decimal128(38, 10)), "0"),
        (pa.array([Decimal("7.5")], pa.decimal128(38, 10)), "7.5"),
        (pa.array([Decimal(2**64 + 1)], pa.decimal128(38, 18)), "18446744073709551617"),
        (pa.array([[Decimal(70)]], pa.list_(pa.decimal128(38, 10))), "70"),
        (pa.array([" 007"]).dictionary_encode(), " 007"),
        (pa.array(["x"], pa.large_string()), "x"),
    ],
)
def test_parquet_ids(tmp_path, cells, expected):
    assert read(parquet(tmp_path / "000000_0", {"user": cells, "item": [1]})) == [(expected, "1")]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1.2e18], "not an exact id"),
        ([float("nan")], "not an exact id"),
        ([None], "is missing"),
        ([b"\xff"], "holds binary"),
    ],
)
def test_parquet_values_that_are_no_ids(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        read(parquet(tmp_path / "a.parquet", {"user": cells, "item": [1]}))


@pytest.mark.parametrize(
    ("cells", "int96", "expected"),
    [
        (pa.array([datetime(2024, 1, 2, 9)], pa.timestamp("ns")), False, utc(2024, 1, 2)),
        (pa.array([utc(2024, 1, 2)], pa.timestamp("ms", "Europe/Paris")), False, utc(2024, 1, 2)),
        (pa.array([utc(2024, 1, 2)]), True, utc(2024, 1, 2)),
        (pa.array([date(2024, 1, 2)]), False, utc(2024, 1, 1, 15)),
        (pa.array([1704153600]), False, utc(2024, 1, 2)),
        (pa.array([1704153600000.0]), False, utc(2024, 1, 2)),
    ],
)
def test_parquet_times(tmp_path, cells, int96, expected):
    columns = {"user": [1], "item": [2], "time": cells}
    file = parquet(tmp_path / "a.parquet", columns, use_deprecated_int96_timestamps=int96)
    assert read(file, TIMED, timezone="Asia/Tokyo") == [("1", "2", expected)]


@pytest.mark.parametrize(("unit", "tag"), [("ms", b"\x1c"), ("us", b"\x2c")])
def test_the_old_timestamp_types_are_in_utc(tmp_path, unit, tag):
    times = pa.array([utc(2024, 1, 2)], pa.timestamp(unit, "UTC"))
    columns = {"user": [1], "item": [2], "time": times}
    content = parquet(tmp_path / "a.parquet", columns, store_schema=False).read_bytes()
    # Cut the logical type from the footer, which leaves the converted type, as old writers do.
    logical_type = b"\x4c\x8c\x11\x1c" + tag + b"\x00" * 4
    assert content.count(logical_type) == 1
    footer_size = int.from_bytes(content[-8:-4], "little") - len(logical_type)
    old = content[:-8].replace(logical_type, b"") + footer_size.to_bytes(4, "little") + b"PAR1"
    file = written(tmp_path / "a.parquet", old)
    assert read(file, TIMED, timezone="Asia/Tokyo") == [("1", "2", utc(2024, 1, 2))]


def test_a_partitioned_folder_gives_columns_and_skips_only_bookkeeping(tmp_path):
    parquet(tmp_path / "time=2024-01-02/user=007/_part.parquet", {"item": ["a"]})
    written(tmp_path / "time=2024-01-03/user=a%2Fb/part.csv", "item\nb\n")
    written(tmp_path / "time=2024-01-03/user=c/empty.csv", "")
    for name in ("_SUCCESS", ".part.crc", "_temporary/0/part.csv"):
        written(tmp_path / name, b"\xff")
    assert read(tmp_path, TIMED) == [("007", "a", utc(2024, 1, 2)), ("a/b", "b", utc(2024, 1, 3))]


def test_a_glob_may_start_in_a_folder_with_brackets(tmp_path):
    written(tmp_path / "[old] data/1.csv", "user,item\na,b\n")
    written(tmp_path / "[old] data/2.csv", "item;user\nd;c\n")
    written(tmp_path / "[old] data/README", "Not data")
    assert read(tmp_path / "[old] data/*.csv") == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", "user,item\n", "cannot be read: Parquet magic"),
        ("a.xlsx", "PK\x03\x04", "cannot be read"),
        ("a.xls", "<html><table>", "is XML or HTML"),
        ("000000_0", "Obj\x01\x04", "is an Avro file"),
        ("a.json", '[{"user": 1, "item": 2},', "record 2: .* cut short"),
        ("_delta_log/0.json", "{}", "Delta table"),
        ("_SUCCESS", "", "holds no files"),
    ],
)
def test_files_that_are_not_read(tmp_path, name, content, message):
    written(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_basket_is_an_id_that_may_be_empty(tmp_path):
    columns = {"user": "user", "item": "item", "basket": "order"}
    text = written(tmp_path / "log.csv", "user,item,order\nu,a,007\nu,b,\nu,c, \n")
    lines = '{"user": "u", "item": "a", "order": 7}\n{"user": "u", "item": "b"}\n'
    table = pa.table({"user": ["u", "u"], "item": ["a", "b"], "order": [7.0, None]})
    pq.write_table(table, tmp_path / "log.parquet")
    assert [row[2] for row in read(text, columns)] == ["007", None, None]
    for file in (written(tmp_path / "log.jsonl", lines), tmp_path / "log.parquet"):
        assert [row[2] for row in read(file, columns)] == ["7", None]


def test_a_key_may_be_nested_in_one_record_and_flat_in_another(tmp_path):
    text = '{"q": {"1": 0}, "user": 1, "r": {"v": 1}}\n{"user": 1, "r.v": 4}\n'
    columns = {"user": "user", "item": "r.v"}
    assert read(written(tmp_path / "a.jsonl", text), columns) == [("1", "1"), ("1", "4")]
    with pytest.raises(InputError, match=r"line 3: .* is not a JSON object"):
        read(written(tmp_path / "a.jsonl", text + "{"), columns)


def test_pyarrow_reads_json_lines_however_short(tmp_path, monkeypatch):
    monkeypatch.delattr(JsonReader, "_from_records")
    file = written(tmp_path / "a.jsonl", '{"user":1,"item":2}\n' * 120_000)
    assert len(read(file)) == 120_000


def test_decimal_is_for_text_alone(tmp_path):
    records = [{"user": "u", "item": "a", "w": 1.234, "v": None}]
    columns = PAIR | {"weight": ["v", "w"]}
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for file in (written(tmp_path / "a.json", json.dumps(records)), tmp_path / "a.parquet"):
        assert read(file, columns, decimal=",") == [("u", "a", 1.234)]


def test_a_mark_for_empty_gives_way_to_the_next_column(tmp_path):
    file = written(tmp_path / "a.csv", "user,item,paid,made\nu,a,NULL,2024-01-02\n")
    assert read(file, PAIR | {"time": ["paid", "made"]}) == [("u", "a", utc(2024, 1, 2))]


def test_maps_uuids_and_instants_in_lists(tmp_path):
    columns = {
        "user": pa.array([bytes(15) + b"\xff"], pa.binary(16)),
        "on": pa.array([[("page", "/"), ("sku", "a")]], pa.map_(pa.string(), pa.string())),
        "steps": [[{"at": utc(2024, 1, 2)}]],
    }
    mapped = {"user": "user", "item": "on.sku", "time": "steps.at"}
    found = read(parquet(tmp_path / "a.parquet", columns), mapped, timezone="Asia/Tokyo")
    assert found == [("00000000-0000-0000-0000-0000000000ff", "a", utc(2024, 1, 2))]


@pytest.mark.parametrize(("kind", "hour"), [("timestamp", 10), ("timestamp_ntz", 1)])
def test_sparks_orc_has_its_times(spark, tmp_path, kind, hour):
    jvm = spark._jvm.java.util.TimeZone
    before = jvm.getDefault()
    jvm.setDefault(jvm.getTimeZone("UTC"))
    try:
        rows = spark.sql(f"select 1 as user, 2 as item, {kind} '2024-01-25 10:00:00' as time")
        rows.write.orc(str(tmp_path / "log"))
    finally:
        jvm.setDefault(before)
    found = read(tmp_path / "log", TIMED, timezone="Asia/Tokyo")
    assert found == [("1", "2", utc(2024, 1, 25, hour))]


def test_a_damaged_orc_stripe_is_refused(tmp_path):
    file, ids = tmp_path / "a.orc", [str(n * n) for n in range(9000)]
    pyarrow.orc.write_table(pa.table({"user": ids, "item": ids}), file, compression="zlib")
    content = file.read_bytes()
    with pytest.raises(InputError, match="a stripe is damaged"):
        read(written(file, content[:2000] + b"\xff" * 2000 + content[4000:]))
