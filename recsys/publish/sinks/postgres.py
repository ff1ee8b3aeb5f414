"""What is particular to PostgreSQL: a key, indexes, replication, rights and loading by COPY."""

from collections.abc import Iterable
from functools import reduce
from io import BytesIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa

from recsys import columns as c

# `user` without quotes is the role's name, so `where user = 'u1'` finds nothing, and says nothing.
USER_ID = "user_id"
ROW_ID = "row_id"
# A B-tree's entry holds 2,704 bytes, which several columns may share.
MAX_BTREE_BYTES = 1_300
TOO_LONG_TO_INDEX = "54000"
_IDS = {c.USER, c.ITEM, c.SIMILAR_ITEM, c.OTHER_ITEM}
_PROSE = {c.REASON, c.SHELF}
_CANNOT_REPLICATE_DELETES = sa.text(
    """
    SELECT 1 FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
    JOIN pg_publication_tables p ON (p.schemaname, p.tablename) = (n.nspname, t.relname)
    WHERE t.oid = to_regclass(:name) AND t.relreplident <> 'f' AND pg_has_role(t.relowner, 'USAGE')
    AND NOT EXISTS (
        SELECT 1 FROM pg_index WHERE indrelid = t.oid
        AND (indisreplident OR (indisprimary AND t.relreplident = 'd'))
    )
    """
)


def own_columns(names: Iterable[str]) -> list[sa.Column]:
    """What a new table has beside the run's columns. Replication needs the key to delete rows."""
    key = sa.Column(ROW_ID, sa.BigInteger, sa.Identity(cache=1000), primary_key=True)
    return [sa.Column(USER_ID, sa.Text), key] if c.USER in names else [key]


def has_user_id(connection: sa.Connection, table: sa.Table) -> bool:
    """Not one of another type, or a generated one, which somebody else has added."""
    return c.USER in table.c and any(
        each["name"] == USER_ID and isinstance(each["type"], sa.Text) and "computed" not in each
        for each in sa.inspect(connection).get_columns(table.name, table.schema)
    )


def limit_waiting(connection: sa.Connection) -> None:
    """By default, a forgotten transaction that holds a lock would hold the night for ever."""
    connection.exec_driver_sql(
        "SELECT set_config('lock_timeout', '60s', true) WHERE current_setting('lock_timeout') = '0'"
    )


def allow_replication(connection: sa.Connection, table: sa.Table) -> None:
    """A published table without a key, as 0.1.0 made them, has to log whole rows.

    That locks readers out, so it needs a transaction of its own and may not wait long for them.
    """
    name = connection.dialect.identifier_preparer.format_table(table)
    if connection.scalar(_CANNOT_REPLICATE_DELETES, {"name": name}):
        connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
        connection.exec_driver_sql(f"ALTER TABLE {name} REPLICA IDENTITY FULL")


class Loader:
    """Fills a table. `left_out` counts the rows with an id that the database cannot hold."""

    def __init__(self, connection: sa.Connection, table: sa.Table, short_ids: bool) -> None:
        self._connection, self._table, self._short_ids = connection, table, short_ids
        self._has_user_id, self.left_out = has_user_id(connection, table), 0
        self._cursor = connection.connection.cursor()
        self._copies, self._encoding = connection.dialect.driver == "psycopg", None
        stored_as = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if self._copies and stored_as not in ("UTF8", "SQL_ASCII"):
            self._encoding = self._cursor.connection.info.encoding

    def load(self, batch: pa.RecordBatch) -> None:
        rows = self._storable(batch)
        if self._has_user_id:
            rows = rows.append_column(USER_ID, rows[c.USER])
        if len(rows) and self._copies:
            self._copy(rows)
        elif len(rows):
            self._connection.execute(self._table.insert(), rows.to_pylist())

    def _storable(self, batch: pa.RecordBatch) -> pa.Table:
        """Text is mended. An id is not, since it might become somebody else's."""
        cells = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in cells.keys() & _PROSE:
            cells[name] = self._mended(cells[name])
        if (named := cells.get(c.REASON_ITEMS)) is not None:
            cells[c.REASON_ITEMS] = pa.ListArray.from_arrays(
                named.offsets, self._mended(named.values)
            )
        fit = reduce(pc.and_, (self._fits(cells[name]) for name in cells.keys() & _IDS))
        rows = pa.table(cells).filter(fit)
        self.left_out += len(batch) - len(rows)
        return rows

    def _mended(self, text: pa.Array) -> pa.Array:
        """Without NUL, and without what the database's encoding lacks."""
        text, encoding = pc.replace_substring(text, "\0", " "), self._encoding
        if encoding is None:
            return text
        values = text.to_pylist()
        kept = [each and each.encode(encoding, "replace").decode(encoding) for each in values]
        return pa.array(kept, text.type)

    def _fits(self, ids: pa.Array) -> pa.Array:
        fits = pc.equal(ids, self._mended(ids))
        if self._short_ids:
            fits = pc.and_(fits, pc.less_equal(pc.binary_length(ids), MAX_BTREE_BYTES))
        return fits.fill_null(True)

    def _copy(self, rows: pa.Table) -> None:
        names, text = self._connection.dialect.identifier_preparer, BytesIO()
        if (at := rows.schema.get_field_index(c.REASON_ITEMS)) >= 0:
            rows = rows.set_column(at, c.REASON_ITEMS, _array_literals(rows[at].combine_chunks()))
        pyarrow.csv.write_csv(rows, text)
        columns = ", ".join(map(names.quote, rows.column_names))
        into = f"{names.format_table(self._table)} ({columns})"
        with self._cursor.copy(
            f"COPY {into} FROM STDIN (FORMAT csv, HEADER, ENCODING 'UTF8')"
        ) as copy:
            copy.write(text.getvalue())


def _array_literals(ids: pa.ListArray) -> pa.Array:
    """As PostgreSQL reads them: {"a","b"}."""
    escaped = pc.replace_substring_regex(ids.values, r'(["\\])', r"\\\1")
    quoted = pc.binary_join_element_wise('"', escaped, '"', "")
    joined = pc.binary_join(pa.ListArray.from_arrays(ids.offsets, quoted), ",")
    return pc.binary_join_element_wise("{", joined, "}", "")
