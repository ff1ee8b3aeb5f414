"""Nested dataclasses of arrays, to and from a flat dictionary.

A key is a path of field names. A component starts a path of its own, with its class's name, so it
is saved once however many others hold it.
"""

from dataclasses import fields, is_dataclass
from itertools import count, repeat, takewhile
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

from recsys.models.base import Arrays
from recsys.models.ranking.unified.components import Component

SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def flatten(value: Any, name: str = "") -> Arrays:
    name = type(value).__name__ if isinstance(value, Component) else name
    if isinstance(value, tuple):
        parts = {str(place): part for place, part in enumerate(value)}
    elif is_dataclass(value):
        parts = {field.name: getattr(value, field.name) for field in fields(value)}
    elif sparse.issparse(value):
        parts = {part: np.asarray(getattr(value, part)) for part in SPARSE_PARTS}
    elif isinstance(value, np.ndarray):
        return {name: np.ascontiguousarray(value)}
    else:
        raise TypeError(f"{name} cannot be saved: make it an array, and its class a dataclass.")
    return {
        key: array
        for part, inner in parts.items()
        for key, array in flatten(inner, f"{name}.{part}").items()
    }


def unflatten(kind: Any, name: str, arrays: Arrays, loaded: dict[type, Component]) -> Any:
    """`loaded` collects the components, so that those that shared one share it again."""
    if get_origin(kind) is tuple:
        kinds, places = get_args(kind), (f"{name}.{place}" for place in count())
        saved = takewhile(lambda at: any(f"{key}.".startswith(f"{at}.") for key in arrays), places)
        members = zip(repeat(kinds[0]), saved) if ... in kinds else zip(kinds, places, strict=False)
        return tuple(unflatten(each, place, arrays, loaded) for each, place in members)
    if kind is sparse.csr_array:
        *parts, shape = (arrays[f"{name}.{part}"] for part in SPARSE_PARTS)
        return sparse.csr_array(tuple(parts), shape=tuple(shape))
    if not (is_dataclass(kind) and isinstance(kind, type)):
        return arrays[name]
    if kind in loaded:
        return loaded[kind]
    name, hints = kind.__name__ if issubclass(kind, Component) else name, get_type_hints(kind)
    parts = [unflatten(hints[f.name], f"{name}.{f.name}", arrays, loaded) for f in fields(kind)]
    value = kind(*parts)
    if isinstance(value, Component):
        loaded[kind] = value
    return value
