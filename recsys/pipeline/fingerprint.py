"""Tell whether earlier work still holds: same settings, same input files, same code."""

import hashlib
import json
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import recsys
from recsys.config.job import Config
from recsys.ingest.files import list_files
from recsys.spark import start_spark
from recsys.storage import version_of

# These change where or how fast a run works, but not what it computes.
_OPERATIONAL = {
    "workspace",
    "keep_runs",
    "publish",
    "mlflow",
    "spark",
    "evaluation",
    "tuning",
    "share",
}
_LEARNED_BY = {"timezone", "interval", "history", "seed", "feedback", "topics", "ranking", "rating"}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def data_fingerprint(config: Config, spark_log: Path) -> str:
    """Files count by name, size and time of change. A table has to be read to tell."""
    paths = [given.path for given in config.all_inputs if given.path]
    files = [(file, version_of(file)) for path in paths for file in list_files(path)]
    tables = [
        _content(start_spark(spark_log, config.spark_settings), given.table)
        for given in config.all_inputs
        if given.table
    ]
    return digest(config.inputs.model_dump(mode="json"), config.timezone, files, tables)


def run_key(config: Config, as_of: date | None, spark_log: Path) -> str:
    settings = config.model_dump(mode="json", exclude=_OPERATIONAL)
    return digest(settings, as_of, data_fingerprint(config, spark_log), code_version())


def lineage(config: Config) -> str:
    """What topics and weights rest on, apart from the rows. Paths and rules may change."""
    inputs = config.inputs
    mapped = {"": inputs.interactions, " items": inputs.items, **inputs.sources}
    columns = [
        (name, given.columns.model_dump(exclude={"attributes"}))
        for name, given in mapped.items()
        if given
    ]
    return digest(config.model_dump(mode="json", include=_LEARNED_BY), columns, code_version())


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
