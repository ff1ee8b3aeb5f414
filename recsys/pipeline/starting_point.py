"""Choose the run that tonight carries on, and the run that it takes topics and weights from."""

from recsys.config.job import Config
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run


def run_to_resume(workspace: Workspace, key: str) -> Run | None:
    """Never one that a stalled holder of the lease may still be writing to."""
    same = [run for run in workspace.runs() if run.record.key == key]
    if not same or same[-1].damaged_file():
        return None
    return same[-1] if same[-1].record.mlflow_run or workspace.occupy(same[-1].folder) else None


def run_to_start_from(workspace: Workspace, config: Config, tonight: Run) -> Run | None:
    """The live run, until a refit is due. It must be dated earlier, or it has seen the future.

    A second run for the live run's own date starts where that one did, so only its rows differ.
    """
    start, as_of = workspace.live(), tonight.record.as_of
    if start and start.record.as_of == as_of:
        start = workspace.find(start.record.started_from)
    if tonight.record.full or not (
        start and as_of and start.record.as_of and start.record.refitted
    ):
        return None
    in_time = start.record.as_of < as_of < config.refit_every.after(start.record.refitted)
    fits = in_time and start.record.lineage == tonight.record.lineage
    return start if fits and not start.damaged_file(("features/", "model/")) else None
