"""Find earlier work that still holds: same settings, same input files, same code."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import recsys
from recsys.config.inputs import Input
from recsys.config.job import Config
from recsys.config.period import day_number
from recsys.config.section import digest
from recsys.ingest.files import File, list_files
from recsys.ingest.scanning import Spark
from recsys.spark import start_spark
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run

# These change where or how fast a run works, but not what it computes.
_OPERATIONAL = {
    "workspace",
    "keep_runs",
    "keep_lists",
    "publish",
    "mlflow",
    "spark",
    "evaluation",
    "tuning",
    "share",
}
_REFRESHED = {"top_n", "rules", "lists", "holdout"}
_LEARNED_BY = {"timezone", "interval", "history", "seed", "feedback", "topics", "ranking", "rating"}


def data_fingerprint(config: Config, spark_log: Path) -> str:
    """Files count by name, size and time of change. A table has to be read to tell."""
    spark = partial(start_spark, spark_log, config.spark_settings)
    files, tables = _versions(config.all_inputs, spark, lambda file: file.version)
    return digest(config.inputs.model_dump(mode="json"), config.timezone, files, tables)


def refreshed_inputs(config: Config) -> list[Input]:
    """What a refresh reads."""
    users = config.inputs.users if config.ruled_user_attributes else None
    files = [file for rules in config.all_rules.values() for file in rules.files]
    return [each for each in (config.inputs.items, users, *files) if each]


def listing_key(config: Config, spark: Spark) -> str:
    """All that a refresh applies. Files count by content, so one exported again changes nothing."""
    inputs = refreshed_inputs(config)
    settings = config.model_dump(mode="json", include=_REFRESHED)
    return digest(settings, *inputs, _versions(inputs, spark, _file_content))


def learned_settings(config: Config) -> dict[str, str]:
    """By key, a digest of each setting that a refresh cannot apply."""
    settings = config.model_dump(mode="json", exclude=_OPERATIONAL | _REFRESHED)
    settings["inputs"] = _learned_columns(config)
    unread: dict[str, Input | None] = {
        "interactions": config.inputs.interactions,
        "users": None if config.ruled_user_attributes else config.inputs.users,
        **{f"sources.{name}": given for name, given in config.inputs.sources.items()},
    }
    for name, given in unread.items():
        stated = given.model_dump(mode="json", exclude={"columns"}) if given else {}
        settings |= {f"inputs.{name}.{key}": value for key, value in stated.items()}
    return {key: digest(value) for key, value in settings.items()}


def run_key(config: Config, as_of: date | None, spark_log: Path) -> str:
    settings = config.model_dump(mode="json", exclude=_OPERATIONAL)
    return digest(settings, as_of, data_fingerprint(config, spark_log), code_version())


def lineage(config: Config) -> str:
    """What topics and weights rest on, apart from the rows. Paths and rules may change."""
    settings = config.model_dump(mode="json", include=_LEARNED_BY)
    return digest(settings, _learned_columns(config), config.learned_repeats, code_version())


def _learned_columns(config: Config) -> list[tuple[str, Any]]:
    inputs = config.inputs
    mapped = {"": inputs.interactions, " items": inputs.items, **inputs.sources}
    columns = [
        (name, given.columns.model_dump(exclude={"attributes"}))
        for name, given in mapped.items()
        if given
    ]
    columns += [
        (f"{key} {name}", each.model_dump(exclude={"learn"}))
        for key, given in [("items", inputs.items), ("users", inputs.users)]
        if given
        for name, each in given.columns.learned.items()
    ]
    return columns


def run_to_resume(workspace: Workspace, key: str) -> Run | None:
    """Never one that a stalled holder of the lease may still be writing to."""
    same = [run for run in workspace.runs() if run.record.key == key]
    if not same or same[-1].damaged_file():
        return None
    return same[-1] if same[-1].record.mlflow_run or workspace.occupy(same[-1].folder) else None


def run_to_start_from(workspace: Workspace, config: Config, tonight: Run) -> Run | None:
    """The live model's night, until a refit is due. It must be earlier, or it saw the future.

    A second run for the live run's own moment starts where that one did, so only its rows differ.
    A run that has its interval already cannot start from one with another.
    """
    live, record = workspace.live(), tonight.record
    start = live and workspace.find(live.night_id)
    if start and start.record.cutoff == record.cutoff:
        start = workspace.find(start.record.started_from)
    if record.full or not (start and start.record.refitted):
        return None
    refit_due = day_number(config.refit_every.after(start.record.refitted))
    fits = (
        start.record.cutoff < record.cutoff < refit_due
        and start.record.lineage == lineage(config)
        and record.interval in (None, start.record.interval)
    )
    return start if fits and not start.damaged_file(("features/", "model/")) else None


def _versions(
    inputs: list[Input], spark: Spark, version: Callable[[File], Any]
) -> tuple[list[Any], list[Any]]:
    """Of the files, and of the tables."""
    paths = [given.path for given in inputs if given.path]
    files = [(file, version(file)) for path in paths for file in list_files(path)]
    tables = [_content(spark(), given.table) for given in inputs if given.table]
    return files, tables


def _file_content(file: File) -> Any:
    if isinstance(file.place, Path) and not file.delta:
        with suppress(PermissionError), file.place.open("rb") as stream:  # ingest will say so
            return hashlib.file_digest(stream, "sha256").hexdigest()
    return file.version


def _content(spark: SparkSession, table: str) -> Any:
    try:
        spark.catalog.refreshTable(table)
        rows = spark.table(table)
    except AnalysisException:
        return None  # ingest says what is wrong with it
    as_text = F.to_json(F.struct("*"), {"timestampFormat": "yyyy-MM-dd HH:mm:ss.SSSSSS"})
    return rows.agg(F.sum(F.xxhash64(as_text).cast("decimal(38,0)"))).collect()[0][0]


@cache
def code_version(*without: str) -> str:
    """A hash of the package's source, leaving out the folders named."""
    package = Path(recsys.__file__).parent
    sources = sorted(package.rglob("*.py"))
    kept = [file for file in sources if not set(without) & set(file.relative_to(package).parts)]
    return digest(*(source.read_bytes() for source in kept))
