"""A table in Spark's catalog. It points at the live run's files, so one write switches it."""

from pathlib import Path

from recsys.config.job import Config
from recsys.config.targets import Target
from recsys.errors import ConfigError
from recsys.inputs.where import quoted
from recsys.spark import start_spark
from recsys.spark.failures import explaining_failures
from recsys.storage import Place, spark_url
from recsys.targets.base import Table

OWNER = "crossloop.rows"


class CatalogTable(Table):
    def __init__(self, target: Target, config: Config, spark_log: Path) -> None:
        super().__init__(target, "Spark's catalog")
        self._spark, self._log = start_spark(spark_log, config.spark_settings), spark_log
        self._name = ".".join(map(quoted, target.table.split(".")))
        self._owner = f"{config.name}/{target.rows}"

    def check(self) -> str | None:
        database, catalog = self._name.rpartition(".")[0], self._spark.catalog
        with explaining_failures(self._log):
            if database and not catalog.databaseExists(database):
                raise ConfigError(f"publish: Spark's catalog has no database {database}.")
            if not catalog.tableExists(self._name):
                return None
            if self._facts("SHOW TBLPROPERTIES").get(OWNER) != self._owner:
                raise self.not_ours()
            return self._facts("DESCRIBE TABLE EXTENDED")["Location"].split("/")[-3]

    def replace(self, run_id: str, rows: Place) -> None:
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in self.columns.items())
        location = "LOCATION '{}'".format(spark_url(rows).replace("'", r"\'"))
        create = f"CREATE TABLE {self._name} ({columns}) USING parquet {location}"
        with explaining_failures(self._log):
            if self._spark.catalog.tableExists(self._name):
                self._spark.sql(f"ALTER TABLE {self._name} SET {location}")
            else:
                self._spark.sql(f"{create} TBLPROPERTIES ('{OWNER}' = '{self._owner}')")

    def _facts(self, command: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self._spark.sql(f"{command} {self._name}").collect()}
