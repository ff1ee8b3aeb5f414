"""Compiling the JVM's hot code well takes longer than a small night's whole Spark work."""

import tempfile
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext

SMALL_INPUT_BYTES = 32 * 2**20
SMALL_JOB_DEFAULTS = {"spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1"}
SUBMITTED = "crossloop.submitted"
"""A property of a JVM that spark-submit started for one of our jobs, and that ends with it."""


def compile_quickly() -> None:
    """What SMALL_JOB_DEFAULTS does, for a JVM that spark-submit has started already."""
    gateway: Any = SparkContext._gateway
    java, name = gateway.jvm.java.lang, "com.sun.management:type=DiagnosticCommand"
    if not java.System.getProperty(SUBMITTED):
        return

    def array(kind: Any, *values: Any) -> Any:
        made = gateway.new_array(kind, len(values))
        for at, value in enumerate(values):
            made[at] = value
        return made

    with tempfile.NamedTemporaryFile("w") as file, suppress(Py4JError):  # only HotSpot can
        print('[{"match": "*.*", "c2": {"Exclude": true}}]', file=file, flush=True)
        arguments = array(java.Object, array(java.String, file.name))
        types = array(java.String, "[Ljava.lang.String;")
        bean = gateway.jvm.javax.management.ObjectName(name)
        # The server's own class is closed to py4j, so it is called through its interface.
        methods = java.Class.forName("javax.management.MBeanServer").getMethods()
        next(each for each in methods if each.getName() == "invoke").invoke(
            java.management.ManagementFactory.getPlatformMBeanServer(),
            array(java.Object, bean, "compilerDirectivesAdd", arguments, types),
        )
