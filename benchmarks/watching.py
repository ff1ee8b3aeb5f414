"""Time a piece of work, and sample the memory of the processes that do it."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil


@dataclass
class Usage:
    """`peaks` are in GB: `all` counts shared pages once, and the rest are single processes."""

    seconds: float = 0.0
    peaks: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def __str__(self) -> str:
        peaks = ", ".join(f"{name} {size:.2f}" for name, size in sorted(self.peaks.items()))
        return f"{self.seconds:.1f} s; peak GB: {peaks}"


@contextmanager
def watching(
    pid: int | None = None, phase: Callable[[], str] = str, every: float = 0.5
) -> Iterator[Usage]:
    """That process, by default this one, and its descendants. `phase` labels the driver's peak."""
    usage, done, root = Usage(), threading.Event(), psutil.Process(pid)

    def sample() -> None:
        total = 0.0
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory, role = process.memory_full_info(), _role(process, phase())
                usage.peaks[role] = max(usage.peaks[role], memory.rss / 1e9)
                total += memory.pss / 1e9
        usage.peaks["all"] = max(usage.peaks["all"], total)

    def watch() -> None:
        while not done.wait(every):
            with suppress(psutil.Error):
                sample()

    watcher, started = threading.Thread(target=watch), time.monotonic()
    watcher.start()
    try:
        yield usage
    finally:
        usage.seconds = time.monotonic() - started
        done.set()
        watcher.join()


def _role(process: psutil.Process, phase: str) -> str:
    if "pyspark.daemon" in process.cmdline():
        return "task"
    return f"driver {phase}".strip() if "python" in process.exe() else "JVM"
