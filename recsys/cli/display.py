"""Progress and tables in the terminal. Users' text is never read as markup or control codes."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from recsys.pipeline import Monitor

if TYPE_CHECKING:
    import pandas as pd

LOG_EVERY_SECONDS = 20
WIDTH_IN_A_LOG = 200


def plain(value: object) -> Text:
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)))


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = WIDTH_IN_A_LOG
    return console


def say(message: object, stderr: bool = False) -> None:
    _console(stderr).print(plain(message), soft_wrap=True)


def show_table(heading: str, rows: "pd.DataFrame") -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in rows.columns:
        table.add_column(plain(name), overflow="fold")
    for row in rows.itertuples(index=False):
        table.add_row(*map(plain, row))
    say(heading)
    _console().print(table)


class TerminalMonitor(Monitor):
    """A bar in a terminal; in a log, a line per stage and now and then one within it."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._last_line = time.monotonic()

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        outermost, started = not self._bars.tasks, time.monotonic()
        if outermost and self._console.is_terminal:
            self._bars.start()
        task = self._bars.add_task(title, total=None, title=title)
        try:
            yield
        finally:
            self._bars.remove_task(task)
            if outermost and self._console.is_terminal:
                self._bars.stop()
        self._line(f"{title}: {time.monotonic() - started:.0f} s")

    def note(self, message: str) -> None:
        self._line(message)

    def progress(self, label: str, done: int, total: int) -> None:
        for task in self._bars.tasks[-1:]:
            description = f"{task.fields['title']}: {label}"
            self._bars.update(task.id, description=description, completed=done, total=total + 1)
        if not self._console.is_terminal and time.monotonic() - self._last_line > LOG_EVERY_SECONDS:
            self._line(f"  {label}: {done} of {total}")

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(plain(text))
