"""Users and items in the taste space that the feature groups have fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recsys.data.snapshot import Users
from recsys.models.ranking.unified.features.content import TokenAudiences
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.tables.tastes import SourceTastes, TasteSpace
from recsys.models.ranking.unified.users import UserEncoder


@dataclass(frozen=True)
class TasteEmbeddings:
    """A user is their taste, of length 1. An item is the sum of the tastes of those who had it.

    Its words and labels count about as much as one more of them, which places an unsold item.
    """

    encoder: UserEncoder
    tastes: TasteSpace
    content: TokenAudiences | None
    sources: SourceTastes | None

    @classmethod
    def of(cls, signals: Signals) -> Self | None:
        """None if the settings leave out the group `profiles`."""
        groups: Mapping[str, Any] = signals.features
        if "profiles" not in groups:
            return None
        content = groups["content"].audiences if "content" in groups else None
        sources = groups["bridge"].sources if "bridge" in groups else None
        return cls(signals.encoder, groups["profiles"].tastes, content, sources)

    def embed_users(self, users: Users) -> np.ndarray:
        encoded = self.encoder.encode(users)
        own = self.tastes.of_history(encoded)
        if self.sources is None:
            return own
        return np.where(own.any(axis=1)[:, None], own, self.sources.bridged(encoded))

    def embed_items(self, items: np.ndarray) -> np.ndarray:
        slots, centroids = self.tastes.slots[items], self.tastes.centroids
        summed = centroids.means[slots, -1] * centroids.mass[slots, -1:]
        if self.content is None:
            return summed
        return summed + self.content.items.tokens[items] @ self.content.tastes
