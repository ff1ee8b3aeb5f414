"""Read a table of lists as a stream, and add up its rows in memory that follows the items."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.dataset as ds

from recsys import columns as c

PLACES, USERS = "places", "users"


def in_large_batches(
    table: ds.Dataset,
    columns: list[str] | dict[str, ds.Expression],
    size: int = 1 << 22,
    only: ds.Expression | None = None,
) -> Iterator[pa.Table]:
    """A look-up of many ids hashes the whole catalogue, so there should be few."""
    held: list[pa.RecordBatch] = []
    for file in table.get_fragments():  # a scan of the whole table would read far ahead
        for batch in file.to_batches(table.schema, columns, only, batch_readahead=2):
            held.append(batch)
            if sum(map(len, held)) >= size:
                yield pa.Table.from_batches(held)
                held = []
    if held:
        yield pa.Table.from_batches(held)


def list_name(table: ds.Dataset) -> ds.Expression:
    return ds.field(c.LIST) if c.LIST in table.schema.names else ds.scalar(c.RECOMMENDATIONS)


def is_first(table: ds.Dataset) -> ds.Expression:
    """For one row of each user's list."""
    first, shelf = ds.field(c.RANK) == 1, ds.field(c.SHELF_RANK)
    return first & (shelf.is_null() | (shelf == 1)) if c.LIST in table.schema.names else first


def counted(table: ds.Dataset) -> dict[str, ds.Expression]:
    """Columns that add up, by list and item, to its PLACES and the USERS whose list it opens."""
    counts = {PLACES: ds.scalar(1), USERS: is_first(table).cast(pa.int64())}
    return {c.LIST: list_name(table), c.ITEM: ds.field(c.ITEM), **counts}


def add_up(totals: pa.Table, rows: pa.Table) -> pa.Table:
    """`totals` with the `rows` added. Its int64 columns are counts, and the others their keys."""
    names = totals.column_names
    counts = [each.name for each in totals.schema if each.type == pa.int64()]
    both = pa.concat_tables([totals, rows.select(names)])
    grouped = both.group_by([name for name in names if name not in counts])
    sums = grouped.aggregate([(name, "sum") for name in counts])
    ordered = sums.select([f"{name}_sum" if name in counts else name for name in names])
    return ordered.rename_columns(names).cast(totals.schema)
