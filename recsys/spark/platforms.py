"""Refuse at the start a Spark that cannot do the work, and fit one to the workspace's store."""

import os
from collections.abc import Mapping
from typing import Any

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext

from recsys.errors import ConfigError
from recsys.storage import STORES

OLDEST_MAJOR_VERSION = 4
API_MODE = "spark.api.mode"
WORKSPACE_SCHEME = "spark.crossloop.workspace.scheme"
# Renaming on S3 copies every file twice. This committer completes uploads in place instead.
S3_COMMITTER_CLASSES = {
    "spark.sql.sources.commitProtocolClass": (
        "org.apache.spark.internal.io.cloud.PathOutputCommitProtocol"
    ),
    "spark.sql.parquet.output.committer.class": (
        "org.apache.spark.internal.io.cloud.BindingParquetOutputCommitter"
    ),
}
S3_COMMITTER = "spark.hadoop.fs.s3a.committer.name"


def require_classic_spark(settings: Mapping[str, str]) -> None:
    """Spark 4 or newer, with its driver in this process."""
    if int(pyspark.__version__.partition(".")[0]) < OLDEST_MAJOR_VERSION:
        raise ConfigError(
            f"Crossloop needs Spark 4.0 or newer, and this is Spark {pyspark.__version__}. Use the "
            "spark-submit of Crossloop's own environment, with SPARK_HOME unset. On YARN and "
            "Kubernetes that brings its own Spark, whatever the cluster has."
        )
    asked = {"spark.remote", "SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"}
    found = sorted(asked & {*settings, *os.environ})
    if settings.get(API_MODE, "").lower() == "connect":
        found.append(API_MODE)
    if found:
        raise ConfigError(
            f"Spark Connect ({found[0]}) cannot run Crossloop, which needs the driver's JVM and "
            "barrier tasks. Unset it, and give the cluster as spark.master, or run there with "
            "spark-submit."
        )


def require_client_mode(settings: Mapping[str, str]) -> None:
    """A driver pod of Kubernetes submits again in client mode, and leaves a mark of its own."""
    in_pod = settings.get("spark.kubernetes.submitInDriver") == "true"
    if in_pod or settings.get("spark.submit.deployMode") == "cluster":
        raise ConfigError(
            "spark.submit.deployMode: in cluster mode the scheduler would not get Crossloop's exit "
            "code, and the driver's files would go with its container. Use `--deploy-mode client`, "
            "from an edge node or a pod."
        )


def require_same_version(jvm: Any) -> None:
    theirs = getattr(getattr(jvm.org.apache.spark, "package$"), "MODULE$").SPARK_VERSION()
    if theirs.split(".")[:2] != pyspark.__version__.split(".")[:2]:
        raise ConfigError(
            f"SPARK_HOME has Spark {theirs}, but Python has pyspark {pyspark.__version__}. "
            "Unset SPARK_HOME, or point it at the same version, 4.0 or newer."
        )


def committer_settings(jvm: Any, conf: SparkConf) -> dict[str, str]:
    """S3A's magic committer, if Spark has its classes and the cluster has chosen no other."""
    chosen = any(map(conf.contains, [*S3_COMMITTER_CLASSES, S3_COMMITTER]))
    if conf.get(WORKSPACE_SCHEME) != "s3a" or chosen:
        return {}
    loadable = map(jvm.org.apache.spark.util.Utils.classIsLoadable, S3_COMMITTER_CLASSES.values())
    return S3_COMMITTER_CLASSES | {S3_COMMITTER: "magic"} if all(loadable) else {}


def require_connector(context: SparkContext, scheme: str) -> None:
    """Spark writes to the workspace through Hadoop. Inputs are read by Python alone."""
    jvm: Any = context._jvm
    try:
        jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(
            scheme, context._jsc.hadoopConfiguration()
        )
    except Py4JJavaError:
        raise ConfigError(
            f"workspace: Spark cannot write to {scheme}:// without the jar {STORES[scheme].jar}. "
            "Add it to spark.jars.packages or spark.jars, or keep the workspace in a folder: "
            "inputs need no jar."
        ) from None
