import pandas as pd
import pyspark
import pytest
from pyspark import SparkConf

from recsys.api import Crossloop
from recsys.errors import ConfigError
from recsys.spark import platforms, start_spark
from tests.processes import BIN, documented_options, finished, started, submit
from tests.shop import exit_code, tiny_shop


@pytest.mark.parametrize("name", ["SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"])
def test_spark_connect_is_refused(tmp_path, monkeypatch, capsys, name):
    monkeypatch.setenv(name, "sc://127.0.0.1:1")
    assert exit_code("check", tiny_shop(tmp_path).conf) == 2
    assert f"Spark Connect ({name})" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="Spark Connect"):
        Crossloop.from_frames(tmp_path / "frames", pd.DataFrame({"user": [1], "item": [1]}))


def test_spark_3_is_refused(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(pyspark, "__version__", "3.5.1")
    with pytest.raises(ConfigError, match=r"needs Spark 4\.0 or newer, and this is Spark 3\.5\.1"):
        start_spark(tmp_path / "log")
    with pytest.raises(ConfigError, match="SPARK_HOME has Spark 4"):
        platforms.require_same_version(spark._jvm)


def test_a_workspace_that_spark_cannot_write_to_names_the_jar(spark, s3, tmp_path):
    tracking = {"tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"}
    config = tiny_shop(tmp_path, workspace=f"{s3.bucket}shop", mlflow=tracking).config()
    with pytest.raises(ConfigError, match="cannot write to s3a:// without the jar hadoop-aws"):
        start_spark(tmp_path / "log", config.spark_settings)
    platforms.require_connector(spark.sparkContext, "hdfs")


def test_the_magic_committer_is_chosen_only_where_it_loads_and_none_is_set(spark, monkeypatch):
    def chosen(scheme, **more):
        conf = SparkConf(False).setAll([(platforms.WORKSPACE_SCHEME, scheme), *more.items()])
        return platforms.committer_settings(spark._jvm, conf).get(platforms.S3_COMMITTER)

    assert chosen("s3a") is None  # the pip Spark lacks spark-hadoop-cloud
    for key in platforms.S3_COMMITTER_CLASSES:
        monkeypatch.setitem(platforms.S3_COMMITTER_CLASSES, key, "java.lang.String")
    assert chosen("s3a") == "magic"
    assert chosen("hdfs") is chosen("s3a", **{platforms.S3_COMMITTER: "directory"}) is None


@pytest.mark.parametrize("cluster", ["standalone", "yarn", "kubernetes"])
def test_the_documented_command_keeps_the_clusters_defaults(cluster):
    assert "--load-spark-defaults" in documented_options(cluster)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--conf", "spark.kubernetes.submitInDriver=true"], "--deploy-mode client"),
        (["--conf", "spark.api.mode=connect"], "Spark Connect (spark.api.mode)"),
        (["--remote", "sc://127.0.0.1:1"], "Spark Connect (spark.remote)"),
    ],
)
def test_a_spark_submit_that_cannot_be_served_is_refused(tmp_path, options, words):
    code, output = finished(submit("nightly", tiny_shop(tmp_path).conf, spark=options))
    assert code == 2 and words in output and "Traceback" not in output


@pytest.mark.slow
def test_a_jvm_that_does_not_start_gives_its_cause(tmp_path):
    (tmp_path / "spark-defaults.conf").write_text("spark.submit.deployMode cluster")
    command = [BIN / "recsys", "check", tiny_shop(tmp_path).conf]
    code, output = finished(started(command, tmp_path, SPARK_CONF_DIR=tmp_path))
    assert code == 1 and "Spark did not start" in output and "Cluster deploy mode" in output
    assert "Traceback" not in output
