"""A saved model's format and files. A part that is gone would otherwise read as an empty one.

Format 1 is release 0.1.0's, whose manifest may lack the list of files. Format 2 has other arrays
and settings for the ranker `unified`, and is otherwise the same.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from recsys.errors import InputError, require_format
from recsys.storage import DamagedArraysError, Place, file_sizes

FORMAT = 2
MANIFEST = "model.json"
_ALWAYS = ["index.json", "users.parquet", "items.parquet", "terms.parquet", "topics.safetensors"]
_TOGETHER = [
    ["ranker.json", "ranker.safetensors", "fallback.safetensors"],
    ["rater.json", "rater.safetensors", "neighbours.safetensors", "rated.safetensors"],
]


@dataclass(frozen=True)
class Manifest:
    """`files` has each file's size. Unless `is_listed`, they are those that were found."""

    format: int
    top_n: int
    files: Mapping[str, int]
    is_listed: bool

    @classmethod
    def check(cls, folder: Place) -> Self:
        """Raises InputError if the model is newer than this code, or a file is missing or short."""
        with reading(folder, MANIFEST):
            saved = json.loads((folder / MANIFEST).read_text())
        require_format(saved["format"], FORMAT, f"The model in {folder}")
        found = file_sizes(folder)
        listed = saved.get("files")
        for name in _usual_files(found) if listed is None else listed:
            if name not in found:
                raise incomplete(folder, f"{name} is missing")
            if listed and found[name] != listed[name]:
                raise incomplete(folder, f"{name} has {found[name]:,} bytes, not {listed[name]:,}")
        return cls(saved["format"], saved["top_n"], listed or found, listed is not None)


def save_manifest(folder: Place, top_n: int) -> None:
    """Call it last: it lists the other files."""
    files = {name: size for name, size in file_sizes(folder).items() if name != MANIFEST}
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, "top_n": top_n, "files": files}))


def incomplete(folder: Place, problem: str) -> InputError:
    return InputError(
        f"The model in {folder} is incomplete: {problem}. Copy or download it again, or load "
        "another version."
    )


@contextmanager
def reading(folder: Place, part: str) -> Iterator[None]:
    """Turns a failure to read that part of the model into an InputError."""
    try:
        yield
    except FileNotFoundError:
        raise incomplete(folder, f"{part} is missing") from None
    except (pa.ArrowInvalid, DamagedArraysError, json.JSONDecodeError):
        raise incomplete(folder, f"{part} is cut short or damaged") from None


def _usual_files(found: Mapping[str, int]) -> list[str]:
    """The parts that go with those that are there."""
    groups = [group for group in _TOGETHER if found.keys() & group] or _TOGETHER
    return [*_ALWAYS, *(name for group in groups for name in group)]
