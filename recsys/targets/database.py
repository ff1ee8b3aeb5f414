"""A database table, emptied and filled in one transaction, so grants, views and indexes stay."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from recsys import columns as c
from recsys.config.targets import Target
from recsys.errors import ConfigError, CrossloopError
from recsys.storage import Place, parquet_dataset
from recsys.targets.base import Table

_TYPES = {"string": sa.Text, "int": sa.Integer, "double": sa.Double, "date": sa.Date}
CONNECT_SECONDS = 30


class DatabaseTable(Table):
    def __init__(self, target: Target) -> None:
        self._engine = _engine(target)
        super().__init__(target, self._engine.url.set(query={}).render_as_string())
        schema, _, name = target.table.rpartition(".")
        columns: list[sa.Column] = [
            sa.Column(column, _TYPES[kind]) for column, kind in self.columns.items()
        ]
        self._table = sa.Table(name, sa.MetaData(), *columns, schema=schema or None)
        if self._engine.name == "postgresql":
            sa.Index(None, columns[0])

    def check(self) -> str | None:
        table = self._table
        with self._transaction() as connection:
            found = sa.inspect(connection)
            if not found.has_table(table.name, table.schema):
                return None
            names = {column["name"] for column in found.get_columns(table.name, table.schema)}
            if not names >= set(self.columns):
                raise self.not_ours()
            return connection.scalar(sa.select(table.c[c.RUN_ID]).limit(1))

    def replace(self, run_id: str, rows: Place) -> None:
        batches = parquet_dataset(rows).to_batches(batch_readahead=1, fragment_readahead=1)
        with self._transaction() as connection:
            self._table.create(connection, checkfirst=True)
            # TRUNCATE would block readers, and show an empty table to an open transaction.
            connection.execute(self._table.delete())
            if connection.dialect.driver == "psycopg":
                self._copy(connection, batches)
            else:
                for batch in filter(len, batches):
                    connection.execute(self._table.insert(), batch.to_pylist())

    def _copy(self, connection: sa.Connection, batches: Iterable[pa.RecordBatch]) -> None:
        names, cursor = connection.dialect.identifier_preparer, connection.connection.cursor()
        for batch in batches:
            cells, text = dict(zip(batch.schema.names, batch.columns, strict=True)), BytesIO()
            if c.REASON in cells:  # it quotes titles, and PostgreSQL's text cannot hold NUL
                cells[c.REASON] = pc.replace_substring(cells[c.REASON], "\0", " ")
            pyarrow.csv.write_csv(pa.table(cells), text)
            into = f"{names.format_table(self._table)} ({', '.join(map(names.quote, cells))})"
            with cursor.copy(
                f"COPY {into} FROM STDIN (FORMAT csv, HEADER, ENCODING 'UTF8')"
            ) as copy:
                copy.write(text.getvalue())

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise CrossloopError(f"{self.title} could not be used: {cause}.") from None


def _engine(target: Target) -> sa.Engine:
    try:
        url = sa.make_url(str(target.url))
        if "@" in (url.host or ""):
            raise ValueError
        if url.drivername in ("postgres", "postgresql"):
            waiting = {"connect_timeout": str(CONNECT_SECONDS), **url.query}
            url = url.set(drivername="postgresql+psycopg", query=waiting)
        return sa.create_engine(url, poolclass=sa.NullPool)
    except (ArgumentError, ValueError):
        raise ConfigError(
            f"publish: write the url of {target.table} like postgresql://user@host:5432/database, "
            "with %40 for an @ in a password."
        ) from None
    except ImportError as error:
        raise ConfigError(
            f"publish: the url of {target.table} needs the package {error.name}. "
            "For PostgreSQL, install Crossloop's extra [postgres]."
        ) from None
