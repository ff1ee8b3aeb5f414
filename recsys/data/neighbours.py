"""Exact top-M Jaccard neighbours: |users of both| / |users of either|."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Neighbours:
    """Item i's neighbours are at starts[i]:starts[i + 1], most similar first, then by number.

    An item is not its own neighbour, and nor is one with which it shares no user.
    """

    starts: np.ndarray
    neighbour: np.ndarray
    similarity: np.ndarray

    @classmethod
    def from_rows(
        cls, n_items: int, item: np.ndarray, neighbour: np.ndarray, similarity: np.ndarray
    ) -> "Neighbours":
        """Each item's rows must already be in order among themselves."""
        order = np.argsort(item, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(item, minlength=n_items))])
        return cls(starts, neighbour[order], similarity[order])


def jaccard_neighbours(user_items: sparse.csr_array, keep: int) -> Neighbours:
    """All items' neighbours in one process, from a (users, items) matrix without repeats."""
    item, neighbour, similarity, _ = jaccard_block(user_items.T.tocsr(), user_items, keep, 0, 0)
    return Neighbours.from_rows(user_items.shape[1], item, neighbour, similarity)


def jaccard_block(
    item_users: sparse.csr_array,
    user_panel: sparse.csr_array,
    keep: int,
    first_item: int,
    first_in_panel: int,
    min_shared: int = 1,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rows of (item, neighbour, similarity, shared users): a block's best within one panel.

    `item_users` (block, users) starts at item `first_item`, and `user_panel` (users, panel) at
    `first_in_panel`. Both hold all users of their items, which makes the counts exact.
    """
    sizes = np.bincount(user_panel.indices, minlength=user_panel.shape[1])
    item, neighbour, similarity, shared = _best_in_panel(
        item_users.indptr.astype(np.int64),
        item_users.indices.astype(np.int32),
        user_panel.indptr.astype(np.int64),
        user_panel.indices.astype(np.uint32),
        sizes,
        min(keep, len(sizes)),
        first_item - first_in_panel,
        min_shared,
    )
    return item + first_item, neighbour + first_in_panel, similarity, shared


@numba.njit(cache=True, nogil=True)
def _best_in_panel(
    item_starts: np.ndarray,
    item_users: np.ndarray,
    user_starts: np.ndarray,
    user_items: np.ndarray,
    sizes: np.ndarray,
    keep: int,
    own_offset: int,
    min_shared: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    capacity = (len(item_starts) - 1) * keep
    items, neighbours = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    similarities, counts = np.empty(capacity, np.float32), np.empty(capacity, np.int32)
    shared, touched = np.zeros(len(sizes), np.int32), np.empty(len(sizes) + 1, np.uint32)
    # Ranked at the stored precision, so that merging panels gives the same order.
    jaccard, keys = np.empty(len(sizes), np.float32), np.empty(len(sizes), np.int64)
    bits, used = jaccard.view(np.int32), 0
    for item in range(len(item_starts) - 1):
        users, n_touched, n_found = item_users[item_starts[item] : item_starts[item + 1]], 0, 0
        for user in users:
            for other in user_items[user_starts[user] : user_starts[user + 1]]:
                touched[n_touched] = other
                n_touched += shared[other] == 0
                shared[other] += 1
        for other in touched[:n_touched]:
            if shared[other] >= min_shared and other != item + own_offset:
                jaccard[other] = shared[other] / (len(users) + sizes[other] - shared[other])
                # A positive float's bits sort as it does, so one number orders by both.
                keys[n_found] = other - (np.int64(bits[other]) << 32)
                n_found += 1
        keys[:n_found].sort()
        for key in keys[: min(n_found, keep)]:
            neighbour = key & 0xFFFFFFFF
            items[used], neighbours[used] = item, neighbour
            similarities[used], counts[used] = jaccard[neighbour], shared[neighbour]
            used += 1
        for other in touched[:n_touched]:
            shared[other] = 0
    return items[:used], neighbours[:used], similarities[:used], counts[:used]
