"""How many of an item's latest adopters are very like the user."""

from dataclasses import dataclass

import numba
import numpy as np

from recsys.models.snapshot import Snapshot
from recsys.models.team import totals_by

ADOPTERS = 48
YARDSTICK_USERS = 512
SHARPNESS = (1.0, 3.0)
PRIOR_COUNT = 0.3
TIE_BREAK_DAYS = 1e-3


@dataclass(frozen=True)
class Peers:
    """users (peers,), their numbers; tastes (peers, size); adopters (items, ADOPTERS), places
    among the peers padded with -1; their weights (items, spans, ADOPTERS); and a sample of the
    peers, yardstick, to judge similarities by.
    """

    users: np.ndarray
    tastes: np.ndarray
    adopters: np.ndarray
    weights: np.ndarray
    yardstick: np.ndarray

    @classmethod
    def fit(
        cls,
        data: Snapshot,
        tastes: np.ndarray,
        spans: list[np.ndarray],
        random: np.random.Generator,
    ) -> "Peers":
        """Each of `spans` weighs the events. Those kept stand for all of their item's."""
        events, index, team, n_items = data.users.events, data.users.index, data.team, data.n_items
        liked = np.flatnonzero(events.weight > 0)
        age = TIE_BREAK_DAYS * random.random(len(liked)) - events.time[liked]
        own, _ = _latest(events.item[liked], age, n_items)
        event = liked[own]
        item, user = team.gather(events.item[event]), team.gather(index[events.user[event]])
        kept, slot = _latest(item, team.gather(age[own]), n_items)
        item, user = item[kept], user[kept]
        weights = np.zeros((n_items, len(spans), ADOPTERS), np.float32)
        for number, span in enumerate(spans):
            whole, values = (
                team.sum(totals_by(events.item, span, n_items)),
                team.gather(span[event])[kept],
            )
            scale = whole / np.maximum(totals_by(item, values, n_items), 1e-12)
            weights[item, number, slot] = values * scale[item]

        sample = random.permutation(index[tastes.any(axis=1)])[: team.share_of(YARDSTICK_USERS)]
        yardstick = team.gather(sample)
        users = np.union1d(user, yardstick)
        adopters = np.full((n_items, ADOPTERS), -1, np.int32)
        adopters[item, slot] = np.searchsorted(users, user)
        their_tastes = np.zeros((len(users), tastes.shape[1]), np.float32)
        their_tastes[np.isin(users, index)] = tastes[np.isin(index, users)]
        return cls(
            users, team.sum(their_tastes), adopters, weights, np.searchsorted(users, yardstick)
        )

    def counts(self, tastes: np.ndarray, index: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, n, SHARPNESS × spans) for `items` (users, n): log(PRIOR_COUNT + Σᵥ wᵥ k(u, v)).

        The sum is over adopters v other than the user, and k = exp(sharpness × cosine / σ). Over
        the yardstick, σ is the user's root mean square cosine, and k is scaled to a mean of 1.
        """
        others = self.users[self.yardstick] != index[:, None]
        n_others = np.maximum(others.sum(axis=1, dtype=np.float32), 1)
        cosines = tastes @ self.tastes[self.yardstick].T * others
        spread = np.maximum(np.sqrt((cosines**2).sum(axis=1) / n_others), 1e-3)
        nearest = cosines.max(axis=1, initial=0) / spread
        gaps = cosines / spread[:, None] - nearest[:, None]
        means = [(np.exp(s * gaps) * others).sum(axis=1) / n_others for s in SHARPNESS]
        scales = 1 / np.maximum(np.column_stack(means), 1 / YARDSTICK_USERS)
        sums = _kernel_sums(
            tastes / spread[:, None],
            nearest,
            index.astype(np.int32),
            items,
            self.users,
            self.tastes,
            self.adopters,
            self.weights,
        )
        sums *= scales[:, None, :, None]
        return np.log(sums.reshape(*items.shape, sums.shape[2] * sums.shape[3]) + PRIOR_COUNT)


def _latest(item: np.ndarray, age: np.ndarray, n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are among their item's ADOPTERS youngest, and the place of each there."""
    order = np.argsort(age)
    slot = _times_seen_before(item[order], n_items)
    return order[slot < ADOPTERS], slot[slot < ADOPTERS]


@numba.njit(cache=True, nogil=True)
def _times_seen_before(items: np.ndarray, n_items: int) -> np.ndarray:
    times, seen = np.empty(len(items), np.int64), np.zeros(n_items, np.int64)
    for place, item in enumerate(items):
        times[place] = seen[item]
        seen[item] += 1
    return times


@numba.njit(cache=True, nogil=True, fastmath=True)
def _kernel_sums(
    queries: np.ndarray,
    nearest: np.ndarray,
    index: np.ndarray,
    items: np.ndarray,
    users: np.ndarray,
    tastes: np.ndarray,
    adopters: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    sums = np.zeros((len(items), items.shape[1], len(SHARPNESS), weights.shape[1]), np.float32)
    # An adopter turns up under many items, so their kernel values are worked out once per user.
    kernel = np.empty((len(tastes), len(SHARPNESS)), np.float32)
    done_for = np.zeros(len(tastes), np.int32)
    gathered = np.zeros((len(SHARPNESS), ADOPTERS), np.float32)
    for user in range(len(items)):
        for place, item in enumerate(items[user]):
            for slot in range(ADOPTERS):
                peer = adopters[item, slot]
                if peer < 0:
                    break
                if done_for[peer] <= user:
                    done_for[peer], gap = user + 1, -nearest[user]
                    for axis in range(tastes.shape[1]):
                        gap += queries[user, axis] * tastes[peer, axis]
                    gap = min(max(gap, np.float32(-15)), np.float32(1))
                    for number in range(len(SHARPNESS)):
                        value = np.exp(np.float32(SHARPNESS[number]) * gap)
                        kernel[peer, number] = 0 if users[peer] == index[user] else value
                for number in range(len(SHARPNESS)):
                    gathered[number, slot] = kernel[peer, number]
            for number in range(len(SHARPNESS)):
                for span in range(weights.shape[1]):
                    total = np.float32(0)
                    for slot in range(ADOPTERS):
                        total += gathered[number, slot] * weights[item, span, slot]
                    sums[user, place, number, span] = total
    return sums
