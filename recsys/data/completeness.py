"""Whether a saved model is whole. A part that is gone would otherwise read as an empty one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from json import JSONDecodeError
from math import comb

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError

from recsys.errors import InputError
from recsys.storage import Place

_ALWAYS = ["index.json", "users.parquet", "items.parquet", "terms.parquet", "topics.safetensors"]
_TOGETHER = [
    ["ranker.json", "ranker.safetensors", "fallback.safetensors"],
    ["rater.json", "rater.safetensors", "neighbours.safetensors", "rated.safetensors"],
]
_ODDS_AGAINST_CHANCE = 10**6


def incomplete(folder: Place, problem: str) -> InputError:
    return InputError(
        f"The model in {folder} is incomplete: {problem}. Copy or download it again, or load "
        "another version."
    )


@contextmanager
def reading(folder: Place, part: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise incomplete(folder, f"{part} is missing") from None
    except (pa.ArrowInvalid, SafetensorError, JSONDecodeError):
        raise incomplete(folder, f"{part} is cut short or damaged") from None


def require_listed(folder: Place, listed: Mapping[str, int], found: Mapping[str, int]) -> None:
    """Both give each file's size: as it was saved, and as it is."""
    for name, size in listed.items():
        if name not in found:
            raise incomplete(folder, f"{name} is missing")
        if found[name] != size:
            raise incomplete(folder, f"{name} has {found[name]:,} bytes, not {size:,}")


def require_usual(folder: Place, found: Mapping[str, int]) -> None:
    """For a model that does not list its files: the parts that go with those that are there."""
    groups = [group for group in _TOGETHER if found.keys() & group] or _TOGETHER
    for name in [*_ALWAYS, *(name for group in groups for name in group)]:
        if name not in found:
            raise incomplete(folder, f"{name} is missing")


def could_be_idle(bucket_size: int, active: np.ndarray) -> bool:
    """Whether all users of a bucket might by chance be among those who are not `active`."""
    idle = int((~active).sum())
    return comb(idle, bucket_size) * _ODDS_AGAINST_CHANCE > comb(len(active), bucket_size)
