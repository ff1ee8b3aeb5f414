"""Instants as days since 1970 on a zone's clocks, which is how models count time."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

MICROSECONDS_PER_DAY = 86_400_000_000
_FURTHEST_TIME = 9 * 10**15  # microseconds from 1970 that pandas can hold


def local_days(times: pa.Array | pa.ChunkedArray, zone: str) -> np.ndarray:
    """From timestamps in microseconds, or their counts since 1970; NaN for a null."""
    counts = times.cast(pa.int64()).fill_null(0).to_numpy()
    if zone != "UTC":
        # Asking for an offset is slow, and on most days it is the same at both ends.
        day, days = pd.factorize(counts // MICROSECONDS_PER_DAY)
        first, last = (_offsets((days + end) * MICROSECONDS_PER_DAY, zone) for end in (0, 1))
        offsets, changes = first[day], (first != last)[day]
        offsets[changes] = _offsets(counts[changes], zone)
        counts = counts + offsets
    found = counts / MICROSECONDS_PER_DAY
    return np.where(times.is_valid(), found, np.nan) if times.null_count else found


def _offsets(counts: np.ndarray, zone: str) -> np.ndarray:
    counts = counts.clip(-_FURTHEST_TIME, _FURTHEST_TIME)
    clock = pd.to_datetime(counts, unit="us", utc=True).tz_convert(ZoneInfo(zone)).tz_localize(None)
    return clock.to_numpy().astype("datetime64[us]").astype(np.int64) - counts
