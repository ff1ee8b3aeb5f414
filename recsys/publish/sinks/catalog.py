"""A table in Spark's catalog. It points at the live run's files, so one write switches it."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from recsys.config.job import Config, Sink
from recsys.errors import ConfigError
from recsys.ingest.where import quoted
from recsys.publish.sinks.base import Owner, Table
from recsys.spark import start_spark
from recsys.spark.failures import explaining_failures
from recsys.storage import Place, spark_url

OWNER = "crossloop.rows"
SESSION_CATALOG = "spark_catalog"


class CatalogTable(Table):
    def __init__(self, sink: Sink, config: Config, spark_log: Path, owner: Owner) -> None:
        super().__init__(sink, "Spark's catalog", owner)
        self._spark, self._log = start_spark(spark_log, config.spark_settings), spark_log
        self._name = ".".join(map(quoted, sink.table.split(".")))
        self._property, self._workspace = f"{config.name}/{sink.rows}", config.workspace

    def check(self) -> str | None:
        database, catalog = self._name.rpartition(".")[0], self._spark.catalog
        with explaining_failures(self._log):
            self._require_plain_catalog()
            if database and not catalog.databaseExists(database):
                raise ConfigError(f"publish: Spark's catalog has no database {database}.")
            if not catalog.tableExists(self._name):
                return None
            table = self._metadata()
            marked = table and _text(table.properties().get(OWNER)) == self._property
            if not marked or _text(table.provider()).lower() != "parquet":
                raise self.not_ours("something else made it")
            return self._run_at(unquote(table.location().toString()))

    def replace(self, run_id: str, rows: Place) -> None:
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in self.columns.items())
        location = "LOCATION '{}'".format(spark_url(rows).replace("'", r"\'"))
        create = f"CREATE TABLE {self._name} ({columns}) USING parquet {location}"
        with explaining_failures(self._log):
            exists = self._spark.catalog.tableExists(self._name)
            self.owner.confirm()
            if exists:
                self._spark.sql(f"ALTER TABLE {self._name} SET {location}")
                # A caller's own session would go on reading the files that it has listed.
                SparkSession.active().catalog.refreshTable(self._name)
            else:
                self._spark.sql(f"{create} TBLPROPERTIES ('{OWNER}' = '{self._property}')")
        if self.check() != run_id:
            raise ConfigError(f"publish: {self.title} does not point at the run's files.")

    def _require_plain_catalog(self) -> None:
        """Iceberg and its like list a table's files themselves, and would show none of ours."""
        conf, (first, *rest) = self._spark.conf, self.sink.table.split(".")
        named = first.lower() == SESSION_CATALOG or conf.get(f"spark.sql.catalog.{first}", None)
        catalog = first if rest and named else self._spark.catalog.currentCatalog()
        # With this setting, Iceberg takes over the Parquet tables of Spark's own catalog.
        converts = conf.get(f"spark.sql.catalog.{SESSION_CATALOG}.parquet-enabled", None)
        if catalog.lower() != SESSION_CATALOG or str(converts).lower() == "true":
            raise ConfigError(
                f"publish: {self.sink.table} would be in the catalog {catalog}, which cannot "
                "point a table at Parquet files and would show it empty. Name a table in the Hive "
                f"metastore, as {SESSION_CATALOG}.DATABASE.TABLE, or give a database's url."
            )

    def _run_at(self, location: str) -> str | None:
        """The run whose files those are. None if they were left behind by a move."""
        files, runs = (
            self._qualified(location),
            self._qualified(spark_url(self._workspace / "runs")),
        )
        run = files.toString().removesuffix(f"/tables/{self.sink.rows}")
        folder, _, run_id = run.rpartition("/")
        if folder == runs.toString():
            return run_id
        if self._filesystem(files).exists(files) or not self.owner.made(run_id):
            raise self.not_ours(f"it points outside this workspace, at {location}")
        return None

    def _qualified(self, location: str) -> Any:
        jvm: Any = self._spark._jvm
        path = jvm.org.apache.hadoop.fs.Path(location)
        return self._filesystem(path).makeQualified(path)

    def _filesystem(self, path: Any) -> Any:
        return path.getFileSystem(self._spark._jsparkSession.sessionState().newHadoopConf())

    def _metadata(self) -> Any:
        """None for a temporary view. SQL's answers would hide any value with "url" or "token"."""
        found = self._spark.catalog.getTable(self._name)
        if found.isTemporary:
            return None
        state = self._spark._jsparkSession.sessionState()
        name = f"{quoted(str(found.database))}.{quoted(found.name)}"
        return state.catalog().getTableMetadata(state.sqlParser().parseTableIdentifier(name))


def _text(option: Any) -> str:
    return option.get() if option.isDefined() else ""
