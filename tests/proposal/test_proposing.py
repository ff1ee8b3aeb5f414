import gzip
import zipfile

import pandas as pd
import pytest
import yaml
from deltalake import write_deltalake

from recsys.config.loading import load_config
from recsys.errors import ConfigError, InputError
from recsys.proposal import propose_config, sampling
from tests.ingest.reading_files import read, written
from tests.proposal.exports import order_lines, proposed, table
from tests.proposal.test_shapes import export

INPUT = "inputs.interactions"


def log(lines=None):
    return table("user,item,time", lambda x: (x.user, x.sku, str(x.at)), lines)


def rows_read(config):
    spec = config.inputs.interactions
    settings = spec.model_dump(exclude={"path", "columns"}, exclude_unset=True)
    return read(spec.path, spec.columns.model_dump(exclude_none=True), **settings)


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
            "Customer orders\n\nSKU;Customer ID;Qty;Order Date;Order No\n1;2;3;2024-01-02;4\n",
            {"user": "Customer ID", "item": "SKU", "time": "Order Date", "weight": "Qty"}
            | {"basket": "Order No"},
        ),
        ("1.dat", "1::2::5::978300760\n", {"user": 0, "item": 1, "time": 3, "rating": 2}),
        ("words.txt", "user_1 item_2\nuser_2 item_2\n", {"user": 0, "item": 1}),
        ("kunden.csv", "Kunde,Ware\n1,2\n3,4\n", {"user": "Kunde", "item": "Ware"}),
        (
            "log.jsonl",
            '{"item": "a", "visitorid": 1, "event": "view"}\n',
            {"user": "visitorid", "item": "item", "event": "event"},
        ),
    ],
)
def test_the_proposal_reads_the_file_it_was_made_for(tmp_path, name, text, columns):
    config = proposed(written(tmp_path / name, text))
    assert config.inputs.interactions.path == tmp_path / name
    assert dict(config.inputs.interactions.columns.mapped()) == columns
    assert rows_read(config)


@pytest.mark.parametrize("text", ["", "user\n1\n", "user,item\n"])
def test_a_file_without_two_columns_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="two columns"):
        propose_config(written(tmp_path / "a.csv", text))


@pytest.mark.parametrize(
    ("text", "setting", "value", "last"),
    [
        ('user\titem\tx\n1\ta\t"Heroes\n2\tb\t12"\n3\tc\tz\n', "quote", "none", ("3", "c")),
        ('1\ta\t"odd" bob\n1\tb\tz z\n', "quote", "none", ("1", "b")),
        ('user,item,x\n1,a,"1\n2"\n2,"b,c",z\n', "quote", None, ("2", "b,c")),
        ('user,item\n1,a\n2,"12\\", b"\n', "escape", "\\", ("2", '12", b')),
        ('user,item\n1,"=""007"""\n', "formulas", "values", ("1", "007")),
        ('user,item,x\n1,a,"=""007"""\n', "formulas", None, ("1", "a")),
        ("user;item;qty;price\n1;a;1.250;3,99\n", "decimal", ",", ("1", "a", 1250)),
        ('user,item,qty,price\n1,a,"1,250",3.99\n', "decimal", ".", ("1", "a", 1250)),
        ("Export\n1,a\n2,b\n", "skip_lines", 1, ("2", "b")),
        ("user,item\n1,é\n".encode("utf-16"), "encoding", "utf-16", ("1", "é")),
    ],
)
def test_the_sample_settles_how_values_are_written(tmp_path, text, setting, value, last):
    config = proposed(written(tmp_path / "a.csv", text))
    assert getattr(config.inputs.interactions, setting) == value
    assert rows_read(config)[-1] == last


@pytest.mark.parametrize(
    ("dates", "time_format"),
    [
        (["01/02/24", "25/02/24"], "day-first"),
        (["01/02/2024", "02/25/2024"], "month-first"),
        (["01.02.2024"], "day-first"),
        (["45316.4375"], "spreadsheet"),
        (["25-Jan-24"], "%d-%b-%y"),
    ],
)
def test_the_dates_settle_their_format(tmp_path, dates, time_format):
    text = "user,item,date\n" + "".join(f"1,a,{date}\n" for date in dates)
    config = proposed(written(tmp_path / "a.csv", text))
    assert config.inputs.interactions.time_format == time_format
    assert len(rows_read(config)) == len(dates)


