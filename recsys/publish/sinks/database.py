"""A database table, emptied and filled in one transaction, so grants, views and indexes stay.

An index with no entries marks it as a workspace's own. Unlike a row in another table, that goes
when the table is dropped; unlike a comment, it is not copied with the table, and SQLite has it.
"""

import hashlib
import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, ProgrammingError, SQLAlchemyError

from recsys import columns as c
from recsys.config.job import Sink
from recsys.errors import ConfigError, CrossloopError
from recsys.publish.sinks import postgres
from recsys.publish.sinks.base import IDS, Owner, Table
from recsys.retries import retried
from recsys.storage import Place, parquet_dataset

T = TypeVar("T")
_TYPES: dict[str, Any] = {
    "string": sa.Text,
    "int": sa.Integer,
    "double": sa.Double,
    "date": sa.Date,
    "boolean": sa.Boolean,
    IDS: sa.JSON(none_as_null=True).with_variant(sa.ARRAY(sa.Text), "postgresql"),
}
CONNECT_SECONDS = 30
MARK = "crossloop_"
_IS_MARK = re.compile(MARK + r"[0-9a-f]{16}_\w+")
# SQLSTATEs. A lost connection, a deadlock, a server that is full, locked, stopping or a standby:
_PASSING = ("08", "40", "53", "55P03", "57", "25006")
# A schema that is missing, a right that is, or a key for replication:
_MISCONFIGURED = ("3F000", "42501", "55000")
# A refused connection has no SQLSTATE.
_NO_DATABASE = re.compile(r'database ".*" does not exist|unable to open database file')
_NO_LOGIN = re.compile(r'authentication failed|no password supplied|pg_hba|role ".*" does not')


