"""Run stages, and write what they found into the run's record. No stage does that itself."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from recsys.errors import TrainingError
from recsys.pipeline import STAGES, Monitor
from recsys.spark.background import in_background
from recsys.spark.failures import explaining_failures
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run

Signal = Callable[[], None]


class _Done(NamedTuple):
    seconds: float
    facts: dict[str, Any]


@dataclass(frozen=True)
class Runner:
    """Skips the stages that are finished or come after `until`. The caller holds the lock.

    A stage returns None, or a dataclass whose fields are among the record's.
    """

    workspace: Workspace
    monitor: Monitor
    until: str

    def is_due(self, run: Run, name: str) -> bool:
        order = list(STAGES)
        return name not in run.record.seconds and order.index(name) <= order.index(self.until)

    def do(self, run: Run, name: str, stage: Callable[[], object]) -> Run:
        """Returns the run as saved afterwards."""
        if not self.is_due(run, name):
            return run
        with self.monitor.stage(STAGES[name]):
            self.workspace.confirm()
            return self._save(run, {name: self._timed(run, name, stage)})

    def do_side_by_side(
        self,
        run: Run,
        spark: Callable[[], SparkSession],
        background: tuple[str, Callable[[Signal], object]],
        foreground: tuple[str, Callable[[Signal], object]],
    ) -> Run:
        """Two named stages at once, if both are due; otherwise neither.

        The background stage calls its argument once it has written what the other needs. The
        foreground stage calls its own to wait for that, which raises if the first has failed.
        Neither counts as finished until both are, since both write to the run's folder.
        """
        (first, produce), (second, consume) = background, foreground
        if not (self.is_due(run, first) and self.is_due(run, second)):
            return run
        written: Future[Any] = Future()

        def wait_until_written() -> None:
            wait([written, producing], return_when=FIRST_COMPLETED)
            if not written.done():
                raise TrainingError(producing.result().facts["failure"])

        with self.monitor.stage(f"{STAGES[second]}; {STAGES[first]}"):
            self.workspace.confirm()
            stage = partial(produce, partial(written.set_result, None))
            with in_background(spark(), partial(self._timed, run, first, stage)) as producing:
                consumed = self._timed(run, second, partial(consume, wait_until_written))
            return self._save(run, {first: producing.result(), second: consumed})

    def _timed(self, run: Run, name: str, stage: Callable[[], object]) -> _Done:
        """After a failure only the last stage runs, to refuse the run and report why."""
        started, facts = time.monotonic(), {}
        try:
            if not run.record.failure or name == "publish":
                with explaining_failures(self.workspace.spark_log):
                    found = stage()
                facts = vars(found) if found else {}
        except TrainingError as error:
            facts = {"failure": str(error)}
        return _Done(time.monotonic() - started, facts)

    def _save(self, run: Run, stages: dict[str, _Done]) -> Run:
        self.workspace.confirm()
        run.take_inventory()
        for name, done in stages.items():
            run = run.with_facts(**done.facts, seconds=run.record.seconds | {name: done.seconds})
        return self.workspace.update(run)
