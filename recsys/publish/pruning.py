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


def prune(workspace: Workspace, tracker: "Tracker", keep_runs: int, tonight: Run) -> None:
    """Keeps the newest finished nights, what a rollback needs, and any run to be resumed.

    Refreshes are counted apart. One that stays keeps its night, and the others go with theirs.
    """
    runs, pointer, previous = workspace.runs(), workspace.pointer(), workspace.previous_model()
    needed = {*workspace.earlier_runs()[-1:], pointer and pointer.run, previous and previous.id}
    kept = {*needed, tonight.id}
    kept |= {run.night_id for run in runs if run.id in kept}
    kept |= _newest([run for run in runs if not run.record.night], keep_runs)
    refreshes = [run for run in runs if run.record.night and run.night_id in kept]
    kept |= _newest(refreshes, KEPT_REFRESHES)
    old = [run for run in runs if run.id not in kept]
    _forget(workspace, tracker, {run.id for run in old}, {run.id for run in runs})
    workspace.delete(old)
    for log in sorted(workspace.spark_log.parent.glob("spark-????-??-??.log"))[:-KEPT_LOGS]:
        log.unlink()


def _newest(runs: list[Run], count: int) -> set[str]:
    """That many finished ones, and the last unfinished ones after them."""
    finished = [run.id for run in runs if run.record.mlflow_run]
    unfinished = [run.id for run in runs if run.id > max(finished, default="")]
    return {*finished[-count:], *unfinished[-KEPT_UNFINISHED:]}


def _forget(workspace: Workspace, tracker: "Tracker", old: set[str], present: set[str]) -> None:
    """What a model version still uses is noted, and tried again at each later pruning."""
    file = workspace.folder / SPARED
    saved = read_whole(file)
    # Without the note, only MLflow can tell what was left behind.
    spared = json.loads(saved) if saved else tracker.own_runs(workspace.id) - present
    in_use = []
    for name in sorted({*old, *spared}):
        workspace.confirm()
        if not tracker.forget(name, workspace.id):
            in_use.append(name)
    if in_use != spared:
        write_atomically(file, json.dumps(in_use).encode(), workspace.confirm)
