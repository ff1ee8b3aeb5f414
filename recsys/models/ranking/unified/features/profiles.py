"""How well the user's profiles match those of the item's adopters."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from recsys.models.ranking.base import Reason
from recsys.models.ranking.unified.components import FeatureGroup
from recsys.models.ranking.unified.tables.projection import unit
from recsys.models.ranking.unified.tables.sources import SourceReasons
from recsys.models.ranking.unified.tables.tastes import MATCHES, SourceTastes, TasteSpace
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class TasteMatch(FeatureGroup):
    """By the user's whole history. Also how alike the adopters are: in each span, and across."""

    tastes: TasteSpace
    columns: ClassVar[tuple[str, ...]] = (*MATCHES, "focus_lately", "focus_ever", "focus_across")
    prior = {"mean_ever": 0.7, "ridge_ever": 0.7}

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        slots = self.tastes.slots[items]
        matches = self.tastes.centroids.matches(self.tastes.of_history(users), slots)
        return np.concatenate([matches, self._focus.take(slots, axis=0)], axis=2)

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        return users.near_items(rows, items, self.tastes.similarity)

    @cached_property
    def _focus(self) -> np.ndarray:
        means, spans = self.tastes.centroids.means, [(0, 0), (1, 1), (0, 1)]
        products = [np.einsum("is,is->i", means[:, a], means[:, b]) for a, b in spans]
        return np.column_stack([*np.sqrt(products[:2]), products[2]])


class LatestMatch(TasteMatch):
    """By the user's last few items."""

    switches = ("profiles",)
    columns = MATCHES
    prior = {}

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.tastes.centroids.matches(self.tastes.of_latest(users), self.tastes.slots[items])


@dataclass(frozen=True)
class BridgeMatch(FeatureGroup):
    """By the taste that the user's source activity predicts. Most of what a new user gets."""

    sources: SourceTastes
    reasons: SourceReasons
    needs = frozenset({"sources"})
    switches = ("profiles",)
    prior = {"mean_ever": 0.5, "ridge_ever": 0.5}

    @property
    def columns(self) -> tuple[str, ...]:
        return MATCHES

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        tastes = self.sources.tastes
        return tastes.centroids.matches(self.sources.bridged(users), tastes.slots[items])

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        slots = self.sources.tastes.slots[items][:, None]
        matches = self._by_source([each[rows] for each in self._profiles(users)], slots)
        ridge = [each[:, 0, MATCHES.index("ridge_ever")] for each in matches]
        return self.reasons.explain(users, rows, items, np.array(ridge))

    def _profiles(self, users: UserFeatures) -> list[np.ndarray]:
        size = len(self.sources.centroids[0].inverse)
        return [unit(each[:, :size]) for each in self.sources.spaces.profiles(users)]

    def _by_source(self, profiles: list[np.ndarray], slots: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self.sources.centroids, profiles, strict=True)
        return [centroids.matches(own, slots) for centroids, own in pairs]


class SourceMatch(BridgeMatch):
    """By the user's profile on each source, against the adopters' profiles there."""

    prior = {}

    @property
    def columns(self) -> tuple[str, ...]:
        sources = range(1, len(self.sources.centroids) + 1)
        return tuple(f"{name}_{source}" for source in sources for name in MATCHES)

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        slots = self.sources.tastes.slots[items]
        return np.concatenate(self._by_source(self._profiles(users), slots), axis=2)
