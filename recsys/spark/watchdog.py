"""End a Python driver whose spark-submit is gone, since it would go on holding the lock."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress

from pyspark import SparkContext

SECONDS_TO_STOP = 20


def end_with_the_jvm() -> None:
    """Schedulers know only the JVM, and one that is killed leaves its Python child running."""
    if SparkContext._gateway:
        gateway = SparkContext._gateway.gateway_parameters
        # The parent's id would not do: PYSPARK_PYTHON may be a script that stays in between.
        connection = socket.create_connection((gateway.address, gateway.port))
        threading.Thread(target=_end_when_closed, args=[connection], daemon=True).start()


def _end_when_closed(connection: socket.socket) -> None:
    """The JVM sends nothing unasked. SIGTERM lets the command give up a lease."""
    with suppress(OSError):
        connection.settimeout(None)
        connection.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_STOP)
    os._exit(1)
