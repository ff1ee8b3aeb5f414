"""The best few of many scored items, in order, for use inside kernels.

A positive float's bits sort as it does. So one int64 key, item - (bits << 32), orders by falling
score and then by item, and scores fall into buckets by how far their bits are below the highest's.
"""

import numpy as np

from recsys.kernels import kernel

# Each factor of two has 64 buckets.
BUCKETS, BUCKET_BITS = 1024, 17
ITEM_OF_KEY = 0xFFFFFFFF

Room = tuple[np.ndarray, np.ndarray, np.ndarray]
"""What `best_keys` works in: the keys, each item's bucket, and a count per bucket."""


def room_for(n_items: int) -> Room:
    return np.empty(n_items, np.int64), np.empty(n_items, np.uint16), np.empty(BUCKETS + 1, "u4")


@kernel(nogil=True)
def best_keys(items: np.ndarray, bits: np.ndarray, n: int, room: Room) -> np.ndarray:
    """The keys of the n `items` of highest positive score, best first, as a view of `room`.

    `bits` are their float32 scores, viewed as int32. Only the buckets up to the n-th are sorted.
    """
    keys, buckets, counts = room
    highest = np.int32(0)
    for place in range(len(bits)):
        highest = bits[place] if bits[place] > highest else highest
    if not highest:
        return keys[:0]
    for place in range(len(bits)):
        below = np.uint32(highest - bits[place]) >> BUCKET_BITS
        buckets[place] = min(below, BUCKETS - 1) if bits[place] > 0 else BUCKETS
    for bucket in range(len(counts)):
        counts[bucket] = 0
    for place in range(len(bits)):
        counts[buckets[place]] += 1
    last, used, gap = 0, 0, 1
    while last < BUCKETS and used < n and used + counts[BUCKETS] < len(bits):
        while 16 * gap < counts[last]:
            gap = 3 * gap + 1
        counts[last], used, last = used, used + counts[last], last + 1
    for place in range(len(bits)):
        bucket = buckets[place]
        if bucket < last:
            keys[counts[bucket]] = items[place] - (np.int64(bits[place]) << 32)
            counts[bucket] += 1
    # Shell's sort, which is plain insertion unless ties have crowded a bucket.
    while gap:
        for end in range(gap, used):
            key, place = keys[np.uint64(end)], end
            while place >= gap and keys[np.uint64(place - gap)] > key:
                keys[np.uint64(place)] = keys[np.uint64(place - gap)]
                place -= gap
            keys[np.uint64(place)] = key
        gap //= 3
    return keys[: used if used < n else n]
