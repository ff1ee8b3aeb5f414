"""Write a finished run's report, and log the run and its model to MLflow."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys.config.job import Config
from recsys.publish.gate import broken_output
from recsys.publish.report.pages import run_report
from recsys.publish.tables import is_whole
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run

if TYPE_CHECKING:
    from recsys.publish.registry.tracker import Tracker

# Set before MLflow is imported. It would report usage, and retry for minutes within our retries.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
# It would print each run's URL, with the password in it.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

_LOGGED_FACTS = {"as_of", "time_of_day", "interval", "interval_derived", "horizon", "started_from"}


@dataclass(frozen=True)
class Registered:
    mlflow_run: str
    model_version: str | None


def write_report(config: Config, run: Run) -> str:
    """Returns a copy without the sample users, for a tracking store that others may read."""
    # They bring Numba, which `status` does not need.
    from recsys.publish.report.merchandising import Merchandising
    from recsys.serving.text_model import TextModel

    topics = TextModel.load(run.model).top_words
    facts = run.record.model_dump() | {"as_of": run.record.moment}
    earlier, shop = Workspace(config).find(run.record.judged_against), None
    if is_whole(run) and not run.record.failure:
        shop = Merchandising(run, earlier if earlier and is_whole(earlier) else None)
    page = run_report(config.name, facts, topics, shop)
    run.report.write_text(page(with_users=True), encoding="utf-8")
    return page(with_users=False)


def register(config: Config, run: Run, tracker: "Tracker") -> Registered:
    """A doubted run gets a model version too, so that it can be promoted. A broken one does not."""
    record = run.record
    report = write_report(config, run)
    metrics: dict[str, float | list[float]] = {**record.curves, **record.sizes}
    metrics |= {f"seconds.{stage}": seconds for stage, seconds in record.seconds.items()}
    for name, result in record.validation.items():
        metrics[f"validation.{name}"] = result.model
        metrics[f"validation.{name}.baseline"] = result.baseline
    settings = config.model_dump(mode="json", exclude={"publish", "spark", "evaluation", "tuning"})
    origin = record.model_dump(include=_LOGGED_FACTS) | {
        "refresh_of": record.night and run.night_id
    }
    with tracker.run(run.id, "nightly") as mlflow_run:
        tracker.log(mlflow_run, settings | record.parameters | origin, metrics)
        tracker.attach(mlflow_run, run.report, report)
        version = None if any(broken_output(record)) else tracker.register(mlflow_run, run.model)
    return Registered(mlflow_run, version)
