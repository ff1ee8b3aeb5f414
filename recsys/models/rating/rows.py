"""Small operations on columns of ratings, shared by the stages."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recsys.data.snapshot import Ratings
from recsys.models.rating.base import Pairs

VECTOR_LANES = 8


def padded_width(width: int) -> int:
    """Compiled loops over a whole number of SIMD registers have no slow remainder."""
    return -(-width // VECTOR_LANES) * VECTOR_LANES


def pairs_of(ratings: Ratings) -> Pairs:
    return Pairs(ratings.user, ratings.item, ratings.time)


def minus(ratings: Ratings, estimates: np.ndarray) -> Ratings:
    return replace(ratings, rating=(ratings.rating - estimates).astype(np.float32))


def starts_of(group: np.ndarray, n_groups: int) -> np.ndarray:
    """Once sorted by group, the rows of group g are starts[g]:starts[g + 1]."""
    return np.concatenate([[0], np.cumsum(np.bincount(group, minlength=n_groups))])


def group_means(group: np.ndarray, values: np.ndarray, n_groups: int) -> np.ndarray:
    """(groups,) float32; 0 for a group without rows."""
    sizes = np.maximum(np.bincount(group, minlength=n_groups), 1)
    return (np.bincount(group, values, n_groups) / sizes).astype(np.float32)


class UserRuns(NamedTuple):
    """Pairs grouped by user, for kernels that prepare once per user.

    Run k is the pairs order[starts[k]:starts[k + 1]]; its user's history is rows first[k]:last[k].
    """

    order: np.ndarray
    starts: np.ndarray
    first: np.ndarray
    last: np.ndarray


def user_runs(pairs: Pairs, history: Ratings) -> UserRuns:
    order = np.argsort(pairs.user, kind="stable")
    users, starts = np.unique(pairs.user[order], return_index=True)
    first = np.asarray(np.searchsorted(history.user, users, side="left"))
    last = np.asarray(np.searchsorted(history.user, users, side="right"))
    return UserRuns(order, np.append(starts, len(order)), first, last)
