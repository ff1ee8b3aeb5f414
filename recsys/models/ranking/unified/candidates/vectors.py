"""Items in demand whose adopters are like the user.

A search of all items would cost each user time in proportion to the catalogue. So users fall into
clusters of tastes, each cluster has a shortlist of items, and a user is matched with that alone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.models.ranking.unified.components import (
    CandidateGenerator,
    Component,
    Context,
    remembered,
)
from recsys.models.ranking.unified.pairs import best_allowed, row_products
from recsys.models.ranking.unified.tables.projection import unit
from recsys.models.ranking.unified.tables.tastes import SourceTastes, TasteSpace
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

CLUSTERS = 32
CLUSTERED_USERS = 4000
CLUSTERING_STEPS = 5
SHORTLIST = 1536
TASTE_WEIGHT = 0.7
LATEST_WEIGHT = 0.5


@dataclass(frozen=True)
class TasteIndex(Component):
    """`centres` (clusters, size) are the mean queries of clusters of users."""

    tastes: TasteSpace
    trends: ItemTrends
    centres: np.ndarray

    @classmethod
    def fit(cls, context: Context) -> Self:
        tastes, group, users = context.fitted(TasteSpace), context.group, context.sample
        rows = context.random.permutation(np.flatnonzero(users.has_history))
        some = context.encoder.encode(users.select(rows[: group.share_of(CLUSTERED_USERS)]))
        queries = group.gather(_queries(tastes, tastes.of_history(some)))
        centres = queries[:: -(-len(queries) // CLUSTERS) or 1]
        for _ in range(CLUSTERING_STEPS if len(centres) else 0):
            members = np.eye(len(centres), dtype=np.float32)[_nearest(centres, queries)]
            centres = members.T @ queries / np.maximum(members.sum(axis=0), 1)[:, None]
        return cls(tastes, context.fitted(ItemTrends), group.agree(centres))

    def search(self, profiles: np.ndarray, allowed: ItemFilter, n: int) -> np.ndarray:
        """(users, n) for tastes (users, size). A user without a taste gets nothing."""
        found = np.full((len(profiles), n), NO_ITEM, np.int32)
        rows = np.flatnonzero(profiles.any(axis=1))
        if not len(rows):
            return found
        queries = _queries(self.tastes, profiles[rows])
        items, demand, vectors = self._shortlists(allowed.available)
        cluster = _nearest(self.centres, queries) % len(items)
        scores = np.empty((len(rows), items.shape[1]), np.float32)
        for number in np.unique(cluster):
            members = cluster == number
            scores[members] = queries[members] @ vectors[number].T + demand[number]
        odds = np.exp(scores.clip(-60, 60))
        found[rows] = best_allowed(items[cluster], odds, n, allowed.select(rows))
        return found

    def odds(self, profiles: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, n, 1): what `search` orders by, for `items` (users, n)."""
        queries, slots = _queries(self.tastes, profiles), self.tastes.slots[items]
        scores = row_products(queries, self._vectors, slots) + self.trends.demand[items]
        is_known = profiles.any(axis=1)[:, None] & (slots < len(self._vectors) - 1)
        return (np.exp(scores.clip(-60, 60)) * is_known)[:, :, None]

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.tastes.centroids.means.sum(axis=1)

    @remembered
    def _shortlists(self, available: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per cluster, its items, their demand and their vectors. One serves a small catalogue."""
        slots, means = self.tastes.slots, self.tastes.centroids.means
        items = np.flatnonzero(available & (slots < len(means) - 1)).astype(np.int32)
        vectors = means.sum(axis=1)[slots[items]]
        demand, places = self.trends.demand[items], np.arange(len(items))[None]
        if len(items) > SHORTLIST:
            scores = self.centres @ vectors.T + demand
            places = np.argpartition(-scores, SHORTLIST, axis=1)[:, :SHORTLIST]
        return items[places], demand[places], vectors[places]


@dataclass(frozen=True)
class NearTaste(CandidateGenerator):
    index: TasteIndex
    weight = 2.0

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        return [self.index.search(self._profiles(users), allowed, n)]

    def score(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.index.odds(self._profiles(users), items)

    def _profiles(self, users: UserFeatures) -> np.ndarray:
        tastes = self.index.tastes
        return unit(tastes.of_history(users) + LATEST_WEIGHT * tastes.of_latest(users))


@dataclass(frozen=True)
class NearBridgedTaste(NearTaste):
    """By the taste that a user's source activity predicts."""

    sources: SourceTastes
    needs = frozenset({"sources"})
    switches = ("profiles",)
    weight = 2.5

    def _profiles(self, users: UserFeatures) -> np.ndarray:
        return self.sources.bridged(users)


def _queries(tastes: TasteSpace, profiles: np.ndarray) -> np.ndarray:
    return TASTE_WEIGHT * tastes.centroids.directions(profiles).sum(axis=1)


def _nearest(centres: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return (queries @ unit(centres).T).argmax(axis=1)
