"""How many of an item's latest adopters are very like the user."""

from dataclasses import dataclass

import numba
import numpy as np

from recsys.models.snapshot import Events

ADOPTERS = 48
YARDSTICK_USERS = 512
SHARPNESS = (1.0, 3.0)
PRIOR_COUNT = 0.3
TIE_BREAK_DAYS = 1e-3


@dataclass(frozen=True)
class Peers:
    """tastes (users, size); adopters (items, ADOPTERS), padded with -1; their weights
    (items, spans, ADOPTERS); and a sample of users, yardstick, to judge similarities by.
    """

    tastes: np.ndarray
    adopters: np.ndarray
    weights: np.ndarray
    yardstick: np.ndarray

    @classmethod
    def fit(
        cls,
        tastes: np.ndarray,
        events: Events,
        spans: list[np.ndarray],
        n_items: int,
        random: np.random.Generator,
    ) -> "Peers":
        """Each of `spans` weighs the events. Those kept stand for all of their item's."""
        liked = np.flatnonzero(events.weight > 0)
        latest_first = liked[
            np.argsort(TIE_BREAK_DAYS * random.random(len(liked)) - events.time[liked])
        ]
        slot = _times_seen_before(events.item[latest_first], n_items)
        event, slot = latest_first[slot < ADOPTERS], slot[slot < ADOPTERS]
        item = events.item[event]
        adopters = np.full((n_items, ADOPTERS), -1, np.int32)
        adopters[item, slot] = events.user[event]
        weights = np.zeros((n_items, len(spans), ADOPTERS), np.float32)
        for number, span in enumerate(spans):
            whole, kept = (
                np.bincount(events.item, span, n_items),
                np.bincount(item, span[event], n_items),
            )
            weights[item, number, slot] = span[event] * (whole / np.maximum(kept, 1e-12))[item]
        yardstick = random.permutation(np.flatnonzero(tastes.any(axis=1)))[:YARDSTICK_USERS]
        return cls(tastes, adopters, weights, yardstick)

    def counts(self, tastes: np.ndarray, index: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, n, SHARPNESS × spans) for `items` (users, n): log(PRIOR_COUNT + Σᵥ wᵥ k(u, v)).

        The sum is over adopters v other than the user, and k = exp(sharpness × cosine / σ). Over
        the yardstick, σ is the user's root mean square cosine, and k is scaled to a mean of 1.
        """
        others = self.yardstick != index[:, None]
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
            self.tastes,
            self.adopters,
            self.weights,
        )
        sums *= scales[:, None, :, None]
        return np.log(sums.reshape(*items.shape, sums.shape[2] * sums.shape[3]) + PRIOR_COUNT)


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
                        kernel[peer, number] = 0 if peer == index[user] else value
                for number in range(len(SHARPNESS)):
                    gathered[number, slot] = kernel[peer, number]
            for number in range(len(SHARPNESS)):
                for span in range(weights.shape[1]):
                    total = np.float32(0)
                    for slot in range(ADOPTERS):
                        total += gathered[number, slot] * weights[item, span, slot]
                    sums[user, place, number, span] = total
    return sums
