import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys.config.inputs import InputsConfig, Interactions
from recsys.errors import InputError
from recsys.ingest import read_inputs
from recsys.ingest.scanning import scan
from tests.ingest.reading_files import PAIR, utc, written

LONG = 1205640308657491975
HEADER = "user,item,at,day,end,Unit Price,size,a.b,Status,origin,wanted"
ROWS = [
    f"{LONG},a,2024-01-02 08:00,1,x,3.5,n/a,p,paid,web,true",
    f"{LONG + 1},b,2024-01-02 10:00,2,y,12,4,q,refunded,app,false",
    "7,c,2024-03-01 10:00,3,y,9,20,q,,,false",
]


@pytest.fixture(scope="module")
def origins(spark, tmp_path_factory):
    file = written(tmp_path_factory.mktemp("where") / "a.csv", "\n".join([HEADER, *ROWS]))
    spark.read.csv(str(file), header=True).createOrReplaceTempView("where_orders")
    spark.sql("select 7 as id").createOrReplaceTempView("staff")
    return {"file": {"path": file}, "table": {"table": "where_orders"}}


def kept(spark, origin, where):
    spec = Interactions(**origin, columns=PAIR | {"time": "at"}, where=where)
    found = scan(lambda: spark, spec, "Asia/Tokyo")
    tasks = found.each_task(lambda _, batches: [row for b in batches for row in b.to_pylist()])
    rows = [row for task in tasks for row in task if row.get("wanted", True)]
    assert [row["problem"] for row in rows if row["problem"]] == []
    return "".join(sorted(row["item"] for row in rows))


@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("at > timestamp '2024-03-01' - interval 30 day and day > 0", "c"),
        ("case when end = 'x' then true else day = 3 end", "ac"),
        (f"user not in ({LONG}, 7)", "b"),
        (f"user in ('{LONG}', 7.5, {10**25})", "a"),
        (f"coalesce(user, 0) = {LONG + 1} or user % 10 = 7", "bc"),
        ("10 > unit_price and unit_price * 2 > 6 and -1 < `Unit Price`", "ac"),
        ("size != 'n/a' and size between 1 and 10 /* isn't size > 1 */", "b"),
        ("a.b = 'p' or `a.b` = 'at'", "a"),
        ("wanted or origin = 'app'", "ab"),
        ("exists(array('x', 'z'), day -> day = end)", "a"),
        ("exists (select 1 from staff where id = day + 4)", "c"),
        ("user not in (select id from staff)", "ab"),
        ("time >= '2024-01-02T00:00:00Z' and hour(at) = 10 and at >= '2024-01-02 10:00'", "bc"),
    ],
)
def test_a_condition_on_a_file_is_plain_sql(spark, origins, where, items):
    assert kept(spark, origins["file"], where) == items


def test_a_tables_text_compares_exactly_too(spark, origins):
    where = f"user not in ({10**20}, {LONG}) and size != 'n/a' and size between 3.5 and 10"
    assert kept(spark, origins["table"], where) == "b"


def test_an_unmapped_instant_keeps_its_zone(spark, tmp_path):
    columns = {"user": [1, 1], "item": ["a", "b"], "at": [utc(2024, 1, 2, 5)] * 2}
    columns["paid"] = [utc(2024, 1, 2, 4), utc(2024, 1, 2, 6)]
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert kept(spark, {"path": tmp_path / "a.parquet"}, "paid > at") == "b"


@pytest.mark.parametrize(
    ("origin", "where", "column"),
    [
        ("file", "status != 'refunded'", "status"),
        ("file", "day > 0 and lower(Status) not in ('refunded', 'void')", "Status"),
        ("file", "status not like all ('ref%', 'void')", "status"),
        ("file", "(status is null or status <> 'x') and not (origin = 'app' or day = 9)", "origin"),
        ("table", "status not like 'ref%'", "status"),
    ],
)
def test_a_row_dropped_only_for_an_empty_cell_is_refused(
    spark, origins, tmp_path, origin, where, column
):
    spec = {**origins[origin], "columns": PAIR, "where": where, "bad_rows": "skip"}
    place = "line 4" if origin == "file" else "table where_orders"
    message = rf"{place}: .* because {column} is empty.*\({column} is null or .*is not null and"
    with pytest.raises(InputError, match=message):
        read_inputs(spark, InputsConfig(interactions=spec), "UTC", tmp_path)


@pytest.mark.parametrize("origin", ["file", "table"])
@pytest.mark.parametrize(
    ("where", "items"),
    [
        ("status is null or status != 'refunded'", "ac"),
        ("status is not null and status != 'refunded'", "a"),
        ("status not in ('', 'refunded')", "a"),
        ("status != 'refunded' and origin = 'web'", "a"),
        ("status != 'refunded' or day = 3", "ac"),
    ],
)
def test_a_condition_that_settles_empty_cells_is_followed(spark, origins, origin, where, items):
    assert kept(spark, origins[origin], where) == items


def test_a_row_without_its_user_is_not_in_doubt(spark, tmp_path):
    file = written(tmp_path / "a.csv", "user,item,at\n,a,2024-01-02\nu,b,2024-01-02\n")
    assert kept(spark, {"path": file}, "user != 'bot'") == "b"


def test_user_never_means_sparks_account(spark, origins):
    spark.sql("select 'bot' as who, 'a' as item").createOrReplaceTempView("visits")
    spec = Interactions(table="visits", columns=PAIR | {"user": "who"}, where="user != 'bot'")
    with pytest.raises(InputError, match="no column `user`"):
        scan(lambda: spark, spec, "UTC")
    with pytest.raises(InputError, match="subquery cannot see"):
        kept(spark, origins["file"], "exists (select 1 from staff where id = user)")


def test_an_orders_later_lines_are_not_dropped_for_their_empty_event(spark, tmp_path):
    file = written(tmp_path / "a.csv", "user,item,order,status\nu,a,1,paid\nu,b,1,\n")
    columns = PAIR | {"basket": "order", "event": "status"}
    spec = Interactions(path=file, columns=columns, where="status = 'paid'")
    with pytest.raises(InputError, match=r"line 3: .* only because status is empty"):
        read_inputs(spark, InputsConfig(interactions=spec), "UTC", tmp_path / "saved")
