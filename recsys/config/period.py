"""Lengths of calendar time such as `14d` or `1mo`, and moments as day numbers.

A moment is a date, which stands for its 00:00, or a naive datetime on the config's local clock.
"""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from pydantic import BeforeValidator, PlainSerializer

EPOCH = date(1970, 1, 1)
_UNITS = {
    "d": relativedelta(days=1),
    "w": relativedelta(weeks=1),
    "mo": relativedelta(months=1),
    "y": relativedelta(years=1),
}


def day_number(moment: date) -> float:
    """Days since 1970, with the time of day as the fraction."""
    if isinstance(moment, datetime):
        return (moment - datetime.combine(EPOCH, time())) / timedelta(days=1)
    return (moment - EPOCH).days


def date_of(day: float) -> date:
    return EPOCH + timedelta(days=int(day // 1))


def split_moment(moment: date) -> tuple[date, time]:
    return (moment.date(), moment.time()) if isinstance(moment, datetime) else (moment, time())


def join_moment(day: date, time_of_day: time) -> date:
    """Midnight is the plain date, so that one moment has one spelling."""
    return day if time_of_day == time() else datetime.combine(day, time_of_day.replace(fold=0))


def local_moment(given: date, timezone: str) -> date:
    """From a date, or a datetime that may have a zone of its own."""
    if isinstance(given, datetime) and given.tzinfo:
        given = given.astimezone(ZoneInfo(timezone))
    return join_moment(*split_moment(given))


@dataclass(frozen=True)
class Period:
    count: int
    unit: str

    def __str__(self) -> str:
        return f"{self.count}{self.unit}"

    def before(self, day: date, times: int = 1) -> date:
        try:
            return day - _UNITS[self.unit] * (self.count * times)
        except (OverflowError, ValueError):
            return date.min

    def after(self, day: date, times: int = 1) -> date:
        return day + _UNITS[self.unit] * (self.count * times)


PAPERS_INTERVAL = Period(14, "d")


def parse_period(value: object) -> Period:
    match = re.fullmatch(r"([1-9]\d{0,3}) ?(d|w|mo|y)", str(value))
    if not match:
        raise ValueError(f"'{value}' is not a period; write it like 1d, 14d, 2w, 1mo or 1y")
    return Period(int(match[1]), match[2])


PeriodText = Annotated[Period, BeforeValidator(parse_period), PlainSerializer(str)]
