"""Move the pointer, keep the `champion` alias in step with it, and prune old runs."""

import shutil
from contextlib import suppress
from enum import StrEnum

from recsys.config.job import Config
from recsys.errors import BusyError, InputError, RefusedError
from recsys.pipeline.gate import broken_output, judge
from recsys.pipeline.workspace import Pointer, Run, Workspace
from recsys.registry.tracker import Tracker

KEPT_LOGS = 30


class Outcome(StrEnum):
    PUBLISHED = "Published."
    UNCHANGED = "Nothing has changed since this run was published."
    SHADOW = "Not published, as asked. `recsys promote` publishes it."
    BACKFILL = "Not published: the live run has a later date."
    HELD = "Not published: a rollback holds the workspace until `recsys promote`."
    PARTIAL = "The stage is done."


def is_backfill(run: Run, live: Run | None) -> bool:
    dates = run.record.as_of, live and live.record.as_of
    return bool(dates[0] and dates[1] and dates[0] < dates[1])


def apply_gate(run: Run, live: Run | None) -> None:
    """An earlier date is expected to have less data, so a backfill is judged on its own."""
    compared = None if live is None or is_backfill(run, live) else live.record
    verdict = judge(run.record, compared)
    run.record.refusals, run.record.warnings = verdict.refusals, verdict.warnings


def publish(workspace: Workspace, run: Run, tracker: Tracker, shadow: bool) -> Outcome:
    pointer, live = workspace.pointer(), workspace.live()
    if run.record.published or (live and live.id == run.id):
        return Outcome.UNCHANGED
    apply_gate(run, live)
    run.save()
    if run.record.refusals:
        raise RefusedError(
            " ".join(["Refused to publish.", *run.record.refusals])
            + (f" Run {live.id} stays live." if live else "")
            + f" Report: {run.report}"
        )
    if shadow:
        return Outcome.SHADOW
    if is_backfill(run, live):
        return Outcome.BACKFILL
    if pointer and pointer.hold:
        return Outcome.HELD
    _make_live(workspace, run, tracker)
    return Outcome.PUBLISHED


def promote(config: Config, run_id: str | None = None) -> Run:
    """Publish a run whatever the gate doubted, by default the newest, and lift any hold."""
    workspace = Workspace(config)
    with workspace.locked():
        finished = [run for run in workspace.runs() if run.record.mlflow_run]
        if not (run_id or finished):
            raise InputError(f"{workspace.folder} has no finished run to promote.")
        run = workspace.run(run_id) if run_id else finished[-1]
        if broken := " ".join(broken_output(run.record)):
            raise RefusedError(f"Run {run.id} cannot be promoted. {broken}")
        if not run.record.model_version:
            raise InputError(f"Run {run.id} did not finish, so it cannot be promoted.")
        _make_live(workspace, run, Tracker(config))
        return run


def rollback(config: Config, hold: bool = False) -> Run:
    workspace = Workspace(config)
    with workspace.locked():
        earlier = _still_there(workspace, workspace.pointer())
        if not earlier:
            raise InputError(f"{workspace.folder} has no earlier published run to go back to.")
        tracker, was_held = Tracker(config), (pointer := workspace.pointer()) and pointer.hold
        workspace.point(Pointer(run=earlier[-1], earlier=earlier[:-1], hold=bool(hold or was_held)))
        follow_pointer(workspace, tracker)
        return workspace.require_live()


def follow_pointer(workspace: Workspace, tracker: Tracker) -> None:
    """Also mends what a run left undone if it died just after moving the pointer."""
    if live := workspace.live():
        tracker.set_champion(str(live.record.model_version))
        if not live.record.published:
            live.record.published = True
            live.save()


def mend_alias(config: Config) -> bool:
    """Whether the alias had to be moved. A run at work is left to do that itself."""
    workspace, tracker = Workspace(config), Tracker(config)
    with suppress(BusyError), workspace.locked():
        was_behind = tracker.champion() != workspace.require_live().record.model_version
        follow_pointer(workspace, tracker)
        return was_behind
    return False


def prune(workspace: Workspace, tracker: Tracker, keep: int) -> None:
    """Keeps the newest finished runs, the live one and the one before it."""
    runs, pointer = workspace.runs(), workspace.pointer()
    finished = [run.id for run in runs if run.record.mlflow_run]
    kept = {*finished[-keep:], *([pointer.run, *pointer.earlier[-1:]] if pointer else [])}
    for run in runs:
        if run.id not in kept and finished and run.id < finished[-1]:
            if run.record.mlflow_run:
                tracker.forget(run.record.mlflow_run, run.record.model_version)
            # Renamed first, so that a half-deleted run is never taken for a whole one.
            run.folder.rename(workspace.folder / f".pruned-{run.id}")
    for folder in workspace.folder.glob(".pruned-*"):
        shutil.rmtree(folder)
    for log in sorted(workspace.spark_log.parent.glob("spark-????-??-??.log"))[:-KEPT_LOGS]:
        log.unlink()


def _make_live(workspace: Workspace, run: Run, tracker: Tracker) -> None:
    pointer = workspace.pointer()
    before = [*_still_there(workspace, pointer), pointer.run] if pointer else []
    workspace.point(Pointer(run=run.id, earlier=[each for each in before if each != run.id]))
    follow_pointer(workspace, tracker)


def _still_there(workspace: Workspace, pointer: Pointer | None) -> list[str]:
    present = {run.id for run in workspace.runs()}
    return [run_id for run_id in (pointer.earlier if pointer else []) if run_id in present]