def test_blanks_are_refused_by_name_until_they_are_filled(tmp_path):
    text = "Kunde;Artikel;Datum;Menge\nJürgen;a;01/02/2024;1.250\n".encode("cp1252")
    file = written(tmp_path / "a.csv", text)
    fills = {"encoding": "windows-1252", "time_format": "day-first", "decimal": "','"}
    blanks = propose_config(file).blanks
    assert list(blanks) == [f"{INPUT}.{key}" for key in fills]
    assert all(fill in blanks[f"{INPUT}.{key}"] for key, fill in fills.items())
    with pytest.raises(ConfigError, match=r"(?s)encoding: is blank.*time_format: is.*decimal: is"):
        proposed(file)
    overrides = [f"{INPUT}.{key}={fill}" for key, fill in fills.items()]
    for config in (load_config(tmp_path / "proposed.yaml", overrides), proposed(file, *overrides)):
        ((user, _, time, weight),) = rows_read(config)
        assert (user, time.month, weight) == ("Jürgen", 2, 1250)


def test_what_the_user_sets_is_kept_and_built_on(tmp_path):
    frame = table("a,b_id,rating,time", lambda x: (x.user, x.item, x.stars, x.at))
    file = written(tmp_path / "a.csv", frame.to_csv(index=False))
    columns = f"{INPUT}.columns"
    config = proposed(file, f"{columns}.user=a", f"{columns}.rating=null", "rules.deny=['7']")
    mapped = dict(config.inputs.interactions.columns.mapped())
    assert mapped == {"user": "a", "item": "b_id", "time": "time"}
    with pytest.raises(ConfigError, match=f"--set {INPUT}.encoding: unknown encoding"):
        propose_config(file, [f"{INPUT}.encoding=klingon"])


def test_the_users_text_stays_text(tmp_path):
    types = ["refund: yes", "buy #1", "view\u2028it", "???", "no", "007", "it's a view", "buy, now"]
    frame = table("user: {a},item #1,event,x\ny: 1", lambda x: (x.user, x.sku, types[x.n % 8], 1))
    frame.columns = ["user #", "item {id}", "event", "x\u2028y: 1"]
    config = proposed(written(tmp_path / "on.csv", frame.to_csv(index=False)))
    assert config.name == "on"
    assert config.feedback.event_types == set(types) - {"???", "no", "007"}
    assert len(rows_read(config)) == len(frame)


@pytest.mark.parametrize(
    ("shape", "feedback"),
    [
        ("personalize", {}),
        (
            "rees46",
            {"weights": {"remove_from_cart": 0, "view": 1, "purchase": 10}}
            | {"predict": ["purchase"], "had": ["purchase"]},
        ),
    ],
)
def test_event_types_are_given_their_meaning(tmp_path, shape, feedback):
    assert proposed(export(shape, tmp_path)).feedback.model_dump(exclude_unset=True) == feedback


@pytest.mark.parametrize(
    ("types", "line"),
    [
        (["paid", "refunded"], "  # returns: [refunded]"),
        (["bezahlt", "storniert"], "  returns: [storniert]"),
        (["borrow", "return"], None),
    ],
)
def test_returns_are_named(tmp_path, types, line):
    frame = table("user,item,action", lambda x: (x.user, x.item, types[x.refunded]))
    text = str(propose_config(written(tmp_path / "a.csv", frame.to_csv(index=False))))
    assert f"\n{line}" in text if line else "returns:" not in text


