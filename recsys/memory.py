"""Give freed memory back to the system."""

import ctypes
import gc
import resource
import sys
from contextlib import suppress

import pyarrow as pa

PROCESS_WORTH_COLLECTING = 3 * 2**29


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
