import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys.api import Crossloop
from recsys.config.inputs import InputsConfig
from recsys.ingest import read_inputs
from recsys.spark import start_spark

THEIRS = {
    "spark.sql.session.timeZone": "America/Los_Angeles",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.caseSensitive": "true",
    "spark.sql.parquet.compression.codec": "gzip",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
    "spark.sql.parser.quotedRegexColumnNames": "true",
    "spark.sql.parser.escapedStringLiterals": "true",
    "spark.sql.sources.partitionOverwriteMode": "DYNAMIC",
    "spark.sql.execution.arrow.useLargeVarTypes": "true",
    "spark.sql.retainGroupColumns": "false",
}
MIDNIGHT = 1704153600  # 2024-01-02 in UTC


@pytest.fixture
def caller(spark):
    """The active session of a program that uses the API."""
    theirs = spark.newSession()
    for key, value in THEIRS.items():
        theirs.conf.set(key, value)
    theirs.createDataFrame([(1,)])  # makes it the active one
    before = theirs.conf.getAll
    yield theirs
    active, in_jvm = SparkSession.getActiveSession(), spark._jsparkSession.active()
    spark.createDataFrame([(1,)])
    assert active is theirs
    assert in_jvm.equals(theirs._jsparkSession)
    assert theirs.conf.getAll == before
    spark.__init__(spark.sparkContext, spark._jsparkSession)  # binds RDD.toDF to it again


def test_a_callers_tables_are_read_under_our_settings(caller, tmp_path):
    caller.sql(f"create database theirs location '{tmp_path}/theirs'")
    caller.sql("use theirs")
    caller.sql("create table stock using parquet as select '30' as item")
    time = F.timestamp_seconds(MIDNIGHT + 3600 * (F.col("id") - 24))
    hours = caller.range(48).select(F.lit("it's").alias("user"), F.col("id"), time.alias("time"))
    hours.createTempView("hours")
    hours.write.parquet(str(tmp_path / "hours"))
    columns = {"user": "user", "item": "id", "time": "time"}
    where = r"TIME >= '2024-01-02' and `user` = 'it\'s'"
    for origin in ({"table": "hours"}, {"path": tmp_path / "hours"}):
        inputs = InputsConfig(
            interactions={**origin, "columns": columns, "where": where},
            items={"table": "stock", "columns": {"item": "item"}},
        )
        read = read_inputs(start_spark(tmp_path / "log"), inputs, "UTC", tmp_path / "saved")
        assert sorted(map(int, read.interactions.collect()["item"].to_pylist())) == [*range(24, 48)]
    caller.sql("drop database theirs cascade")


def test_another_thread_gets_our_settings_and_the_configs(spark, caller, tmp_path):
    before = spark.conf.getAll

    def settings():
        ours = start_spark(tmp_path / "log", {"spark.sql.shuffle.partitions": "5"})
        ours.createDataFrame([(1,)])
        return ours.conf.get("spark.sql.session.timeZone"), ours.conf.get(
            "spark.sql.shuffle.partitions"
        )

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(settings).result() == ("UTC", "5")
    assert spark.conf.getAll == before
    assert caller.sparkContext.parallelize([(1,)]).toDF().sparkSession is caller


@pytest.mark.slow
def test_a_night_gives_the_same_lists_in_a_callers_session(spark, request, tmp_path):
    def lists(session, name):
        events = session.range(1500).select(
            (F.col("id") % 61).alias("user"),
            (F.col("id") * F.col("id") % 47).alias("item"),
            F.timestamp_seconds(MIDNIGHT + 3000 * F.col("id")).alias("time"),
        )
        job = Crossloop.from_frames(
            tmp_path / name, events, name=name, ranking={"model": "timepop"}
        )
        job.run()
        return job.table().drop(columns="run_id").sort_values(["user", "rank"], ignore_index=True)

    ours = lists(spark, "ours")
    pd.testing.assert_frame_equal(lists(request.getfixturevalue("caller"), "theirs"), ours)


ON_A_CLUSTER = """
import os, sys, pathlib
os.environ["PYSPARK_PYTHON"] = sys.executable
from pyspark.sql import SparkSession
from recsys.spark import start_spark
builder = SparkSession.builder.master("local-cluster[1,1,1024]").config("spark.ui.enabled", "false")
builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
start_spark(pathlib.Path("log"))

def origin(batches):
    import pyarrow, recsys
    yield pyarrow.RecordBatch.from_pydict({"file": [recsys.__file__]})

print(start_spark(pathlib.Path("log")).range(0, 1, 1, 1).mapInArrow(origin, "file string").first())
"""


@pytest.mark.slow
def test_a_callers_cluster_is_sent_our_code(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_SCALA_VERSION", "2.13")
    command = [sys.executable, "-c", ON_A_CLUSTER]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert "crossloop.zip/recsys/__init__.py" in done.stdout, done.stderr[-2000:]
