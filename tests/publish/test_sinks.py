import errno
import getpass
import json
import os
import random
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

from recsys.config.job import Sink
from recsys.errors import ConfigError, CrossloopError
from recsys.publish.followers import Followers
from recsys.publish.pointer import Publisher
from recsys.publish.registry.tracker import Tracker
from recsys.publish.sinks.base import Owner
from recsys.publish.sinks.database import DatabaseTable
from recsys.scoring import write_part
from recsys.serving.recommender import PUBLISHED
from recsys.workspace.folder import Pointer
from tests.processes import free_port
from tests.shop import Shop, exit_code, night, tiny_shop

AWKWARD = ["007", "", "NULL", "\\N", "\\.", 'a,"b"\n\'; DROP TABLE lists; --', "用户"]


@pytest.fixture(scope="module")
def postgres():
    """A real server on loopback. It refuses to run as root."""
    servers = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), shutil.which("pg_ctl")]
    assert servers[0], "these tests need PostgreSQL's pg_ctl"
    user, port = "nobody" if os.geteuid() == 0 else getpass.getuser(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user)

        def control(*arguments):
            command = [servers[0], "-s", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        control("initdb", "-o", "-U shop -A trust -E UTF8 --no-locale --no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {folder} -c wal_level=logical -c fsync=off"
        control("start", "-l", f"{folder}/log", "-o", options)
        yield f"postgresql://shop:s3cret@127.0.0.1:{port}/postgres"
        control("stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return f"sqlite:///{tmp_path / 'shop.db'}"


def query(url, statement):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None


def saved_lists(folder, run_id, users):
    columns = {"item": "i", "rank": 1, "score": 0.1 + 0.2, "basis": "popular", "reason": "a\0b"}
    rows = pd.DataFrame({"user": users, **columns, "run_id": run_id, "as_of": date(2025, 1, 1)})
    rows.to_parquet(folder / run_id)
    return folder / run_id


def test_publish_rollback_promote_and_status_move_every_target(spark, tmp_path, url):
    spark.sql("DROP TABLE IF EXISTS nightly")
    publish = [
        {"table": "nightly"},
        {"table": "nightly", "url": url},
        {"table": "similar_nightly", "url": url, "rows": "similar_items"},
    ]
    shop = tiny_shop(tmp_path / "it's here", publish=publish)

    def assert_all_on(run):
        counting = "SELECT run_id, count(*) FROM nightly GROUP BY run_id"
        assert list(map(tuple, spark.sql(counting).collect())) == [(run.id, 120)]
        assert query(url, counting) == [(run.id, 120)]
        assert query(url, "SELECT DISTINCT run_id FROM similar_nightly") == [(run.id,)]

    first = shop.run(**night(28)).run
    assert_all_on(first)
    second = shop.run(**night(29)).run
    assert_all_on(second)
    assert spark.table("nightly").where("predicted_rating IS NULL").count() == 120
    Publisher(shop.config()).rollback()
    assert_all_on(first)
    Publisher(shop.config()).promote()
    assert_all_on(second)
    assert Publisher(shop.config()).mend() == []
    query(url, "DELETE FROM nightly")
    assert exit_code("status", shop.conf) == 0
    assert_all_on(second)

    query(url, "CREATE TABLE backup AS SELECT * FROM nightly")
    with pytest.raises(ConfigError, match=r"did not put there|has other columns"):
        shop.run(f"publish=[{{table: backup, url: '{url}'}}]", **night(30))


def test_somebody_elses_table_is_left_alone(spark, tmp_path, url):
    query(url, "CREATE TABLE orders AS SELECT 1 AS item")
    spark.sql("CREATE TABLE IF NOT EXISTS orders USING parquet AS SELECT 1 AS item")
    for sink in ({"table": "orders"}, {"table": "orders", "url": url}):
        with pytest.raises(ConfigError, match="exists, but not as this recommender's"):
            tiny_shop(tmp_path, publish=[sink]).run()
    assert query(url, "SELECT * FROM orders") == [(1,)] and spark.table("orders").count() == 1


def published(folder, *sinks):
    """A workspace with two runs of one list each, the second live. Nothing follows it yet."""
    config = tiny_shop(folder, publish=list(sinks)).config()
    publisher = Publisher(config)
    with (workspace := publisher.workspace).locked():
        runs = [workspace.new_run("key") for _ in range(2)]
        for run in runs:
            run.table("recommendations").mkdir(parents=True)
            saved_lists(run.table("recommendations"), run.id, ["u"])
        workspace.point(Pointer(run=runs[1].id, earlier=[runs[0].id]))
    return publisher, runs


@pytest.fixture
def without_alias(monkeypatch):
    """These runs have no model to register."""
    monkeypatch.setattr(Followers, "_move_alias", lambda *arguments: False)


def unmarked(url, name, run_ids, more=""):
    """A table as 0.1.0 made it."""
    columns = (
        '"user" TEXT, item TEXT, rank INTEGER, score DOUBLE PRECISION, basis TEXT, reason TEXT, '
        "predicted_rating DOUBLE PRECISION, run_id TEXT, as_of DATE"
    )
    query(url, f"CREATE TABLE {name} ({columns}{more})")
    for run_id in run_ids:
        query(url, f"INSERT INTO {name} (item, run_id) VALUES ('kept', '{run_id}')")


@pytest.mark.parametrize("kind", ["wider", "several", "empty", "stranger", "view"])
def test_a_table_that_only_looks_like_ours_is_left_alone(tmp_path, url, kind, without_alias):
    name = f"alike_{kind}"
    publisher, (old, live) = published(tmp_path, {"table": name, "url": url})
    held = {"several": [old.id, live.id], "empty": [], "stranger": ["20250101-000000-00000"]}
    table = "underneath" if kind == "view" else name
    unmarked(url, table, held.get(kind, [old.id]), ", note TEXT" if kind == "wider" else "")
    if kind == "view":
        query(url, f"CREATE VIEW {name} AS SELECT * FROM {table}")
    before = query(url, f"SELECT * FROM {name}")
    with pytest.raises(CrossloopError, match="exists, but not as this recommender's"):
        publisher.mend()
    assert query(url, f"SELECT * FROM {name}") == before


@pytest.mark.parametrize("in_database", [True, False])
def test_a_table_stays_with_its_workspace_when_that_is_copied_or_moved(
    spark, tmp_path, url, in_database, without_alias
):
    spark.sql("DROP TABLE IF EXISTS owned")
    sink = {"table": "owned"} | ({"url": url} if in_database else {})

    def held():
        asking = "SELECT run_id FROM owned"
        return (query(url, asking) if in_database else spark.sql(asking).collect())[0][0]

    first, (old, live) = published(tmp_path / "first", sink)
    first.mend()
    namesake, _ = published(tmp_path / "namesake", sink)
    copy = Shop(shutil.copytree(tmp_path / "first", tmp_path / "copy"), {})
    for other in (namesake, Publisher(copy.config())):
        with pytest.raises(CrossloopError, match="exists, but not as this recommender's"):
            other.rollback()
        assert held() == live.id
    moved = Publisher(Shop((tmp_path / "first").rename(tmp_path / "moved"), {}).config())
    moved.mend()
    assert held() == live.id
    moved.rollback()
    assert held() == old.id


def test_a_table_renamed_as_an_archive_is_no_longer_ours(tmp_path, url, without_alias):
    publisher, (old, live) = published(tmp_path, {"table": "current", "url": url})
    publisher.mend()
    query(url, 'ALTER TABLE "current" RENAME TO archive')
    publisher.rollback()
    archive = tiny_shop(tmp_path, publish=[{"table": "archive", "url": url}]).config()
    with pytest.raises(CrossloopError, match="under another name"):
        Publisher(archive).mend()
    assert query(url, 'SELECT run_id FROM "current"') == [(old.id,)]
    assert query(url, "SELECT run_id FROM archive") == [(live.id,)]


def test_an_unmarked_table_of_ours_is_taken_over_without_mlflow(tmp_path, url, without_alias):
    publisher, (old, live) = published(tmp_path, {"table": "adopted", "url": url})
    (tmp_path / "workspace" / "mlflow.db").write_text("not a database")
    unmarked(url, "adopted", [live.id])
    publisher.rollback()
    assert query(url, "SELECT run_id FROM adopted") == [(old.id,)]
    query(url, "DELETE FROM adopted")
    query(url, "ALTER TABLE adopted ADD COLUMN note TEXT")
    assert len(publisher.mend()) == 1


def test_mlflow_vouches_for_an_unmarked_table_whose_run_was_pruned(tmp_path, without_alias):
    url = f"sqlite:///{tmp_path / 'shop.db'}"
    publisher, (old, live) = published(tmp_path, {"table": "lists", "url": url})
    with Tracker(publisher.config).run(old.id, "nightly"):
        shutil.rmtree(old.folder)
    unmarked(url, "lists", [old.id])
    publisher.mend()
    assert query(url, "SELECT run_id FROM lists") == [(live.id,)]


@pytest.mark.slow
def test_a_role_that_may_only_fill_an_unmarked_table_still_can(tmp_path, postgres, without_alias):
    sink = {"table": "granted", "url": postgres.replace("//shop:", "//loader:")}
    publisher, (old, live) = published(tmp_path, sink)
    unmarked(postgres, "granted", [live.id])
    query(postgres, "CREATE ROLE loader LOGIN; GRANT SELECT, INSERT, DELETE ON granted TO loader")
    old.with_facts(last_run_at=datetime.now(UTC)).save()
    publisher.rollback()
    assert query(postgres, "SELECT run_id FROM granted") == [(old.id,)]
    assert publisher.mend() == []


@pytest.mark.parametrize(
    ("table", "setting"),
    [
        ("lake.shop.lists", {}),
        ("lake.lists", {}),
        ("shop.lists", {"spark.sql.defaultCatalog": "lake"}),
        ("lists", {"spark.sql.catalog.spark_catalog.parquet-enabled": "true"}),
    ],
)
def test_a_catalog_that_keeps_its_own_files_is_refused(
    spark, tmp_path, table, setting, without_alias
):
    """Spark's JDBC catalog stands in for Iceberg's: neither reads the files at a location."""
    jdbc = "org.apache.spark.sql.execution.datasources.v2.jdbc.JDBCTableCatalog"
    settings = setting | {
        "spark.sql.catalog.lake": jdbc,
        "spark.sql.catalog.lake.url": "jdbc:derby:memory:lake;create=true",
    }
    publisher, _ = published(tmp_path, {"table": table})
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        with pytest.raises(CrossloopError, match="would show it empty"):
            publisher.mend()
    finally:
        for key in settings:
            spark.conf.unset(key)


def test_text_and_numbers_arrive_exactly_and_a_failed_load_changes_nothing(tmp_path, url):
    table = DatabaseTable(Sink(table="exact", url=url))
    assert table.follow("one", saved_lists(tmp_path, "one", AWKWARD))
    broken = saved_lists(tmp_path, "two", ["u"])
    broken.write_bytes(b"PAR1" + bytes(40) + broken.read_bytes()[44:])
    with pytest.raises((OSError, ValueError)):
        table.follow("two", broken)
    found = query(url, 'SELECT "user", score FROM exact')
    assert sorted(found) == sorted((user, 0.1 + 0.2) for user in AWKWARD)


def test_an_empty_table_is_not_behind_a_run_without_rows(tmp_path, url):
    table, nothing = DatabaseTable(Sink(table="empty", url=url)), pd.array([], "string")
    none, some = saved_lists(tmp_path, "none", nothing), saved_lists(tmp_path, "some", ["u"])
    moves = [table.follow(rows.name, rows) for rows in (none, none, some, none, none)]
    assert moves == [True, False, True, True, False]


def test_lists_arrive_with_their_arrays_and_nulls_and_stay_for_a_run_without_any(
    spark, tmp_path, url, without_alias
):
    spark.sql("DROP TABLE IF EXISTS named")
    sinks = [{"table": "named", "rows": "lists"} | where for where in ({"url": url}, {})]
    publisher, (_, live) = published(tmp_path, *sinks)
    reasons, shelves = [AWKWARD, [], ["{a}"]], ["a\0b", None, ""]
    rows = [
        {"list": "home", "user": str(n), "group": "model", "is_repeat": n == 1}
        | {"shelf": shelves[n], "reason_items": reasons[n]}
        for n in range(3)
    ]
    write_part(
        pa.Table.from_pylist(rows, PUBLISHED), live.table("lists"), live.id, date(2025, 1, 1)
    )
    publisher.mend()
    (warning, _) = publisher.rollback().warnings
    assert "has no lists, so the table named stays" in warning

    asking = 'SELECT reason_items, shelf, is_repeat, "group", "list" FROM named ORDER BY "user"'
    for found in (query(url, asking), spark.sql(asking.replace('"', "`")).collect()):
        arrays, shelved, repeats, groups, _ = zip(*found, strict=True)
        assert [json.loads(each) if isinstance(each, str) else each for each in arrays] == reasons
        assert (shelved[1:], repeats, set(groups)) == ((None, ""), (False, True, False), {"model"})
    indexes = sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).get_indexes("named")
    assert "user" in [each["column_names"][0] for each in indexes]


@pytest.mark.slow
def test_readers_and_their_views_never_see_half_a_table(tmp_path, postgres):
    table, users = (
        DatabaseTable(Sink(table="public.big", url=postgres)),
        list(map(str, range(300_000))),
    )
    table.follow("one", saved_lists(tmp_path, "one", users))
    query(postgres, "CREATE VIEW totals AS SELECT run_id, count(*) FROM big GROUP BY run_id")
    writer = threading.Thread(
        target=table.follow, args=["two", saved_lists(tmp_path, "two", users)]
    )
    writer.start()
    seen = []
    while writer.is_alive():
        seen.append(query(postgres, "SELECT * FROM totals"))
    seen.append(query(postgres, "SELECT * FROM totals"))
    assert set(map(tuple, seen)) == {(("one", 300_000),), (("two", 300_000),)}


def database(postgres, name, options=""):
    """A new one, and its URL."""
    engine = sa.create_engine(postgres, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name} {options}")
    return f"{postgres.rpartition('/')[0]}/{name}"


@pytest.mark.slow
@pytest.mark.parametrize("made_by", ["this_release", "first_release"])
def test_a_table_is_replicated_under_a_publication_for_all_tables(
    tmp_path, postgres, made_by, without_alias
):
    url = database(postgres, made_by)
    publisher, (old, _) = published(tmp_path, {"table": "lists", "url": url})
    if made_by == "first_release":
        unmarked(url, "lists", [old.id])
    query(url, "CREATE PUBLICATION everything FOR ALL TABLES")
    publisher.mend()
    publisher.rollback()
    assert query(url, """SELECT run_id FROM lists WHERE "user" = 'u'""") == [(old.id,)]
    assert len(query(url, "SELECT * FROM lists")[0]) == (9 if made_by == "first_release" else 11)


@pytest.mark.slow
def test_a_user_is_found_by_an_index_without_quotes(tmp_path, postgres):
    table = DatabaseTable(Sink(table="unquoted", url=postgres))
    table.follow("one", saved_lists(tmp_path, "one", list(map(str, range(5000)))))
    for column in ("user_id", '"user"'):
        asking = f"""SELECT "user" FROM unquoted WHERE {column} = '7'"""
        assert query(postgres, asking) == [("7",)]
        assert "crossloop_by" in str(query(postgres, f"EXPLAIN {asking}"))
    query(postgres, "ALTER TABLE unquoted DROP user_id; ALTER TABLE unquoted ADD user_id int")
    assert table.follow("two", saved_lists(tmp_path, "two", ["u"]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "btree", "latin1"])
def test_an_id_that_the_database_cannot_hold_costs_only_its_own_rows(tmp_path, postgres, kind):
    longest = "".join(map(chr, random.Random(0).sample(range(0x4E00, 0x9FFF), 1000)))
    encoding = "ENCODING LATIN1 TEMPLATE template0" if kind == "latin1" else ""
    url, warnings = database(postgres, kind, encoding), {}
    table = DatabaseTable(Sink(table="odd", url=url), Owner(warn=warnings.__setitem__))
    table.follow("one", saved_lists(tmp_path, "one", ["u"]))
    if kind == "btree":  # as 0.1.0 made it
        query(url, 'CREATE INDEX ON odd ("user")')
    table.follow("two", saved_lists(tmp_path, "two", ["é", "é\0", longest]))
    kept = {"é", longest} if kind == "plain" else {"é"}
    assert sorted(query(url, "SELECT user_id, run_id FROM odd")) == [
        (u, "two") for u in sorted(kept)
    ]
    assert f"lacks {3 - len(kept)} row" in warnings[table.title]


@pytest.mark.slow
def test_a_table_that_cannot_be_filled_is_refused_before_any_work(tmp_path, postgres):
    query(postgres, "CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM public")
    causes = {
        "needs the schema shop": {"table": "shop.lists", "url": postgres},
        "permission denied": {"table": "denied", "url": postgres.replace("//shop:", "//guest:")},
        '"postgres_typo" does not exist': {"table": "lists", "url": f"{postgres}_typo"},
        "at most 63 bytes": {"table": "é" * 40, "url": postgres},
    }
    publisher, (old, live) = published(tmp_path, *causes.values())
    old.with_facts(mlflow_run="logged", model_version="1").save()
    old.take_inventory()
    for attempt in (publisher.followers.prepare, lambda: publisher.promote(old.id)):
        with pytest.raises(ConfigError) as refusal:
            attempt()
        lines = str(refusal.value).splitlines()
        assert all(cause in line for cause, line in zip(causes, lines, strict=True))
    assert publisher.workspace.live().id == live.id


@pytest.mark.slow
@pytest.mark.parametrize("failures", [1, 2])
def test_a_connection_lost_in_a_load_is_retried(tmp_path, postgres, monkeypatch, failures):
    monkeypatch.setattr("recsys.retries.WAITS", (0,))
    name, calls = f"cut_{failures}", []

    def cut_before_the_commit():
        loading = "FROM pg_stat_activity WHERE state = 'idle in transaction'"
        if len(calls) < failures:
            calls.extend(query(postgres, f"SELECT pg_terminate_backend(pid, 5000) {loading}"))

    table = DatabaseTable(Sink(table=name, url=postgres), Owner(confirm=cut_before_the_commit))
    rows = saved_lists(tmp_path, "one", ["u"])
    if failures == 2:
        with pytest.raises(CrossloopError, match=r"^[^\n]*could not be used[^\n]*$") as failure:
            table.follow("one", rows)
        assert failure.value.exit_code == 1
    assert table.follow("one", rows) and len(calls) == failures
    assert query(postgres, f"SELECT run_id FROM {name}") == [("one",)]


def test_a_storage_failure_of_the_log_holds_up_no_sink_and_no_rollback(
    tmp_path, without_alias, monkeypatch
):
    def failing(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    url = f"sqlite:///{tmp_path}/shop.db"
    publisher, (old, _) = published(tmp_path, {"table": "lists", "url": url})
    monkeypatch.setattr("recsys.publish.list_log.ListLog.follow", failing)
    with pytest.raises(CrossloopError, match=f"{old.id} is live.*Input/output error"):
        publisher.rollback()
    assert query(url, "SELECT run_id FROM lists") == [(old.id,)]


def test_a_file_in_a_missing_folder_is_bad_config(tmp_path):
    with pytest.raises(ConfigError, match="unable to open"):
        DatabaseTable(Sink(table="lists", url=f"sqlite:///{tmp_path}/typo/shop.db")).rehearse()


def test_a_locked_file_is_retried(tmp_path):
    other = sqlite3.connect(tmp_path / "shop.db", check_same_thread=False)
    other.execute("BEGIN EXCLUSIVE")
    threading.Timer(0.3, other.close).start()
    table = DatabaseTable(Sink(table="lists", url=f"sqlite:///{tmp_path}/shop.db?timeout=0"))
    assert table.follow("one", saved_lists(tmp_path, "one", ["u"]))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:{}/shop",
        "postgresql://me@127.0.0.1:{}/shop?password=s3cret",
        "postgresql://me:a@s3cret@127.0.0.1:{}/shop",
        "me:s3cret@127.0.0.1:{}",
    ],
)
def test_a_password_is_in_no_message(url, monkeypatch):
    monkeypatch.setattr("recsys.retries.WAITS", (0,))
    with pytest.raises(CrossloopError, match="lists") as failure:
        DatabaseTable(Sink(table="lists", url=url.format(free_port()))).check()
    assert "s3cret" not in str(failure.value)
