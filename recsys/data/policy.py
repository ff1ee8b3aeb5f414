"""What makes one list differ from another, as a model keeps it."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

GROUPS = IN_MODEL_GROUP, IN_HOLDOUT = "model", "holdout"


class Repeats(StrEnum):
    """What a list does with the items that a user has had. AS_HAD follows `feedback.had`."""

    AS_HAD = "had"
    ALLOW = "allow"
    NEVER = "never"
    ONLY = "only"
    ANY = "any"
    """For a search page, which keeps even what the user disliked."""

    @property
    def learned_as(self) -> "Repeats":
        """The kind of list that a ranker trains on, to make this one."""
        return Repeats.ALLOW if self in (Repeats.ONLY, Repeats.ANY) else self


@dataclass(frozen=True)
class ListPolicy:
    """A list's own rules and the top-level ones, apart from those that the index has per item.

    top_n      of the list, or of each shelf; None for the one in the model's manifest
    per        the item attribute whose values are the `shelves`, or None
    matches    pairs of a user's and an item's attribute that must share a value
    caps       for an item attribute, the most items of one value
    diversity  for an item attribute, the share of its standing that an item loses to each like it
    pins       (item number, rank), by rank
    """

    top_n: int | None = None
    repeats: Repeats = Repeats.AS_HAD
    per: str | None = None
    shelves: int = 1
    matches: list[tuple[str, str]] = field(default_factory=list)
    caps: dict[str, int] = field(default_factory=dict)
    diversity: dict[str, float] = field(default_factory=dict)
    pins: list[tuple[int, int]] = field(default_factory=list)
    rotates: bool = False

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return replace(cls(**saved), repeats=Repeats(saved["repeats"]))


class Removed(NamedTuple):
    """How many available items a rule keeps out, and the numbers of those last in demand."""

    count: int  # type: ignore[assignment]
    items: list[int]


class HoldoutShare(NamedTuple):
    """Membership follows from the id alone, so it lasts, and a larger share keeps its members."""

    share: float = 0.0
    salt: str = ""

    def holds(self, users: list[str] | pa.Array | pa.ChunkedArray) -> np.ndarray:
        """(users,) bool, for their ids."""
        if not self.share:
            return np.zeros(len(users), bool)
        ids = users if isinstance(users, list) else users.to_pylist()
        digests = (blake2b(f"{self.salt}\0{user}".encode(), digest_size=4).digest() for user in ids)
        return np.frombuffer(b"".join(digests), "<u4") < self.share * 2**32
