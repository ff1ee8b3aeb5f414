"""Move the pointer, and keep the `champion` alias and the publish targets in step with it."""

from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import cached_property, partial
from typing import TYPE_CHECKING

from recsys import targets
from recsys.config.job import Config
from recsys.errors import BusyError, CrossloopError, InputError, RefusedError
from recsys.pipeline.gate import broken_output, judge
from recsys.pipeline.registering import register
from recsys.pipeline.run import OUTPUTS, Run
from recsys.pipeline.workspace import Pointer, Workspace

if TYPE_CHECKING:
    from recsys.registry.tracker import Tracker


class Outcome(StrEnum):
    PUBLISHED = "Published."
    UNCHANGED = "Nothing has changed since this run was published."
    SHADOW = "Not published, as asked. `recsys promote` publishes it."
    BACKFILL = "Not published: the live run has a later date."
    HELD = "Not published: a rollback holds the workspace until `recsys promote`."
    PARTIAL = "The stage is done."


class Publisher:
    """`promote`, `rollback` and `mend` take the workspace's lock; the rest expect it held."""

    def __init__(self, config: Config) -> None:
        self.config, self.workspace = config, Workspace(config)

    @cached_property
    def tracker(self) -> "Tracker":
        from recsys.registry.tracker import Tracker  # slow, so a run imports it while Spark starts

        return Tracker(self.config)

    def check_and_register(self, run: Run) -> None:
        self._apply_gate(run)
        register(self.config, run, self.tracker)

    def publish(self, run: Run, shadow: bool) -> Outcome:
        pointer = self.workspace.pointer()
        if run.record.published:
            self.follow_pointer()
            return Outcome.UNCHANGED
        self._apply_gate(run)  # again, since another run may have gone live after a shadow run
        run.save()
        if run.record.refusals:
            stays = [f"Run {pointer.run} stays live."] if pointer else []
            reasons = " ".join([*run.record.refusals, *stays])
            raise RefusedError(f"Refused to publish. {reasons} Report: {run.report}")
        if shadow:
            return Outcome.SHADOW
        if self._is_behind_live(run):
            return Outcome.BACKFILL
        if pointer and pointer.hold:
            return Outcome.HELD
        self._make_live(run)
        return Outcome.PUBLISHED

    def promote(self, run_id: str | None = None) -> Run:
        """Publish a run whatever the gate doubted, by default the newest, and lift any hold."""
        with self.workspace.locked():
            finished = [run for run in self.workspace.runs() if run.record.mlflow_run]
            if not (run_id or finished):
                raise InputError(f"{self.workspace.folder} has no finished run to promote.")
            run = self.workspace.run(run_id) if run_id else finished[-1]
            if broken := " ".join(broken_output(run.record)):
                raise RefusedError(f"Run {run.id} cannot be promoted. {broken}")
            if not run.record.model_version:
                raise InputError(f"Run {run.id} did not finish, so it cannot be promoted.")
            _require_whole(run)
            self._make_live(run)
            return self.workspace.require_live()

    def rollback(self, hold: bool = False) -> Run:
        with self.workspace.locked():
            pointer, earlier = self.workspace.pointer(), self.workspace.earlier_runs()
            if not (pointer and earlier):
                raise InputError(f"{self.workspace.folder} has no earlier published run.")
            _require_whole(self.workspace.run(earlier[-1]))
            # The pointer moves first, so a rollback works while MLflow is down.
            back = Pointer(run=earlier[-1], earlier=earlier[:-1], hold=hold or pointer.hold)
            self.workspace.point(back)
            self.follow_pointer()
            return self.workspace.require_live()

    def mend(self) -> list[str]:
        """As `follow_pointer`. A run at work is left to do that itself."""
        with suppress(BusyError), self.workspace.locked():
            return self.follow_pointer()
        return []

    def prepare(self) -> None:
        """Stop before a night's work for a dead server or somebody else's table.

        Also mend what a killed run left undone. If that fails, tonight's run may yet cure it.
        """
        self.tracker.champion()
        for target in self.config.publish:
            targets.open_target(target, self.config, self.workspace.spark_log).check()
        with suppress(CrossloopError):
            self.follow_pointer()

    def follow_pointer(self) -> list[str]:
        """Put the alias and each target on the live run, and name those that were behind.

        One that fails does not hold up the others.
        """
        if not (live := self.workspace.live()):
            return []
        if not live.record.published:
            live.record.published = True
            live.save()
        followers: dict[str, Callable[[], bool]] = {
            "The champion alias": partial(self._move_alias, live)
        }
        for target in self.config.publish:
            table = targets.open_target(target, self.config, self.workspace.spark_log)
            followers[table.title] = partial(table.follow, live.id, live.table(target.rows))
        moved, failures = [], []
        for title, follow in followers.items():
            try:
                moved += [title] if follow() else []
            except CrossloopError as error:
                failures.append(f"{title} is not on it. {error}")
        if failures:
            advice = "`recsys status` tries again."
            raise CrossloopError(" ".join([f"Run {live.id} is live.", *failures, advice]))
        return moved

    def _move_alias(self, live: Run) -> bool:
        """Also mends a registry that is new or was emptied."""
        if not self.tracker.versions_of(str(live.record.mlflow_run)):
            register(self.config, live, self.tracker)
            live.save()
        if self.tracker.champion() == live.record.model_version:
            return False
        self.tracker.set_champion(str(live.record.model_version))
        return True

    def _apply_gate(self, run: Run) -> None:
        """An earlier date has less data, so one that was asked for is judged on its own.

        A default date that moves back means that the newest rows are gone, and is no excuse.
        """
        live = self.workspace.live()
        alone = run.record.as_of_given and self._is_behind_live(run)
        verdict = judge(run.record, None if alone or live is None else live.record)
        run.record.refusals, run.record.warnings = verdict.refusals, verdict.warnings

    def _is_behind_live(self, run: Run) -> bool:
        live = self.workspace.live()
        own, theirs = run.record.as_of, live.record.as_of if live else None
        return bool(own and theirs and own < theirs)

    def _make_live(self, run: Run) -> None:
        pointer = self.workspace.pointer()
        before = [*self.workspace.earlier_runs(), pointer.run] if pointer else []
        self.workspace.point(
            Pointer(run=run.id, earlier=[each for each in before if each != run.id])
        )
        self.follow_pointer()


def _require_whole(run: Run) -> None:
    if damaged := run.damaged_file(OUTPUTS):
        raise RefusedError(f"Run {run.id} cannot go live: its file {damaged} is lost or cut short.")
