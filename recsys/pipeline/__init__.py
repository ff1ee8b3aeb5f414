"""The nightly job: its stages by name, and how a watcher follows them. Start at nightly.py."""

from collections.abc import Iterator
from contextlib import contextmanager

STAGES = {
    "ingest": "Read and check the inputs",
    "topics": "Fit and infer topics",
    "intervals": "Bucket activity into intervals",
    "neighbourhoods": "Find Jaccard neighbourhoods",
    "train": "Train and validate",
    "score": "Make the lists",
    "publish": "Check and register the model",
}


class Monitor:
    """Shows nothing. The command line has one that draws."""

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        yield

    def note(self, message: str) -> None:
        """Something to know at once, in case the run does not live to report it."""

    def progress(self, label: str, done: int, total: int) -> None:
        pass
