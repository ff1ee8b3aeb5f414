"""Tables outside the workspace that follow the live run."""

from pathlib import Path

from recsys.config.job import Config
from recsys.config.sinks import Target
from recsys.publish.sinks.base import Owner, Table


def open_target(target: Target, config: Config, spark_log: Path, owner: Owner) -> Table:
    """Imports only what this target needs, so that a database alone does not start Spark."""
    if target.url:
        from recsys.publish.sinks.database import DatabaseTable

        return DatabaseTable(target, owner)
    from recsys.publish.sinks.catalog import CatalogTable

    return CatalogTable(target, config, spark_log, owner)
