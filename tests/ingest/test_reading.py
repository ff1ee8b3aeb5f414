import json
from datetime import datetime

import pytest

from recsys.config.inputs import InputsConfig
from recsys.errors import InputError
from recsys.ingest import InputCounts, open_inputs, read_inputs, scanning
from tests.ingest.reading_files import PAIR, written

JANUARY_2 = 1704153600  # 00:00 UTC, 09:00 in Tokyo
TIMED = PAIR | {"time": "time"}
POST = {"user": "who", "time": "at", "text": "body"}
LOG = """user,item,time,rating,event,price
007,a,2024-01-02 09:00,,view,9.99
NA,b,2024-01-02T00:00:01Z,"4,5",rate,10.5
bot,,never,,view,
null,c,2024-01-03 09:00,high,rate,20
short,row
"""


def read(spark, folder, **inputs):
    config = InputsConfig.model_validate(inputs, context={"folder": folder})
    return read_inputs(spark, config, "Asia/Tokyo", folder / "saved [1] 100%")


def rows(tables):
    """Times as epoch seconds."""
    found = (row.values() for row in tables.collect().to_pylist())
    plain = (tuple(int(v.timestamp()) if isinstance(v, datetime) else v for v in r) for r in found)
    return sorted(plain, key=str)


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    files = {
        "log.csv": LOG,
        "items/1.csv": "id,name,about,tags,from\na,Up,A house,x|y,2024-01-02 09:00\nb,,,,\n",
        "items/2.jsonl": '{"id": "b"}\n',
        "posts.csv": f"who,at,body\n@a,{JANUARY_2},hi\n@b,{JANUARY_2},\n@c,{JANUARY_2},lost\n",
        "map.csv": "handle,id\n@a,007\n@b,007\n",
    }
    for name, text in files.items():
        written(folder / name, text)
    spark.sql(
        f"SELECT 7L AS who, timestamp_seconds({JANUARY_2}) AS at, named_struct('id', id) AS song "
        "FROM range(3)"
    ).createOrReplaceTempView("plays")
    item_columns = {"item": "id", "title": "name", "text": ["name", "about"]}
    item_columns |= {"available_from": "from"}
    item_columns |= {"attributes": {"tag": {"column": "tags", "separator": "|"}}}
    user_map = {"path": "map.csv", "columns": {"source_user": "handle", "user": "id"}}
    inputs = read(
        spark,
        folder,
        interactions={
            "path": "log.csv",
            "columns": TIMED | {"rating": "rating", "event": "event"},
            "where": "user != 'bot'",
            "bad_rows": "skip",
        },
        items={"path": "items", "columns": item_columns},
        sources={
            "blog": {"path": "posts.csv", "columns": POST, "user_map": user_map},
            "music": {
                "table": "plays",
                "columns": {"user": "who", "time": "at", "item": "song.id"},
                "where": "song.id = 2",
            },
        },
    )
    return inputs, folder / "saved [1] 100%"


def test_clean_rows(shop):
    inputs, _ = shop
    assert rows(inputs.interactions) == [
        ("007", "a", JANUARY_2, None, "view", 1.0, None),
        ("NA", "b", JANUARY_2 + 1, 4.5, "rate", 1.0, None),
    ]
    assert rows(inputs.items) == [
        ("a", "Up", "Up\nA house", JANUARY_2, None, ["x", "y"]),
        ("b", None, None, None, None, []),
    ]
    assert {name: rows(posts) for name, posts in inputs.sources.items()} == {
        "blog": [("007", JANUARY_2, "hi", None), ("007", JANUARY_2, None, None)],
        "music": [("7", JANUARY_2, None, "2")],
    }


def test_an_absent_input_has_its_schema_and_no_rows(shop):
    assert shop[0].users.collect().to_pydict() == {"user": []}


def test_every_row_is_accounted_for(spark, shop):
    assert open_inputs(spark, shop[1]).counts == {
        "interactions": InputCounts(kept=2, skipped=2, filtered=1),
        "items": InputCounts(kept=2),
        "sources.blog.user_map": InputCounts(kept=2),
        "sources.blog": InputCounts(kept=2, unmapped=1),
        "sources.music": InputCounts(kept=1, filtered=2),
    }


def test_skipped_rows_are_saved(shop):
    (file,) = (shop[1] / "bad_rows/interactions").glob("*.json")
    bad = {row["place"][-15:]: row for row in map(json.loads, file.read_text().splitlines())}
    assert bad["log.csv, line 5"]["problem"].startswith("rating 'high'")
    assert bad["log.csv, line 6"]["record"] == "short,row"


