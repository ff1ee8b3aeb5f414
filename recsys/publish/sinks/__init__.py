"""Tables outside the workspace that follow the live run."""

from pathlib import Path

from recsys.config.job import Config, Sink
from recsys.publish.sinks.base import Owner, Table


def open_sink(sink: Sink, config: Config, spark_log: Path, owner: Owner) -> Table:
    """Imports only what this sink needs, so that a database alone does not start Spark."""
    if sink.url:
        from recsys.publish.sinks.database import DatabaseTable

        return DatabaseTable(sink, owner)
    from recsys.publish.sinks.catalog import CatalogTable

    return CatalogTable(sink, config, spark_log, owner)
