"""How the pipeline tells a watcher what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Monitor:
    """Shows nothing. The command line has one that draws."""

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        yield

    def progress(self, label: str, done: int, total: int) -> None:
        pass
