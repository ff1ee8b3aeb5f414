"""A database table, emptied and filled in one transaction, so grants, views and indexes stay.

An index with no entries marks it as a workspace's own. Unlike a row in another table, that goes
when the table is dropped; unlike a comment, it is not copied with the table, and SQLite has it.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, ProgrammingError, SQLAlchemyError

from recsys import columns as c
from recsys.config.job import Sink
from recsys.errors import ConfigError, CrossloopError
from recsys.publish.sinks.base import IDS, Owner, Table
from recsys.storage import Place, parquet_dataset

_TYPES: dict[str, Any] = {
    "string": sa.Text,
    "int": sa.Integer,
    "double": sa.Double,
    "date": sa.Date,
    "boolean": sa.Boolean,
    IDS: sa.JSON(none_as_null=True).with_variant(sa.ARRAY(sa.Text), "postgresql"),
}
# What a site looks rows up by, where that is not the first column.
_KEYS = {c.LISTS: [c.USER, c.LIST]}
CONNECT_SECONDS = 30
MARK = "crossloop_"
_IS_MARK = re.compile(MARK + r"[0-9a-f]{16}_\w+")


class DatabaseTable(Table):
    def __init__(self, sink: Sink, owner: Owner | None = None) -> None:
        self._engine = _engine(sink)
        where = self._engine.url.set(query={}).render_as_string()
        super().__init__(sink, where, owner or Owner())
        schema, _, name = sink.table.rpartition(".")
        columns: list[sa.Column] = [
            sa.Column(column, _TYPES[kind]) for column, kind in self.columns.items()
        ]
        self._table = sa.Table(name, sa.MetaData(), *columns, schema=schema or None)
        # With the table's name in it, a table that is renamed stops being ours.
        whose = f"{self.owner.id}/{sink.rows}/{name.lower()}"
        self._mark = MARK + hashlib.sha256(whose.encode()).hexdigest()[:16]

    def check(self) -> str | None:
        with self._transaction() as connection:
            if not self._exists(connection):
                return None
            self._prove_ours(connection)
            return connection.scalar(sa.select(self._table.c[c.RUN_ID]).limit(1))

    def holds(self, run_id: str, rows: Place) -> bool:
        """An empty table names no run, and is right for any that has no rows."""
        if held := self.check():
            return held == run_id
        with self._transaction() as connection:
            exists = self._exists(connection)
        return exists and rows.exists() and not parquet_dataset(rows).count_rows()

    def replace(self, run_id: str, rows: Place) -> None:
        stored = parquet_dataset(rows)
        names = [name for name in stored.schema.names if name in self.columns]
        batches = filter(len, stored.to_batches(names, batch_readahead=1, fragment_readahead=1))
        with self._transaction() as connection:
            self._claim(connection)
            # TRUNCATE would block readers, and show an empty table to an open transaction.
            connection.execute(self._table.delete())
            if connection.dialect.driver == "psycopg":
                self._copy(connection, batches)
            else:
                for batch in batches:
                    connection.execute(self._table.insert(), batch.to_pylist())
            self.owner.confirm()

    def _exists(self, connection: sa.Connection) -> bool:
        return sa.inspect(connection).has_table(self._table.name, self._table.schema)

    def _prove_ours(self, connection: sa.Connection) -> bool:
        """Whether it is marked. One that is not must be exactly what the owner once published."""
        found, table = sa.inspect(connection), self._table
        if table.name.lower() in map(str.lower, found.get_view_names(table.schema)):
            raise self.not_ours("it is a view")
        names = {column["name"] for column in found.get_columns(table.name, table.schema)}
        indexes = [str(index["name"]) for index in found.get_indexes(table.name, table.schema)]
        marks = [name for name in indexes if _IS_MARK.fullmatch(name)]
        if marks and not any(mark.startswith(self._mark) for mark in marks):
            raise self.not_ours("it was made by another workspace, or under another name")
        if not (names >= set(self.columns) if marks else names == set(self.columns)):
            raise self.not_ours("it has other columns")
        if marks:
            return True
        runs = connection.scalars(sa.select(table.c[c.RUN_ID]).distinct().limit(2)).all()
        if len(runs) != 1:
            raise self.not_ours("it holds several runs" if runs else "it is empty and unmarked")
        if not self.owner.left_unmarked(str(runs[0]), self.title):
            raise self.not_ours("it holds a run that this workspace did not put there")
        return False

    def _claim(self, connection: sa.Connection) -> None:
        """Keep other writers out until the commit, and leave the table there and marked."""
        dialect, table = connection.dialect, self._table
        if dialect.name == "sqlite":  # its driver would begin only at the first change of rows
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        if not self._exists(connection):
            connection.execute(sa.schema.CreateTable(table))
            if dialect.name in ("postgresql", "sqlite"):  # others index no text of any length
                keys = _KEYS.get(self.sink.rows, [table.c[0].name])
                self._add_index(connection, "crossloop_by", *(table.c[key] for key in keys))
            self._add_mark(connection)
            return
        if dialect.name == "postgresql":
            name = dialect.identifier_preparer.format_table(table)
            connection.exec_driver_sql(f"LOCK TABLE {name} IN SHARE ROW EXCLUSIVE MODE")
        if not self._prove_ours(connection):
            # Only a table's owner may index it. Another role proves it by its rows each night.
            try:
                with connection.begin_nested():
                    self._add_mark(connection)
            except ProgrammingError:
                self.owner.note_unmarked(self.title)

    def _add_mark(self, connection: sa.Connection) -> None:
        never = sa.text("1 = 0")
        column = self._table.c[c.AS_OF]
        self._add_index(connection, self._mark, column, sqlite_where=never, postgresql_where=never)

    def _add_index(
        self, connection: sa.Connection, prefix: str, *columns: sa.Column, **options: Any
    ) -> None:
        # A renamed table keeps its indexes' names, which must be unique in a schema.
        sa.Index(f"{prefix}_{secrets.token_hex(4)}", *columns, **options).create(connection)

    def _copy(self, connection: sa.Connection, batches: Iterable[pa.RecordBatch]) -> None:
        names, cursor = connection.dialect.identifier_preparer, connection.connection.cursor()
        for batch in batches:
            cells, text = dict(zip(batch.schema.names, batch.columns, strict=True)), BytesIO()
            for name in cells.keys() & {c.REASON, c.SHELF}:  # PostgreSQL's text cannot hold NUL
                cells[name] = pc.replace_substring(cells[name], "\0", " ")
            if c.REASON_ITEMS in cells:
                cells[c.REASON_ITEMS] = _array_literals(cells[c.REASON_ITEMS])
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


def _array_literals(ids: pa.ListArray) -> pa.Array:
    """As PostgreSQL reads them: {"a","b"}."""
    escaped = pc.replace_substring_regex(ids.values, r'(["\\])', r"\\\1")
    quoted = pc.binary_join_element_wise('"', escaped, '"', "")
    joined = pc.binary_join(pa.ListArray.from_arrays(ids.offsets, quoted), ",")
    return pc.binary_join_element_wise("{", joined, "}", "")


def _engine(sink: Sink) -> sa.Engine:
    try:
        url = sa.make_url(str(sink.url))
        if "@" in (url.host or ""):
            raise ValueError
        if url.drivername in ("postgres", "postgresql"):
            waiting = {"connect_timeout": str(CONNECT_SECONDS), **url.query}
            url = url.set(drivername="postgresql+psycopg", query=waiting)
        return sa.create_engine(url, poolclass=sa.NullPool)
    except (ArgumentError, ValueError):
        raise ConfigError(
            f"publish: write the url of {sink.table} like postgresql://user@host:5432/database, "
            "with %40 for an @ in a password."
        ) from None
    except ImportError as error:
        raise ConfigError(
            f"publish: the url of {sink.table} needs the package {error.name}. "
            "For PostgreSQL, install Crossloop's extra [postgres]."
        ) from None
