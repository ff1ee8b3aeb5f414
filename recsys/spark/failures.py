"""Turn Spark's long failures into the one line that matters."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from recsys import errors

_OURS = re.compile(rf"^{errors.__name__}\.(\w+): (.*)", re.MULTILINE)
_CAUSE = re.compile(
    r'^(?:Caused by: |: |Exception in thread "main" )?((?:\w+\.)*\w*(?:Error|Exception): .*)',
    re.MULTILINE,
)
MAX_CAUSE_LENGTH = 400
MORE_MEMORY = "Raise spark.driver.memory, or on a cluster spark.executor.memory."
MORE_TASK_MEMORY = (
    "If it was killed for its memory, use fewer cores, or on a cluster raise "
    "spark.executor.memoryOverhead."
)


def cause_in(text: str) -> str:
    """The innermost error of a Java or Python traceback, or else the last line."""
    return (_CAUSE.findall(text) or text.strip().splitlines() or [""])[-1][:MAX_CAUSE_LENGTH]


@contextmanager
def explaining_failures(log_file: Path) -> Iterator[None]:
    """An executor's error reaches the driver only as the text of a traceback."""
    try:
        yield
    except (Py4JError, PySparkException) as error:
        text = str(error)
        if ours := _OURS.search(text):
            raise getattr(errors, ours[1])(ours[2]) from None
        message = f"Spark failed: {cause_in(text)} (more in {log_file})"
        if "java.lang.OutOfMemoryError" in text:
            message += f". {MORE_MEMORY}"
        elif "Python worker exited unexpectedly" in text:
            message += f". {MORE_TASK_MEMORY}"
        raise errors.CrossloopError(message) from error
