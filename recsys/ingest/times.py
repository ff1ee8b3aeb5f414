"""Turn a column of cells into instants, whatever the machine's time zone and locale."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import reduce
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from recsys.config.inputs import DAY_FIRST, MICROSECONDS_PER_UNIT, MONTH_FIRST, SPREADSHEET
from recsys.ingest.values import (
    AmbiguousError,
    Parsed,
    as_text,
    cast_if_all,
    faultless,
    parse_distinct,
    without_empty_marks,
)

INSTANT = pa.timestamp("us", "UTC")
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MINUTE = 60 * 10**6
# Each range of lengths spans 1973 to 2286 in its unit, and no two overlap.
_UNIT_BY_DIGITS = {
    first + extra: unit
    for first, unit in zip((9, 12, 15, 18), MICROSECONDS_PER_UNIT, strict=True)
    for extra in (0, 1)
}
_COMPACT_PATTERNS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_NUMBER = re.compile(r"-?(\d{1,20})([.,]\d+)?([eE]\+?\d\d?)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)(?!\d)[.日]?(.*)")
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)\b(?P<rest>.*)"
_YEAR_LAST_AND_CLOCK = (
    r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4})(?:,? (?P<hour>\d\d?)"
    r":(?P<minute>\d\d)(?::(?P<seconds>\d\d))? ?(?P<half>[AaPp][Mm])?)?$"
)
# As by digits, but without those that could be dates written as 202401251030.
_EPOCH_RANGES = dict(
    zip(MICROSECONDS_PER_UNIT, [(1e8, 1e10), (3e11, 1e13), (1e14, 1e16), (1e17, 1e19)], strict=True)
)
_NEARLY_ISO = r"^(\d{4}-\d\d-\d\d[T ][\d:]+)(?:(\.\d{1,6})\d*)? ?(?:(Z|[+-][\d:]+)|(UTC))?$"
_MONTH_NAME = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_NOT_A_TIME = "is not a date or time. If it is one, set `time_format`, as in '%d %b %y %H:%M'."


def microseconds(moment: datetime) -> int:
    return (moment - _UTC_EPOCH) // _MICROSECOND


class TimeParser:
    """Reads one column of one file, and remembers whether its days or its months come first."""

    def __init__(self, time_format: str | None, zone: str) -> None:
        self.format = time_format
        self.zone = ZoneInfo(zone)
        self.order = time_format if time_format in (DAY_FIRST, MONTH_FIRST) else None

    def parse(self, cells: pa.Array) -> Parsed:
        """Values are microseconds since 1970 in UTC."""
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return faultless(self._from_timestamps(cells))
        if (instants := self._all_at_once(cells)) is not None:
            return faultless(instants)
        text = without_empty_marks(as_text(cells))
        if (instants := self._all_at_once(_as_iso(text))) is not None:
            return faultless(instants)
        self._learn_order(text)
        if (instants := self._year_last_at_once(text)) is not None:
            return faultless(instants)
        return parse_distinct(text, self._instant, pa.int64())

    def _from_timestamps(self, cells: pa.Array) -> pa.Array:
        zone = getattr(cells.type, "tz", None)
        counts = cells.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
        if zone or self.zone.key == "UTC":
            return counts
        # Offsets change on whole minutes, so one look-up serves a whole minute.
        limits = [microseconds(datetime(year, 1, 1, tzinfo=UTC)) for year in (2, 9999)]
        clock = counts.fill_null(0).to_numpy().clip(*limits)
        minutes, rows = np.unique(clock // _MINUTE, return_inverse=True)
        offsets = [self.zone.utcoffset(_EPOCH + timedelta(minutes=m)) for m in minutes.tolist()]
        return pc.subtract(counts, np.array(offsets, "timedelta64[us]").astype(np.int64)[rows])

    def _all_at_once(self, cells: pa.Array) -> pa.Array | None:
        """Epoch numbers of one unit and ISO 8601, without a Python call per value."""
        if self.format not in (None, *MICROSECONDS_PER_UNIT):
            return None
        kinds = [pa.int64(), pa.float64(), *([] if self.format else [pa.timestamp("us"), INSTANT])]
        cells = reduce(cast_if_all, kinds, cells)
        if pa.types.is_timestamp(cells.type):
            return self._from_timestamps(cells)
        if cells.type not in (pa.int32(), pa.int64(), pa.float64()):
            return None
        low, high = (each.as_py() or 0 for each in pc.min_max(cells).values())
        for unit, (least, most) in _EPOCH_RANGES.items():
            if self.format in (None, unit) and (0 if self.format else least) <= low <= high < most:
                if pa.types.is_floating(cells.type):
                    counts = pc.round(pc.multiply(cells, MICROSECONDS_PER_UNIT[unit]))
                    return None if pc.any(pc.is_nan(cells)).as_py() else counts.cast(pa.int64())
                if unit == "nanoseconds":
                    return pc.divide(cells, 1000)
                return pc.multiply(cells.cast(pa.int64()), MICROSECONDS_PER_UNIT[unit])
        return None

    def _year_last_at_once(self, text: pa.Array) -> pa.Array | None:
        """Such as 25.01.2024 9:30 and 01/25/2024 09:30:00 PM."""
        found = pc.extract_regex(text, _YEAR_LAST_AND_CLOCK)
        if not self.order or found.null_count > text.null_count:
            return None
        first, second, year, hour, minute, seconds, half = (
            pc.utf8_lpad(each, 2, "0") for each in found.flatten()
        )
        hours, is_pm = hour.cast(pa.int8()), pc.equal(pc.ascii_lower(half), "pm")
        has_half = pc.not_equal(half, "00")
        if pc.any(pc.and_(has_half, pc.greater(hours, 12))).as_py():
            return None
        hours = pc.if_else(pc.and_(has_half, pc.equal(hours, 12)), 0, hours)
        hour = pc.utf8_lpad(pc.add(hours, pc.if_else(is_pm, 12, 0)).cast(pa.string()), 2, "0")
        day, month = (first, second) if self.order == DAY_FIRST else (second, first)
        parts = (year, "-", month, "-", day, "T", hour, ":", minute, ":", seconds)
        times = cast_if_all(pc.binary_join_element_wise(*parts, ""), pa.timestamp("us"))
        return self._from_timestamps(times) if pa.types.is_timestamp(times.type) else None

    def _learn_order(self, text: pa.Array) -> None:
        if self.format:
            return
        parts = pc.extract_regex(text, _YEAR_LAST)
        dates, parts = text.filter(parts.is_valid()), parts.drop_null()
        first, second = (parts.field(name).cast(pa.int8()) for name in ("first", "second"))
        for order, day, month in ((DAY_FIRST, first, second), (MONTH_FIRST, second, first)):
            proofs = dates.filter(pc.and_(pc.greater(day, 12), pc.less_equal(month, 12)))
            if len(proofs) and self.order not in (None, order):
                problem = f"is {order}, but other dates are {self.order}. Set `time_format`."
                raise AmbiguousError(proofs[0].as_py(), problem)
            if len(proofs):
                self.order = order

    def _instant(self, text: str) -> int:
        if self.format and "%" in self.format:
            try:
                moment = datetime.strptime(text, self.format)
            except (ValueError, re.error):
                raise ValueError(f"does not fit `time_format: '{self.format}'`.") from None
        elif _NUMBER.fullmatch(text):
            return self._from_number(text)
        else:
            moment = _read_date(self._year_first(text))
        return self._in_zone(moment)

    def _in_zone(self, moment: datetime) -> int:
        return microseconds(moment if moment.tzinfo else moment.replace(tzinfo=self.zone))

    def _from_number(self, text: str) -> int:
        number = Decimal(text.replace(",", "."))
        if self.format == SPREADSHEET and 0 < number < 10**6:
            seconds = round(number * 86_400)
            return self._in_zone(datetime(1899, 12, 30) + timedelta(seconds=seconds))
        unit = self.format if self.format in MICROSECONDS_PER_UNIT else None
        digits = len(str(int(number)))
        if not unit and digits in _COMPACT_PATTERNS and text.startswith(("19", "20")):
            with suppress(ValueError):
                return self._in_zone(datetime.strptime(text, _COMPACT_PATTERNS[digits]))
        if not (unit := unit or (_UNIT_BY_DIGITS.get(digits) if number > 0 else None)):
            raise ValueError(
                "is a number in no clear unit. Set `time_format` to seconds, milliseconds, "
                "spreadsheet (days since 1900) or a pattern such as '%Y'."
            )
        count = int(number * Decimal(str(MICROSECONDS_PER_UNIT[unit])))
        if abs(count) >= 2**63:
            raise ValueError(f"is too large for {unit}. Check `time_format`.")
        return count

    def _year_first(self, text: str) -> str:
        if found := _YEAR_FIRST.fullmatch(text):
            year, month, day, rest = found.groups()
        elif found := re.fullmatch(_YEAR_LAST, text):
            first, second, year, rest = found.groups()
            if len(year) == 2 and self.format not in (DAY_FIRST, MONTH_FIRST):
                problem = "has a two-digit year. Set `time_format` to day-first, month-first or "
                raise AmbiguousError(text, problem + "a pattern such as '%y/%m/%d'.")
            if not self.order and int(first) != int(second) and max(int(first), int(second)) <= 12:
                problem = "could have its day or its month first. Set `time_format` to "
                raise AmbiguousError(text, problem + "day-first or month-first.")
            day, month = (first, second) if self.order == DAY_FIRST else (second, first)
            year = year if len(year) == 4 else str(datetime.strptime(year, "%y").year)
        else:
            return text
        return f"{year}-{month:0>2}-{day:0>2}{rest}"


def _as_iso(text: pa.Array) -> pa.Array:
    """Without a space before the zone, or digits past the microseconds."""
    if not pc.any(pc.match_substring_regex(text.drop_null()[:100], _NEARLY_ISO)).as_py():
        return text
    return pc.replace_substring(
        pc.replace_substring_regex(text, _NEARLY_ISO, r"\1\2\3\4"), "UTC", "Z"
    )


def _read_date(text: str) -> datetime:
    """ISO 8601, a date that starts like it, or one with an English month and a full year."""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(ValueError, OverflowError):
        if _YEAR_FIRST.match(text):
            datetime.fromisoformat(text[:10])  # dateutil would swap a 13th month with the day
        elif not (_MONTH_NAME.search(text) and re.search(r"(?<![\d:+])\d{4}\b", text)):
            raise ValueError
        # dateutil reads GMT+2 the POSIX way, as two hours behind.
        text = re.sub(r"(GMT|UTC) ?(?=[+-]\d)| \(.*\)$", "", " ".join(text.split()))
        # A part that the text leaves out shows as a difference between two defaults.
        defaults = (datetime(2000, 1, 1), datetime(2004, 3, 2))
        one, other = (parser.parse(text, default=day, tzinfos=_zone) for day in defaults)
        if one == other:
            return one
    raise ValueError(_NOT_A_TIME)


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        problem = "is a zone's short name, and those are not unique. Write an offset such as -05:00"
        raise AmbiguousError(name, f"{problem}, or put the name in a `time_format` pattern.")
    return None if offset is None else timezone(timedelta(seconds=offset))
