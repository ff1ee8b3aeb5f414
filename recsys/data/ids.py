"""A caller's Python values as the text that an input's cell of the same value would give."""

from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd

from recsys.errors import InputError

Id: TypeAlias = str | int | float | Decimal | np.number


def is_missing(value: Any) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def is_several(value: Any) -> bool:
    """A string is one value, not its characters."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def listed(values: Any, name: str) -> list[Any]:
    """A lone value stands for a list of it, and None for an empty one."""
    if isinstance(values, pd.DataFrame):
        raise InputError(f"{name} is a whole DataFrame. Give one of its columns.")
    if isinstance(values, pd.Series | pd.Index):
        # Iterating over a column would widen a float32, and so hide that it is rounded.
        values = values.to_numpy()
    if is_several(values):
        return list(values)
    return [] if is_missing(values) else [values]


def as_ids(values: Any, name: str) -> list[str]:
    return [as_id(value, name) for value in listed(values, name)]


def as_id(value: Any, name: str) -> str:
    """42, 42.0 and "42" are one id. `name` says in messages what the value is."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        raise InputError(f"{name} has a missing value ({value}).")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, int | np.integer | UUID) or type(value) is date:
        return str(value)
    if isinstance(value, Decimal) and value.is_finite():
        return str(int(value)) if value == int(value) else f"{value:f}".rstrip("0")
    if isinstance(value, float | np.floating):
        # From here on, neighbouring whole numbers share a float.
        limit = 2 ** (np.finfo(type(value)).nmant + 1)
        if abs(float(value)) < limit and value == int(value):
            return str(int(value))
        raise InputError(f"{name} {value} is not an exact id. Give ids as text or integers.")
    if isinstance(value, bytes) and value.decode(errors="ignore").encode() == value:
        return value.decode()
    raise InputError(f"{name} must be text or a whole number, not {type(value).__name__}.")
