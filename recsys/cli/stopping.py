"""End a command on Ctrl-C or SIGTERM: say so, stop Spark, and let go of the workspace."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SIGNALS = (signal.SIGINT, signal.SIGTERM)
SECONDS_FOR_THE_JVM, SECONDS_IN_ALL = 5, 10


class _Stop(BaseException):
    """Passes every handler of failures, and so every retry."""


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """The exit code is the shell's: 128 plus the signal's number. A second signal ends at once."""
    exit_code = 0

    def stop(number: int, _: object) -> None:
        nonlocal exit_code
        if exit_code:
            os._exit(exit_code)
        exit_code = 128 + number
        with suppress(OSError):  # not through sys.stderr, which may be in the middle of a write
            start = "\n" if os.isatty(2) else ""
            os.write(2, f"{start}Stopped by {signal.Signals(number).name}.\n".encode())
        # A training thread cannot be interrupted, and Python would wait for it.
        last_resort = threading.Timer(SECONDS_IN_ALL, os._exit, [exit_code])
        last_resort.daemon = True
        last_resort.start()
        logging.disable()  # py4j would log each call that finds the JVM gone
        _stop_jvm()
        raise _Stop

    is_main = threading.current_thread() is threading.main_thread()
    heeded = [each for each in SIGNALS if is_main and signal.getsignal(each) != signal.SIG_IGN]
    before = {each: signal.signal(each, stop) for each in heeded}
    try:
        yield
    finally:
        if exit_code:  # whatever else failed on the way out
            sys.exit(exit_code)
        for each, handler in before.items():
            signal.signal(each, handler)


def _stop_jvm() -> None:
    """Before the lock is freed, or its jobs would write on. That of spark-submit ends with us."""
    context = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    if jvm := getattr(context and context._gateway, "proc", None):
        jvm.terminate()
        try:
            jvm.wait(SECONDS_FOR_THE_JVM)
        except subprocess.TimeoutExpired:
            jvm.kill()
