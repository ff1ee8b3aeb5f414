"""Start Spark: quietly, in UTC, and on loopback when it is local."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from recsys.errors import CrossloopError

# Results and the progress display depend on these, so they win over the user's settings.
REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.parquet.compression.codec": "snappy",
    "spark.ui.showConsoleProgress": "false",
}
DEFAULTS = {
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
    "spark.driver.maxResultSize": "0",
    # Otherwise every column expression walks the Python stack, to name its line in errors.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Wait two minutes, not ten, for enough executors to hold all training workers.
    "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures": "8",
}
LOCAL_DEFAULTS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}
# Numba keeps compiled kernels here, and an executor's home may not be writable.
CLUSTER_DEFAULTS = {"spark.executorEnv.XDG_CACHE_HOME": ".cache"}
OWN_JVM_DEFAULTS = {"spark.driver.memory": "4g"}
# Growing the heap again takes seconds.
HEAP_WORTH_RELEASING = 2 * 2**30


def start_spark(log_file: Path, settings: Mapping[str, str] | None = None) -> SparkSession:
    """The process's one session. Spark's own messages go to `log_file`."""
    if session := SparkSession.getActiveSession():
        return session
    log_file.parent.mkdir(parents=True, exist_ok=True)
    _start_jvm(log_file, settings or {})
    conf = SparkConf().setAll(list((settings or {}).items()))
    conf.setIfMissing("spark.master", "local[*]").setIfMissing("spark.app.name", "crossloop")
    local = (conf.get("spark.master") or "").startswith("local")
    if local:
        os.environ["PYSPARK_PYTHON"] = sys.executable
    for key, value in (DEFAULTS | (LOCAL_DEFAULTS if local else CLUSTER_DEFAULTS)).items():
        conf.setIfMissing(key, value)
    conf.setIfMissing("spark.executorEnv.NUMBA_NUM_THREADS", conf.get("spark.task.cpus") or "1")
    session = SparkSession.builder.config(conf=conf.setAll(list(REQUIRED.items()))).getOrCreate()
    if not local:
        _ship_package(session.sparkContext)
    return session


def release_memory() -> None:
    """The JVM keeps the heap that it once needed, which training in this process could use."""
    if session := SparkSession.getActiveSession():
        jvm: Any = session._jvm
        if jvm.Runtime.getRuntime().totalMemory() > HEAP_WORTH_RELEASING:
            jvm.System.gc()


def quieten_spark_submit() -> None:
    """Its JVM would end with lines of its own, after a command that never started a session."""
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        _start_jvm(Path(os.devnull), {})


def _ship_package(context: SparkContext) -> None:
    """Executors run the driver's own code, whether or not they have Crossloop installed."""
    package, folder = Path(__file__).parents[1], Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with ZipFile(folder / "crossloop.zip", "w", strict_timestamps=False) as archive:
        for source in package.rglob("*.py"):
            archive.write(source, source.relative_to(package.parent))
    context.addPyFile(str(folder / "crossloop.zip"))


def _start_jvm(log_file: Path, settings: Mapping[str, str]) -> None:
    """Launch a JVM, or join the one of spark-submit, and point its output at the file."""
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise CrossloopError(
            "Spark needs Java 17 or 21, and none was found. Install it "
            "(`apt install openjdk-17-jre-headless`, `brew install openjdk@17`) or set JAVA_HOME."
        )
    conf = SparkConf(loadDefaults=False).setAll([*OWN_JVM_DEFAULTS.items(), *settings.items()])
    with log_file.open("a") as log:
        gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
    SparkContext._ensure_initialized(gateway=gateway)
    jvm: Any = gateway.jvm
    jvm.System.setErr(jvm.java.io.PrintStream(jvm.java.io.FileOutputStream(str(log_file), True)))
    jvm.System.setProperty("crossloop.log", str(log_file))
    properties = jvm.java.io.File(str(Path(__file__).with_name("log4j2.properties")))
    jvm.org.apache.logging.log4j.core.config.Configurator.reconfigure(properties.toURI())