@pytest.mark.parametrize(
    ("counts", "unrated"),
    [
        ({0: 100, 1: 2, 2: 5, 3: 20, 4: 40, 5: 30}, [0]),
        ({0: 5, 1: 10, 2: 20, 3: 30, 4: 40, 5: 30}, None),
        ({-1: 30, 1: 10, 2: 20, 3: 30, 4: 40, 5: 30}, [-1]),
        ({0: 30, 1: 10, 2: 20, 3: 30, 4: 60, 5: 60}, "???"),
    ],
)
def test_a_value_that_is_no_rating_is_set_aside(tmp_path, counts, unrated):
    ratings = [value for value, count in counts.items() for _ in range(count)]
    text = "".join(f"{n % 9},{n % 50},{rating}\n" for n, rating in enumerate(ratings))
    draft = propose_config(written(tmp_path / "a.csv", "user,item,rating\n" + text))
    assert yaml.safe_load(str(draft)).get("feedback", {}).get("unrated") == unrated


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("order", ["user", "time"])
@pytest.mark.parametrize("ending", ["csv", "csv.gz", "jsonl", "parquet"])
def test_a_small_sample_sees_all_parts_of_a_sorted_log(
    tmp_path, monkeypatch, ending, order, repeats
):
    monkeypatch.setattr(sampling, "RUN_BYTES", 2000)
    monkeypatch.setattr(sampling, "RUN_ROWS", 40)
    frame = log(order_lines(1500, repeats=repeats)).sort_values(order, kind="stable")
    frame.iloc[-2500:, 1] = [None if n % 5 else x for n, x in enumerate(frame["item"][-2500:])]
    file = tmp_path / f"a.{ending}"
    if ending == "parquet":
        frame.to_parquet(file, row_group_size=5000)
    elif ending == "jsonl":
        frame.to_json(file, orient="records", lines=True)
    else:
        frame.to_csv(file, index=False)
    config = proposed(file)
    assert config.inputs.interactions.where == "`item` is not null"
    assert config.feedback.had == ([] if repeats else None)
    rows = (tmp_path / "proposed.yaml").read_text().split()[3]
    assert int(rows.replace(",", "")) < len(frame) / 3


def test_a_run_that_starts_within_a_quoted_value_finds_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "RUN_BYTES", 700)
    frame = log(order_lines(150)).assign(note='one, two\n"three"\nfour')
    spec = proposed(written(tmp_path / "a.csv", frame.to_csv(index=False))).inputs.interactions
    assert (spec.quote, spec.where, spec.columns.time) == (None, None, "time")


def test_lines_of_one_day_are_no_repeats(tmp_path):
    file = written(tmp_path / "a.csv", pd.concat([log(), log()]).to_csv(index=False))
    assert proposed(file).feedback.had is None


def test_lists_may_repeat_where_nothing_else_is_left(tmp_path):
    text = "user,item\n1,a\n1,b\n2,a\n"
    assert proposed(written(tmp_path / "a.csv", text)).feedback.had is None
    assert proposed(written(tmp_path / "a.csv", text + "2,b\n")).feedback.had == []


def test_high_grades_beside_zeros_keep_their_scale(tmp_path):
    file = written(tmp_path / "a.csv", "user,item,rating\n1,a,0\n1,b,7\n2,a,10\n")
    feedback = proposed(file).feedback
    assert (feedback.unrated, feedback.scale) == ([0], (1, 10))


def products():
    return pd.DataFrame({"sku": ["A-1", "A-2"], "title": ["Mug", "Tea"]})


def test_the_sheet_with_users_and_items_is_chosen(tmp_path):
    def workbook(**sheets):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False)
        return tmp_path / "a.xlsx"

    config = proposed(workbook(Products=products(), Empty=pd.DataFrame(), Sales=log()))
    assert config.inputs.interactions.sheet == "Sales"
    assert len(rows_read(config)) == len(log())
    blanks = propose_config(workbook(May=log(), June=log())).blanks
    assert blanks[f"{INPUT}.sheet"].endswith("May, June")


@pytest.mark.parametrize("zipped", [True, False])
def test_other_tables_beside_the_log_are_left_out(tmp_path, zipped):
    contents = {f"shop/orders-0{month}.csv": log().to_csv(index=False) for month in (1, 2)}
    contents |= {"shop/products.csv": products().to_csv(index=False), "shop/README": "Hello\n"}
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
            written(tmp_path / name, text)
    config = proposed(tmp_path / ("a.zip" if zipped else "shop"))
    assert len(rows_read(config)) == 2 * len(log())


@pytest.mark.parametrize("kind", ["orc", "feather", "json", "delta", "gzip without an ending"])
def test_every_format_is_sampled(tmp_path, kind):
    frame, path = log().infer_objects(), tmp_path / "events"
    if kind == "delta":
        write_deltalake(path, frame)
    elif kind == "json":
        frame.to_json(path, orient="records", indent=1)
    elif kind in ("orc", "feather"):
        getattr(frame, f"to_{kind}")(path)
    else:
        written(
            path / "part-1", gzip.compress(frame.to_json(orient="records", lines=True).encode())
        )
    assert len(rows_read(proposed(path))[-1]) == 3
