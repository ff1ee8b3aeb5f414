"""Hold much text in one table, and give freed memory back to the system."""

import ctypes
import gc
import resource
import sys
from contextlib import suppress

import pyarrow as pa

PROCESS_WORTH_COLLECTING = 3 * 2**29
MAX_TEXT_BYTES = 2**31 - 1


def with_wide_offsets(table: pa.Table) -> pa.Table:
    """Sorting or taking rows joins a column's chunks, and a `string` array ends at 2 GB."""
    wide = {pa.string(): pa.large_string(), pa.list_(pa.string()): pa.list_(pa.large_string())}
    for place, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        kind = next((wide[each] for each in wide if each == field.type), None)
        if kind and column.nbytes > MAX_TEXT_BYTES:
            table = table.set_column(place, field.name, column.cast(kind))
    return table


def release_own_memory() -> None:
    """Arrow and malloc keep what this process once needed, and large arrays never reuse it."""
    # Torch's first optimiser leaves a cycle that holds its callers' frames, and so all their data.
    if _peak_bytes() > PROCESS_WORTH_COLLECTING:
        gc.collect()
    pa.default_memory_pool().release_unused()
    trim_heap()


def trim_heap() -> None:
    with suppress(AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
