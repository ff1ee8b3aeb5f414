"""Nested dataclasses of arrays, to and from a flat dictionary."""

from dataclasses import fields, is_dataclass
from itertools import count, takewhile
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

from recsys.models.base import Arrays

SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def flatten(value: Any, name: str) -> Arrays:
    if isinstance(value, tuple):
        parts = {str(place): part for place, part in enumerate(value)}
    elif is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    elif sparse.issparse(value):
        parts = {part: np.asarray(getattr(value, part)) for part in SPARSE_PARTS}
    else:
        return {name: np.ascontiguousarray(value)}
    return {
        key: array
        for part, inner in parts.items()
        for key, array in flatten(inner, f"{name}.{part}").items()
    }


def unflatten(kind: Any, name: str, arrays: Arrays) -> Any:
    if get_origin(kind) is tuple:
        places = (f"{name}.{place}" for place in count())
        saved = takewhile(lambda place: any(key.startswith(f"{place}.") for key in arrays), places)
        return tuple(unflatten(get_args(kind)[0], place, arrays) for place in saved)
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind).items()
        return kind(**{part: unflatten(inner, f"{name}.{part}", arrays) for part, inner in hints})
    if kind is sparse.csr_array:
        *parts, shape = (arrays[f"{name}.{part}"] for part in SPARSE_PARTS)
        return sparse.csr_array(tuple(parts), shape=tuple(shape))
    return arrays[name]
