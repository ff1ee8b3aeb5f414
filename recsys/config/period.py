"""Lengths of calendar time such as `14d` or `1mo`, and dates as day numbers."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated

from dateutil.relativedelta import relativedelta
from pydantic import BeforeValidator, PlainSerializer

EPOCH = date(1970, 1, 1)
_UNITS = {
    "d": relativedelta(days=1),
    "w": relativedelta(weeks=1),
    "mo": relativedelta(months=1),
    "y": relativedelta(years=1),
}


def day_number(day: date) -> int:
    return (day - EPOCH).days


def date_of(day: float) -> date:
    return EPOCH + timedelta(days=int(day // 1))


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


def _parse(value: object) -> Period:
    match = re.fullmatch(r"([1-9]\d{0,3}) ?(d|w|mo|y)", str(value))
    if not match:
        raise ValueError(f"'{value}' is not a period; write it like 1d, 14d, 2w, 1mo or 1y")
    return Period(int(match[1]), match[2])


PeriodText = Annotated[Period, BeforeValidator(_parse), PlainSerializer(str)]
