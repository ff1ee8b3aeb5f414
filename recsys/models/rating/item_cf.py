"""The local neighbourhood: a user's values on the most similar items that they rated."""

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.snapshot import Ratings
from recsys.kernels import kernel
from recsys.models.rating.base import Pairs
from recsys.models.rating.rows import UserRuns, user_runs
from recsys.models.threads import in_threads

USERS_AT_ONCE = 4096


def neighbour_average(
    pairs: Pairs,
    history: Ratings,
    neighbours: Neighbours,
    count: int,
    sharpness: int = 1,
    fallback: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Σ s_ij r_uj / Σ s_ij over the `count` nearest neighbours j of i that u rated.

    s is the similarity to the power `sharpness`. `fallback` where the user rated none of them.
    """
    (weighted, weight), n_items = np.zeros((2, len(pairs.item))), len(neighbours.starts) - 1
    runs = user_runs(pairs, history)

    def work(first: int) -> None:
        users, size = slice(first, first + USERS_AT_ONCE), min(count, n_items) + 1
        starts = runs.starts[first : users.stop + 1]
        _neighbour_sums(
            UserRuns(runs.order, starts, runs.first[users], runs.last[users]),
            pairs.item,
            history.item,
            history.rating,
            neighbours.starts,
            neighbours.neighbour,
            neighbours.similarity,
            count,
            sharpness,
            (np.zeros(n_items, "u1"), np.empty(n_items, "f4"), np.empty(size, "u8")),
            weighted,
            weight,
        )

    in_threads(work, range(0, len(runs.first), USERS_AT_ONCE))
    found = weight > 0
    return np.where(found, weighted / np.where(found, weight, 1), fallback).astype(np.float32)


@kernel(nogil=True)
def _neighbour_sums(
    runs: UserRuns,
    pair_item: np.ndarray,
    rated_item: np.ndarray,
    rated_value: np.ndarray,
    neighbour_starts: np.ndarray,
    neighbour: np.ndarray,
    similarity: np.ndarray,
    count: int,
    sharpness: int,
    room: tuple,
    weighted: np.ndarray,
    weight: np.ndarray,
) -> None:
    (order, starts, first, last), (rated, value, nearest) = runs, room
    for run in range(len(first)):
        for row in range(first[run], last[run]):
            rated[rated_item[row]], value[rated_item[row]] = 1, rated_value[row]
        for pair in order[starts[run] : starts[run + 1]]:
            item, found = pair_item[pair], 0
            # Whether a neighbour is rated is unpredictable, so collect without branching on it.
            for place in range(neighbour_starts[item], neighbour_starts[item + 1]):
                nearest[np.uint64(found)] = place
                found += rated[np.uint32(neighbour[np.uint64(place)])]
                if found == count:
                    break
            for near in nearest[:found]:
                closeness = np.float64(similarity[near]) ** sharpness
                weighted[pair] += closeness * value[neighbour[near]]
                weight[pair] += closeness
        for row in range(first[run], last[run]):
            rated[rated_item[row]] = 0
