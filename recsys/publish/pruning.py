"""Delete old runs and logs."""

import json
from typing import TYPE_CHECKING

from recsys.storage import read_whole, write_atomically
from recsys.workspace.folder import Workspace
from recsys.workspace.layout import SPARED
from recsys.workspace.run import Run

if TYPE_CHECKING:
    from recsys.publish.registry.tracker import Tracker

KEPT_UNFINISHED = 2
KEPT_REFRESHES = 2
KEPT_LOGS = 30


def prune(workspace: Workspace, tracker: "Tracker", keep_runs: int, tonight: Run) -> list[str]:
    """Keeps the newest finished nights, what a rollback needs, and any run to be resumed.

    Refreshes are counted apart. One that stays keeps its night, and the others go with theirs.
    Returns a warning if MLflow could not delete its part, which is no reason to lose a night.
    """
    runs, pointer, previous = workspace.runs(), workspace.pointer(), workspace.previous_model()
    needed = {*workspace.earlier_runs()[-1:], pointer and pointer.run, previous and previous.id}
    kept = {*needed, tonight.id}
    kept |= {run.night_id for run in runs if run.id in kept}
    kept |= _newest([run for run in runs if not run.record.night], keep_runs)
    refreshes = [run for run in runs if run.record.night and run.night_id in kept]
    kept |= _newest(refreshes, KEPT_REFRESHES)
    old = [run for run in runs if run.id not in kept]
    warnings = _delete(workspace, tracker, old, {run.id for run in runs})
    for log in sorted(workspace.spark_log.parent.glob("spark-????-??-??.log"))[:-KEPT_LOGS]:
        log.unlink()
    return warnings


def _newest(runs: list[Run], count: int) -> set[str]:
    """That many finished ones, and the last unfinished ones after them."""
    finished = [run.id for run in runs if run.record.mlflow_run]
    unfinished = [run.id for run in runs if run.id > max(finished, default="")]
    return {*finished[-count:], *unfinished[-KEPT_UNFINISHED:]}


def _delete(
    workspace: Workspace, tracker: "Tracker", old: list[Run], present: set[str]
) -> list[str]:
    """What stays in MLflow is noted, and tried again at each later pruning."""
    from recsys.publish.registry.client import TrackerError

    file, warnings = workspace.folder / SPARED, []
    saved = read_whole(file)
    try:
        # Without the note, only MLflow can tell what was left behind.
        spared = json.loads(saved) if saved else tracker.own_runs(workspace.id) - present
    except TrackerError as error:
        return [f"No old runs were deleted. {error}"]
    left = {*(run.id for run in old), *spared}
    try:
        # Newest first, so that one that can never go holds up no later one.
        for name in sorted(left, reverse=True):
            workspace.confirm()
            if tracker.forget(name, workspace.id):
                left.remove(name)
    except TrackerError as error:
        warnings.append(
            f"MLflow still holds {len(left):,} old model(s), with their users' histories. Each "
            f"run tries again to delete them, and needs the right to. {error}"
        )
    if sorted(left) != spared:
        write_atomically(file, json.dumps(sorted(left)).encode(), workspace.confirm)
    workspace.delete(old)
    return warnings