class DatabaseTable(Table):
    def __init__(self, sink: Sink, owner: Owner | None = None) -> None:
        self._engine = _engine(sink)
        where = self._engine.url.set(query={}).render_as_string()
        super().__init__(sink, where, owner or Owner())
        schema, _, name = sink.table.rpartition(".")
        columns: list[sa.Column] = [
            sa.Column(column, _TYPES[kind]) for column, kind in self.columns.items()
        ]
        self._is_postgres = self._engine.dialect.name == "postgresql"
        if self._is_postgres:
            columns += postgres.own_columns(self.columns)
        self._table = sa.Table(name, sa.MetaData(), *columns, schema=schema or None)
        # With the table's name in it, a table that is renamed stops being ours.
        whose = f"{self.owner.id}/{sink.rows}/{name.lower()}"
        self._mark = MARK + hashlib.sha256(whose.encode()).hexdigest()[:16]

    def check(self) -> str | None:
        def held(connection: sa.Connection) -> str | None:
            if not self._exists(connection):
                return None
            self._prove_ours(connection)
            return connection.scalar(sa.select(self._table.c[c.RUN_ID]).limit(1))

        return self._transact(held)

    def rehearse(self) -> None:
        self.check()
        self._transact(self._require_place)
        if self._is_postgres:
            self._transact(partial(postgres.allow_replication, table=self._table))
            self._transact(self._try_rights)

    def holds(self, run_id: str, rows: Place) -> bool:
        """An empty table names no run, and is right for any that has no rows."""
        if held := self.check():
            return held == run_id
        exists = self._transact(self._exists)
        return exists and rows.exists() and not parquet_dataset(rows).count_rows()

    def replace(self, run_id: str, rows: Place) -> None:
        if self._is_postgres:
            self.rehearse()
        try:
            left_out = self._transact(partial(self._fill, rows))
        except _TooLongToIndex:
            left_out = self._transact(partial(self._fill, rows, short_ids=True))
        if left_out:
            self.owner.warn(
                self.title,
                f"{self.title} lacks {left_out:,} row(s), whose id has a NUL, has a character that "
                "the database's encoding lacks, or is too long for a B-tree index on the table.",
            )

    def _fill(self, rows: Place, connection: sa.Connection, short_ids: bool = False) -> int:
        """Returns how many rows were left out."""
        stored = parquet_dataset(rows)
        names = [name for name in stored.schema.names if name in self.columns]
        is_new = self._claim(connection)
        # TRUNCATE would block readers, and show an empty table to an open transaction.
        connection.execute(self._table.delete())
        loader = postgres.Loader(connection, self._table, short_ids) if self._is_postgres else None
        for batch in filter(len, stored.to_batches(names, batch_readahead=1, fragment_readahead=1)):
            if loader:
                loader.load(batch)
            else:
                connection.execute(self._table.insert(), batch.to_pylist())
        if is_new:
            self._add_lookups(connection)
        self.owner.confirm()
        return loader.left_out if loader else 0

    def _require_place(self, connection: sa.Connection) -> None:
        schema, name = self._table.schema, self._table.name
        if schema and not sa.inspect(connection).has_schema(schema):
            raise ConfigError(
                f"publish: {self.title} needs the schema {schema}, which does not exist. Create "
                "it, or name the table as SCHEMA.TABLE with another."
            )
        if len(name.encode()) > (most := connection.dialect.max_identifier_length):
            raise ConfigError(f"publish: {self.title} needs a name of at most {most} bytes.")

    def _try_rights(self, connection: sa.Connection) -> None:
        """The statements of a load, on no rows, and undone."""
        table = self._table
        if not self._exists(connection):
            connection.execute(sa.schema.CreateTable(table))
        no_rows = sa.select(*(table.c[name] for name in self.columns)).where(sa.false())
        connection.execute(table.delete().where(sa.false()))
        connection.execute(table.insert().from_select(list(self.columns), no_rows))
        connection.rollback()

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

    def _claim(self, connection: sa.Connection) -> bool:
        """Keep other writers out until the commit, and leave the table marked. True if new."""
        dialect, table = connection.dialect, self._table
        if dialect.name == "sqlite":  # its driver would begin only at the first change of rows
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        if not self._exists(connection):
            connection.execute(sa.schema.CreateTable(table))
            self._add_mark(connection)
            return True
        if self._is_postgres:
            name = dialect.identifier_preparer.format_table(table)
            connection.exec_driver_sql(f"LOCK TABLE {name} IN SHARE ROW EXCLUSIVE MODE")
        if not self._prove_ours(connection):
            # Only a table's owner may index it. Another role proves it by its rows each night.
            try:
                with connection.begin_nested():
                    self._add_mark(connection)
            except ProgrammingError:
                self.owner.note_unmarked(self.title)
        return False

    def _add_lookups(self, connection: sa.Connection) -> None:
        """On what a site finds rows by. Other databases index no text of any length."""
        columns = self._table.c
        key = columns.get(c.USER, columns[0])
        if self._is_postgres:  # a hash index takes ids of any length
            for each in (key, columns[postgres.USER_ID]) if c.USER in columns else (key,):
                kind = "btree" if each.name == c.LIST else "hash"
                self._add_index(connection, "crossloop_by", each, postgresql_using=kind)
        elif connection.dialect.name == "sqlite":
            more = [columns[c.LIST]] if self.sink.rows == c.LISTS else []
            self._add_index(connection, "crossloop_by", key, *more)

    def _add_mark(self, connection: sa.Connection) -> None:
        never = sa.text("1 = 0")
        column = self._table.c[c.AS_OF]
        self._add_index(connection, self._mark, column, sqlite_where=never, postgresql_where=never)

    def _add_index(
        self, connection: sa.Connection, prefix: str, *columns: sa.Column, **options: Any
    ) -> None:
        # A renamed table keeps its indexes' names, which must be unique in a schema.
        sa.Index(f"{prefix}_{secrets.token_hex(4)}", *columns, **options).create(connection)

    def _transact(self, work: Callable[[sa.Connection], T]) -> T:
        """In one transaction, which is repeated on a new connection after a passing failure."""

        def attempt() -> T:
            with self._engine.connect() as connection:
                if self._is_postgres:
                    postgres.limit_waiting(connection)
                result = work(connection)
                connection.commit()
                return result

        try:
            return retried(attempt, self._is_passing)
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            state, cause = _state_and_cause(error)
            message = f"{self.title} could not be used: {cause.rstrip('.')}."
            if state.startswith(_MISCONFIGURED) or _NO_DATABASE.search(cause):
                raise ConfigError(f"publish: {message}") from None
            kind = _TooLongToIndex if state == postgres.TOO_LONG_TO_INDEX else CrossloopError
            raise kind(message) from None

    def _is_passing(self, error: BaseException) -> bool:
        (state, cause), driver = _state_and_cause(error), self._engine.dialect.loaded_dbapi
        if state:
            return state.startswith(_PASSING)
        if self._engine.dialect.name == "sqlite":
            return "is locked" in cause
        is_lost = isinstance(
            getattr(error, "orig", error), driver.OperationalError | driver.InterfaceError
        )
        return is_lost and not (_NO_DATABASE.search(cause) or _NO_LOGIN.search(cause))


class _TooLongToIndex(CrossloopError):
    pass


def _state_and_cause(error: BaseException) -> tuple[str, str]:
    """The SQLSTATE, if the driver gives one, and the first line of its message."""
    original = getattr(error, "orig", error)
    state = getattr(original, "sqlstate", None) or getattr(original, "pgcode", None)
    return state or "", str(original).strip().partition("\n")[0]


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
