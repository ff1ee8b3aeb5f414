"""Tastes: short vectors for users, and for each item the mean vector of those who had it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse

from recsys.data.filters import NO_ITEM
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Users
from recsys.kernels import kernel
from recsys.models.ranking.popularity import after_launch_day
from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.pairs import row_products
from recsys.models.ranking.unified.sparse_rows import summed, times_dense
from recsys.models.ranking.unified.tables.projection import Projection, unit
from recsys.models.ranking.unified.tables.text import SourceSpaces
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures, decay

MAX_ITEMS = 1 << 17
LATELY_INTERVALS = 1.5
LATEST_EVENTS = 10
PRIOR_MASS = 0.5
RIDGE = 0.25
FOLDS = 16
BRIDGE_PENALTY = 0.5
MATCHES = ("mean_lately", "mean_ever", "ridge_lately", "ridge_ever", "excess_lately", "excess_ever")


@dataclass(frozen=True)
class ItemCentroids:
    """For each item and span (lately, then ever), with adopters' weights wᵥ and profiles pᵥ:

    means        (items, spans, size)   Σ wᵥ pᵥ / (Σ wᵥ + PRIOR_MASS)
    mass         (items, spans)         Σ wᵥ + PRIOR_MASS
    covariance   (size, size)           C, of all users' profiles
    inverse      (size, size)           (C + λ)⁻¹, with λ a share of C's mean eigenvalue
    """

    means: np.ndarray
    mass: np.ndarray
    covariance: np.ndarray
    inverse: np.ndarray

    @classmethod
    def fit(
        cls,
        profiles: np.ndarray,
        adoptions: list[sparse.csr_array],
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> Self:
        """`adoptions` has a (users, items) matrix of weights per span."""
        present = profiles.any(axis=1)
        mass = group.sum(np.column_stack([span.T @ present for span in adoptions]))
        mass += np.float32(PRIOR_MASS)
        means = group.sum(np.stack([times_dense(span.T, profiles) for span in adoptions], axis=1))
        means /= mass[:, :, None]
        known, size = profiles[present & (np.diff(adoptions[-1].indptr) > 0)], profiles.shape[1]
        covariance = group.sum(known.T @ known) / np.float32(max(group.count(len(known)), 1))
        inverse = np.linalg.inv(covariance + np.eye(size, dtype=np.float32) * (RIDGE / size))
        return cls(means, mass, covariance, inverse)

    def directions(self, profiles: np.ndarray) -> np.ndarray:
        """(users, 2, size): the profile p, and (C + λ)⁻¹ p, which gives a ridge regression of an
        item's adoptions on profiles. Each is scaled to a variance of 1 against a random user.
        """
        both = np.stack([profiles, profiles @ self.inverse], axis=1)
        variance = (np.tensordot(both, self.covariance, 1) * both).sum(axis=2, keepdims=True)
        return both / np.sqrt(np.maximum(variance, 1e-6))

    def matches(self, profiles: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, n, MATCHES) for `items` (users, n): each direction's product with the item's
        means, then the ridge regression's excess of adopters.
        """
        found, directions = (
            np.zeros((*items.shape, len(MATCHES)), np.float32),
            self.directions(profiles),
        )
        _matches(
            np.flatnonzero(directions[:, 0].any(axis=1)),
            directions,
            self.means,
            self.mass,
            items,
            found,
        )
        return found


@dataclass(frozen=True)
class TasteSpace(Component):
    """A projection of users' histories, and the items' centroids in it.

    Only the MAX_ITEMS items most in demand have vectors. `slots` (items,) gives each item's row in
    the other tables; all the rest share the last row, which is 0.
    """

    slots: np.ndarray
    projection: Projection
    centroids: ItemCentroids

    @classmethod
    def fit(cls, context: Context) -> Self:
        group, users, n_items = context.group, context.sample, context.data.n_items
        kept = np.flatnonzero(group.sum(np.bincount(users.liked.item, minlength=n_items)))
        if len(kept) > MAX_ITEMS:
            demand = context.fitted(ItemTrends).demand[kept]
            kept = np.sort(kept[group.agree(np.argpartition(-demand, MAX_ITEMS)[:MAX_ITEMS])])
        slots = np.full(n_items, len(kept), np.int32)
        slots[kept] = np.arange(len(kept))
        lately, ever = _adoptions(context, slots, len(kept))
        weights, size = np.ones(len(kept) + 1, np.float32), context.settings.profile_size
        projection = Projection.fit(ever, weights, size, context.random, group)
        profiles = projection.profiles(projection.rows(ever))
        return cls(slots, projection, ItemCentroids.fit(profiles, [lately, ever], group))

    @remembered
    def of_history(self, users: UserFeatures) -> np.ndarray:
        """(users, size) of length 1, or 0."""
        return self._profiles(users, users.interest)

    @remembered
    def of_latest(self, users: UserFeatures) -> np.ndarray:
        """The same, with the last few events counting most."""
        return self._profiles(users, users.interest * decay(users.later_events, LATEST_EVENTS))

    def similarity(self, items: np.ndarray, own: np.ndarray) -> np.ndarray:
        """(pairs, n): what each of `own` (pairs, n) adds to the match with `items` (pairs,)."""
        centroids = self.centroids.means[self.slots[items], -1] @ self.centroids.inverse
        slots = np.where(own == NO_ITEM, own, self.slots[own])
        return row_products(centroids, self.projection.directions, slots)

    def _profiles(self, users: UserFeatures, weights: np.ndarray) -> np.ndarray:
        counts = _by_slot(users, weights, self.slots, len(self.centroids.mass) - 1)
        return self.projection.profiles(self.projection.rows(counts))


