"""Delete old runs and logs."""

from typing import TYPE_CHECKING

from recsys.pipeline.run import Run
from recsys.pipeline.workspace import Workspace

if TYPE_CHECKING:
    from recsys.registry.tracker import Tracker

KEPT_UNFINISHED = 2
KEPT_LOGS = 30


def prune(workspace: Workspace, tracker: "Tracker", keep_runs: int, tonight: Run) -> None:
    """Keeps the newest finished runs, the live one, the one before it, and any to be resumed."""
    runs, pointer = workspace.runs(), workspace.pointer()
    finished = [run.id for run in runs if run.record.mlflow_run]
    unfinished = [run.id for run in runs if run.id > max(finished, default="")]
    kept = {
        *finished[-keep_runs:],
        *unfinished[-KEPT_UNFINISHED:],
        *workspace.earlier_runs()[-1:],
        pointer and pointer.run,
        tonight.id,
    }
    old = [run for run in runs if run.id not in kept]
    for run in old:
        tracker.forget(run.id)
    workspace.delete(old)
    for log in sorted(workspace.spark_log.parent.glob("spark-????-??-??.log"))[:-KEPT_LOGS]:
        log.unlink()
