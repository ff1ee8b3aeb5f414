"""Start Spark: quietly, in UTC, and on loopback when it is local."""

import atexit
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from recsys.errors import CrossloopError
from recsys.memory import release_own_memory
from recsys.spark import platforms
from recsys.spark.compiler import SMALL_JOB_DEFAULTS, SUBMITTED, compile_quickly
from recsys.spark.failures import cause_in
from recsys.spark.sessions import with_settings
from recsys.spark.watchdog import end_with_the_jvm

# Results depend on these, so they win over the user's settings.
REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.parquet.compression.codec": "snappy",
    # The rest are Spark's defaults, which a cluster or a caller may have changed.
    "spark.sql.caseSensitive": "false",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.retainGroupColumns": "true",
    "spark.sql.crossJoin.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.ansi.enforceReservedKeywords": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.sources.partitionOverwriteMode": "STATIC",
    "spark.sql.parquet.outputTimestampType": "INT96",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
}
DEFAULTS = {
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
    "spark.sql.execution.arrow.maxBytesPerBatch": "256m",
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
    # Spark's 4 MB is for a store. It would cut many small files into uneven tasks.
    "spark.sql.files.openCostInBytes": str(2**18),
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}
# Numba keeps compiled kernels here, and an executor's home may not be writable.
CLUSTER_DEFAULTS = {"spark.executorEnv.XDG_CACHE_HOME": ".cache"}
# A local JVM fills whatever heap it may have, and each core runs one task in it.
OWN_JVM_DEFAULTS = {"spark.driver.memory": f"{min(max(os.cpu_count() or 1, 2), 4)}g"}
# Growing the heap again takes seconds.
HEAP_WORTH_RELEASING = 3 * 2**29
_PACKAGE = "crossloop.zip"


def start_spark(log_file: Path, settings: Mapping[str, str] | None = None) -> SparkSession:
    """A session with our settings: the process's own, or a copy of a caller's that lacks them.

    If Spark has to be started, its messages go to `log_file`.
    """
    settings = settings or {}
    platforms.require_classic_spark(settings)
    session = _running_session() or _new_session(log_file, settings)
    context, conf = session.sparkContext, session.conf
    if scheme := settings.get(platforms.WORKSPACE_SCHEME):
        platforms.require_connector(context, scheme)
    local = runs_locally(session)
    if not local:
        _ship_package(context)
    elif "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable  # the python3 on the PATH may lack our libraries
    already_set = conf.getAll
    defaults = DEFAULTS | (LOCAL_DEFAULTS if local else {})
    wished = {key: value for key, value in defaults.items() if key not in already_set}
    wished |= {**settings, **REQUIRED}
    return with_settings(session, {k: v for k, v in wished.items() if conf.isModifiable(k)})


def runs_locally(spark: SparkSession) -> bool:
    return bool(re.fullmatch(r"local(\[.*\])?", spark.sparkContext.master or ""))


def _running_session() -> SparkSession | None:
    """Also in a thread other than the one that started it, where no session is active."""
    if SparkContext._active_spark_context is None:
        return None
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return SparkSession.builder.getOrCreate()


def _new_session(log_file: Path, settings: Mapping[str, str]) -> SparkSession:
    log_file.parent.mkdir(parents=True, exist_ok=True)
    jvm = _start_jvm(log_file, settings)
    if SMALL_JOB_DEFAULTS.items() <= settings.items():
        compile_quickly()
    conf = SparkConf().setAll(list(settings.items()))
    conf.setAll(list(platforms.committer_settings(jvm, conf).items()))
    conf.setIfMissing("spark.master", "local[*]").setIfMissing("spark.app.name", "crossloop")
    local = (conf.get("spark.master") or "").startswith("local")
    if local:
        os.environ["PYSPARK_PYTHON"] = sys.executable
        # Shuffle and spill files hold users' rows, and Spark leaves their folder open to all.
        disks = (conf.get("spark.local.dir") or tempfile.gettempdir()).split(",")
        conf.set("spark.local.dir", ",".join(str(_private_folder(disk)) for disk in disks))
    for key, value in (DEFAULTS | (LOCAL_DEFAULTS if local else CLUSTER_DEFAULTS)).items():
        conf.setIfMissing(key, value)
    conf.setIfMissing("spark.executorEnv.NUMBA_NUM_THREADS", conf.get("spark.task.cpus") or "1")
    conf.set("spark.ui.showConsoleProgress", "false")  # it would break up our own display
    own_handler = signal.getsignal(signal.SIGINT)
    session = SparkSession.builder.config(conf=conf.setAll(list(REQUIRED.items()))).getOrCreate()
    if own_handler not in (None, signal.default_int_handler, signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, own_handler)  # PySpark has put its own in its place
    return session


def release_memory() -> None:
    """The JVM, too, keeps the heap that it once needed, which the next stage could use."""
    release_own_memory()
    if session := SparkSession.getActiveSession():
        jvm: Any = session._jvm
        if jvm.Runtime.getRuntime().totalMemory() > HEAP_WORTH_RELEASING:
            jvm.System.gc()


def join_spark_submit() -> None:
    """Refuse one that cannot do the work, and keep its JVM from ending with lines of its own."""
    platforms.require_classic_spark({})
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        _start_jvm(Path(os.devnull), {}).System.setProperty(SUBMITTED, "true")
        platforms.require_client_mode(dict(SparkConf().getAll()))
        end_with_the_jvm()


def _private_folder(parent: str) -> Path:
    """A new one, which goes when the process ends."""
    Path(parent).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="crossloop-", dir=parent))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _ship_package(context: SparkContext) -> None:
    """Executors run the driver's own code, whether or not they have Crossloop installed."""
    if _PACKAGE in (context._python_includes or ()):
        return
    package, folder = Path(__file__).parents[1], _private_folder(tempfile.gettempdir())
    with ZipFile(folder / _PACKAGE, "w", strict_timestamps=False) as archive:
        for source in package.rglob("*.py"):
            archive.write(source, source.relative_to(package.parent))
    context.addPyFile(str(folder / _PACKAGE))


def _start_jvm(log_file: Path, settings: Mapping[str, str]) -> Any:
    """Launch a JVM, or join the one of spark-submit, and point its output at the file."""
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise CrossloopError(
            "Spark needs Java 17 or 21, and none was found. Install it "
            "(`apt install openjdk-17-jre-headless`, `brew install openjdk@17`) or set JAVA_HOME."
        )
    conf = SparkConf(loadDefaults=False).setAll([*OWN_JVM_DEFAULTS.items(), *settings.items()])
    conf.set(platforms.API_MODE, "classic")  # whatever the cluster's default is
    platforms.require_client_mode(settings)
    with log_file.open("a") as log:
        start = log.tell()
        try:
            gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
        except PySparkRuntimeError:
            said = log_file.read_bytes()[start:].decode(errors="replace")
            message = f"Spark did not start: {cause_in(said)} (more in {log_file})"
            raise CrossloopError(message) from None
    platforms.require_same_version(gateway.jvm)
    SparkContext._ensure_initialized(gateway=gateway)
    jvm: Any = gateway.jvm
    jvm.System.setErr(jvm.java.io.PrintStream(jvm.java.io.FileOutputStream(str(log_file), True)))
    jvm.System.setProperty("crossloop.log", str(log_file))
    properties = jvm.java.io.File(str(Path(__file__).with_name("log4j2.properties")))
    jvm.org.apache.logging.log4j.core.config.Configurator.reconfigure(properties.toURI())
    platforms.require_classic_spark(dict(SparkConf().getAll()))  # spark-submit's own options
    return jvm