@dataclass(frozen=True)
class SourceTastes(Component):
    """What activity on the sources says about the target.

    centroids   per source, the mean source profiles of each item's adopters, by the taste's slots
    bridges     (FOLDS, sources × source_size, taste size), from source profiles to tastes
    """

    spaces: SourceSpaces
    tastes: TasteSpace
    centroids: tuple[ItemCentroids, ...]
    bridges: np.ndarray

    @classmethod
    def fit(cls, context: Context) -> Self:
        spaces, tastes = context.fitted(SourceSpaces), context.fitted(TasteSpace)
        users, size, group = context.sample, context.settings.profile_size, context.group
        profiles = spaces.profiles(users)
        adoptions = _adoptions(context, tastes.slots, len(tastes.centroids.mass) - 1)
        centroids = [ItemCentroids.fit(unit(each[:, :size]), adoptions, group) for each in profiles]
        fold = np.where(users.has_history, fold_of(users), -1)
        bridges = fit_bridges(_side_by_side(profiles), tastes.of_history(users), fold, group)
        return cls(spaces, tastes, tuple(centroids), bridges)

    @remembered
    def bridged(self, users: UserFeatures) -> np.ndarray:
        """(users, taste size): the taste that each user's source activity predicts."""
        return cross_bridges(
            self.bridges, _side_by_side(self.spaces.profiles(users)), fold_of(users)
        )


def fit_bridges(
    sources: np.ndarray, tastes: np.ndarray, fold: np.ndarray, group: ProcessGroup = SINGLE_PROCESS
) -> np.ndarray:
    """(FOLDS, source size, taste size): ridge regressions, each without the users of one fold.

    A user goes through the bridge of their own fold, so the taste predicted in training owes as
    little to their own target events as a stranger's does.
    """
    grams = np.zeros((FOLDS, sources.shape[1], sources.shape[1]), np.float32)
    moments = np.zeros((FOLDS, sources.shape[1], tastes.shape[1]), np.float32)
    for number in range(FOLDS):
        own = sources[fold == number]
        grams[number], moments[number] = own.T @ own, own.T @ tastes[fold == number]
    grams, moments = group.sum(grams), group.sum(moments)
    gram = grams.sum(axis=0) + BRIDGE_PENALTY * np.eye(sources.shape[1], dtype=np.float32)
    moment = moments.sum(axis=0)
    factors = (linalg.cho_factor(gram - own) for own in grams)
    return np.array(list(map(linalg.cho_solve, factors, moment - moments)), np.float32)


def cross_bridges(bridges: np.ndarray, sources: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """(users, taste size) predicted tastes of length 1."""
    tastes = np.zeros((len(sources), bridges.shape[2]), np.float32)
    for number in np.unique(fold):
        tastes[fold == number] = sources[fold == number] @ bridges[number]
    return unit(tastes)


def fold_of(users: Users) -> np.ndarray:
    """Set by the source side alone, so that it survives hiding who a user is."""
    runs, features = users.terms.view.runs, users.terms.view.stored.feature
    totals = np.zeros(len(users), np.int64)
    _add_runs(totals, runs.user, runs.start, runs.end, features)
    return totals % FOLDS


def _side_by_side(profiles: list[np.ndarray]) -> np.ndarray:
    return np.hstack(profiles) if len(profiles) > 1 else profiles[0]


def _by_slot(
    users: UserFeatures, weights: np.ndarray, slots: np.ndarray, last: int
) -> sparse.csr_array:
    """(users, slots): `weights`, one per event, summed. The last slot stays empty."""
    slot = slots[users.liked.item]
    return summed(users.liked.user, slot, weights * (slot != last), (len(users), last + 1))


def _adoptions(context: Context, slots: np.ndarray, last: int) -> list[sparse.csr_array]:
    """The sample's interest lately, which leaves out launch days, and ever."""
    users, data = context.sample, context.data
    lately = users.interest * decay(users.age, LATELY_INTERVALS)
    lately *= after_launch_day(data, users.liked)
    return [_by_slot(users, weights, slots, last) for weights in (lately, users.interest)]


@kernel(nogil=True)
def _add_runs(
    totals: np.ndarray, user: np.ndarray, start: np.ndarray, end: np.ndarray, values: np.ndarray
) -> None:
    for run in range(len(user)):
        total = 0
        for row in range(np.uint64(start[run]), np.uint64(end[run])):
            total += values[row]
        totals[user[run]] += total


@kernel(nogil=True, fastmath=True)
def _matches(
    users: np.ndarray,
    directions: np.ndarray,
    means: np.ndarray,
    mass: np.ndarray,
    items: np.ndarray,
    found: np.ndarray,
) -> None:
    for user in users:
        plain, ridge = directions[user, 0], directions[user, 1]
        for place in range(items.shape[1]):
            item = np.uint32(items[user, place])
            first = second = third = fourth = np.float32(0)
            for axis in range(means.shape[2]):
                lately, ever = means[item, 0, axis], means[item, 1, axis]
                first, second = first + plain[axis] * lately, second + plain[axis] * ever
                third, fourth = third + ridge[axis] * lately, fourth + ridge[axis] * ever
            own = found[user, place]
            own[0], own[1], own[2], own[3] = first, second, third, fourth
            # A fourth root flattens the tails as a logarithm would, at a fraction of the cost.
            for span, excess in enumerate((third * mass[item, 0], fourth * mass[item, 1])):
                own[4 + span] = np.copysign(np.sqrt(np.sqrt(1 + abs(excess))) - 1, excess)
