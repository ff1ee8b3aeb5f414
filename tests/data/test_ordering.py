import numpy as np
import pytest

from recsys.data.ordering import ITEM_OF_KEY, best_keys, room_for

SCORES = {
    "spread": lambda random, size: random.normal(size=size),
    "tied": lambda random, size: random.integers(-1, 3, size),
    "close": lambda random, size: 1 + 1e-4 * random.random(size),
    "far apart": lambda random, size: 10.0 ** random.uniform(-30, 30, size),
    "none positive": lambda random, size: -random.integers(0, 2, size),
}


@pytest.mark.parametrize("kind", SCORES)
def test_the_best_keys_are_those_of_a_full_sort(kind):
    random, room = np.random.default_rng(0), room_for(3000)
    for size in (3000, 0, 1, 40):
        items = random.permutation(size).astype(np.int32)
        scores = SCORES[kind](random, size).astype(np.float32)
        order = np.lexsort((items, -scores))
        expected = items[order][scores[order] > 0]
        for n in (0, 1, 30, 5000):
            keys = best_keys(items, scores.view(np.int32), n, room)
            assert (keys & ITEM_OF_KEY).tolist() == expected[:n].tolist()
