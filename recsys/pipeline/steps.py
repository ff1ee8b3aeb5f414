"""Which of the nightly job's stages are left, and which of them can run side by side."""

from recsys.config.job import Config
from recsys.workspace.run import Run

STAGES = {
    "ingest": "Read and check the inputs",
    "topics": "Fit and infer topics",
    "intervals": "Bucket activity into intervals",
    "neighbourhoods": "Find Jaccard neighbourhoods",
    "train": "Train and validate",
    "score": "Make the lists",
    "publish": "Check and register the model",
}


def unfinished_steps(config: Config, run: Run, until: str) -> list[tuple[str, ...]]:
    """The unfinished stages in order. Those that share a step run at the same time."""
    wanted = list(STAGES)[: list(STAGES).index(until) + 1]
    steps: list[tuple[str, ...]] = [(name,) for name in wanted if name not in run.record.seconds]
    # Only a rater trains on neighbours, and one worker leaves the executors idle.
    independent = config.rater is None and config.training.workers == 1
    if independent and ("neighbourhoods",) in steps and ("train",) in steps:
        steps.remove(("neighbourhoods",))
        steps[steps.index(("train",))] = ("train", "neighbourhoods")
    return steps