def test_where_compares_numbers_and_local_times(spark, tmp_path):
    text = (
        "user;item;ts;stars;Unit Price\n"
        f"a;kept;{JANUARY_2};4,5;10.5\na;cheap;{JANUARY_2};4,5;9.99\n"
        f"a;early;{JANUARY_2 - 1};4,5;11\na;poor;{JANUARY_2};3,5;11\n"
        f"a;unrated;{JANUARY_2};;11\na;bad;{JANUARY_2};high;11\n"
    )
    interactions = {
        "path": written(tmp_path / "a.csv", text),
        "columns": PAIR | {"time": "ts", "rating": "stars"},
        "where": "`Unit Price` > 10 and stars >= 4 and ts >= '2024-01-02 09:00' and ts > 5",
        "bad_rows": "skip",
    }
    inputs = read(spark, tmp_path, interactions=interactions)
    assert [row[1] for row in rows(inputs.interactions)] == ["kept"]
    assert inputs.counts["interactions"] == InputCounts(kept=1, skipped=1, filtered=4)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "has no rows"),
        ("user,item\n", {}, "has no rows"),
        ("user,item\na,b\n,b\n,c\n", {}, r"a.csv, line 3: user .* `bad_rows: skip`"),
        ("user,item\n,b\n", {"bad_rows": "skip"}, "No good row is left"),
        ('user,item\na,b\na,"b\n', {"bad_rows": "skip"}, "line 3: a quote is not closed"),
        ("user,item,paid\na,b,false\nc,d,\n", {"where": "paid"}, "removes all 2 rows"),
        ("user,item\na,b\n", {"where": "lang = 'en'"}, "no column `lang`"),
        ("user,item\na,b\n", {"where": "user = = 1"}, "Syntax error"),
        ("user,item\na,b\n", {"where": "user > 1"}, "the value 'a' is not a"),
        ("", {"path": "b.csv"}, "b.csv does not exist"),
        ("", {"path": None, "table": "no such"}, "not in Spark's catalog"),
    ],
)
def test_refusals_are_one_plain_line(spark, tmp_path, caplog, capfd, text, settings, message):
    spec = {"path": written(tmp_path / "a.csv", text), "columns": PAIR} | settings
    with pytest.raises(InputError, match=message) as refusal:
        read(spark, tmp_path, interactions=spec)
    assert "\n" not in str(refusal.value)
    assert not caplog.text + capfd.readouterr().err
    with pytest.raises(InputError, match="no saved inputs"):
        open_inputs(spark, tmp_path / "saved [1] 100%")


def test_conflicting_repeats_are_refused(spark, tmp_path):
    file = written(tmp_path / "a.csv", "user,item\na,x\nb,x\na,x\na,y\n")
    users = {"path": file, "columns": {"user": "user", "attributes": {"kind": "item"}}}
    with pytest.raises(InputError, match=r"line 5: user 'a' .* another attributes.kind .*line 2"):
        read(spark, tmp_path, interactions={"path": file, "columns": PAIR}, users=users)


@pytest.mark.parametrize(
    ("posts", "message"), [("", "has no rows"), ("z,2024-01-02,hi\n", "none of its users")]
)
def test_a_mapped_source_that_leaves_nothing_is_refused(spark, tmp_path, posts, message):
    log = written(tmp_path / "a.csv", "user,item,time\na,b,2024-01-02\n")
    source = {
        "path": written(tmp_path / "b.csv", "who,at,body\n" + posts),
        "columns": POST,
        "user_map": {"path": log, "columns": {"source_user": "item", "user": "user"}},
    }
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, interactions={"path": log, "columns": TIMED}, sources={"s": source})


def test_every_problem_of_every_input_is_named_at_once(spark, tmp_path):
    log = written(tmp_path / "a.csv", "user,item,time\n,b,soon\nc\n,d,2024-01-02\n")
    inputs = InputsConfig(
        interactions={"path": log, "columns": TIMED},
        items={"path": log, "columns": {"item": "sku", "title": "name"}},
        users={"path": tmp_path / "b.csv", "columns": {"user": "user"}},
    )
    expected = ["no column 'sku' or 'name'", "b.csv does not exist"]
    for thorough, more in [(False, []), (True, ["2: time 'soon'", "2: user", "3: the row has"])]:
        with pytest.raises(InputError) as refusal:
            read_inputs(spark, inputs, "UTC", tmp_path / "saved", thorough)
        for line, part in zip(str(refusal.value).splitlines(), expected + more, strict=True):
            assert part in line


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_large_text_file_is_read_by_every_core(spark, tmp_path, monkeypatch, name):
    for limit in ("DRIVER_BYTES", "MIN_PART_BYTES"):
        monkeypatch.setattr(scanning, limit, 1)
    # Only the first row says that days come first.
    log = [("u", "first", "25/01/2024"), *[("u", str(at), "02/01/2024") for at in range(99)]]
    log[-1] = ("", "last", "02/01/2024")
    lines = [json.dumps(dict(zip(TIMED, row, strict=True))) for row in log]
    lines = ["user,item,time", *map(",".join, log)] if name == "a.csv" else lines
    spec = {"path": written(tmp_path / name, "\n".join(lines)), "columns": TIMED}
    inputs = read(spark, tmp_path, interactions=spec | {"bad_rows": "skip"})
    assert len(inputs.interactions.parts) == spark.sparkContext.defaultParallelism > 1
    assert [row[2] for row in rows(inputs.interactions)].count(JANUARY_2 - 9 * 3600) == 98
    (bad,) = (tmp_path / "saved [1] 100%/bad_rows/interactions").iterdir()
    assert json.loads(bad.read_text())["place"].endswith(f"line {len(lines)}")
