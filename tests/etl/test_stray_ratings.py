import numpy as np
import pytest

from recsys.etl.stray_ratings import find_strays, zero_may_mean_unrated

STARS = {1: 20, 2: 50, 3: 150, 4: 220, 5: 140}
HALF_STARS = {half / 2: 10 * half for half in range(1, 11)}
TENS = dict(enumerate([30, 10, 12, 20, 25, 60, 70, 110, 160, 120, 140]))
SIGNED = dict.fromkeys(np.linspace(-9.95, 9.9, 400), 1)
PERCENT = dict.fromkeys(range(101), 3)


def histogram(rows):
    return np.array(sorted(rows.items()), float).T


@pytest.mark.parametrize(
    "rows",
    [
        *(STARS, HALF_STARS, TENS, SIGNED, PERCENT),
        *({0: 900, 1: 3}, {0: 1, 1: 900}, {-1: 1, 1: 900}, {-1: 900, 1: 1}, {0: 300, 5: 100}),
        *({-1: 30, 0: 200, 1: 90}, {-2: 1, -1: 4, 0: 90, 1: 200, 2: 99}, {0: 99, 50: 9, 100: 50}),
        *({1: 1, 4: 200, 5: 900}, {1: 1, 2: 90, 3: 200, 4: 300, 5: 1}, {3: 2, 4: 90, 5: 400}),
        {0: 2, 6: 20, 7: 90, 8: 200, 9: 100, 10: 80},
        {0: 800, 1: 120, 2: 50, 3: 30},
        {1: 9, 2: 30, 3: 80, 4: 200, 5: 120, 6: 40, 7: 5},
        {0: 1} | dict.fromkeys(range(40, 101), 9),
        *({-1: 15, 0: 900, 1: 800}, {0: 900, 1: 800, 2: 15}, STARS | {5: 900, 6: 25, 7: 10}),
        *({4: 1}, {1: 1, 5: 1}, {1: 1, 2: 1, 10: 1}, {0: 2, 4: 1, 5: 2}, {10: 1, 20: 1, 90: 1}),
    ],
)
def test_an_honest_scale_passes(rows):
    assert not find_strays(*histogram(rows)).any()
    assert not zero_may_mean_unrated(*histogram(rows))


@pytest.mark.parametrize(
    ("scale", "strays"),
    [
        *((STARS, {value: 1}) for value in (45, 9, 99, 10, 100, 6, 5.5, -1, -3, -5, -999, 1e15)),
        *((STARS, {code: 400}) for code in (9, 99, -1, -9)),
        (STARS, {-99: 2, -1: 1, 7: 1, 12: 1, 33: 2, 45: 1, 99: 3}),
        (HALF_STARS, {45: 1}),
        ({1: 200, 2: 200, 3: 300, 4: 300, 5: 200}, {0: 1}),
        *((TENS, {value: 1}) for value in (11, 99, -1)),
        *((SIGNED, strays) for strays in ({99: 900}, {-99: 1}, {12: 1}, {-99: 1, 99: 1})),
        *((PERCENT, {value: 1}) for value in (110, 255, 999, -1)),
        *(({0: 300, 1: 200}, {value: 1}) for value in (2, 5, -1)),
        ({-1: 300, 1: 200}, {9: 1}),
        ({1: 500}, {45: 1}),
        (STARS, {0: 1}),
        (dict.fromkeys(range(1, 8), 90), {10: 1}),
        (dict.fromkeys(range(1, 4), 90), {5: 1}),
        *((dict.fromkeys(range(80, 101), 30), {value: 1}) for value in (0, 9)),
        ({1: 1, 3: 1, 4: 2, 5: 1}, {45: 1}),
    ],
)
def test_strays_are_found_and_nothing_else(scale, strays):
    values, counts = histogram(scale | strays)
    assert set(values[find_strays(values, counts)]) == set(strays)


@pytest.mark.parametrize("size", [3, 10, 30, 100, 1000])
def test_samples_of_honest_scales_are_hardly_ever_doubted(size):
    random, doubted = np.random.default_rng(size), 0
    for rows in (STARS, HALF_STARS, TENS, SIGNED, PERCENT):
        values, counts = histogram(rows)
        for _ in range(40):
            drawn = random.choice(values, size, p=counts / counts.sum())
            sample = np.unique(drawn, return_counts=True)
            doubted += find_strays(*sample).any() or zero_may_mean_unrated(*sample)
    assert doubted <= (2 if size < 100 else 0)


@pytest.mark.parametrize(
    "rows",
    [
        dict.fromkeys(range(1, 11), 42) | {0: 580},
        STARS | {0: 300},
        HALF_STARS | {0: 900},
        TENS | {0: 1200},
        {0: 12, 7: 90, 8: 200, 9: 100},
    ],
)
def test_a_heap_of_zeros_is_in_doubt(rows):
    assert zero_may_mean_unrated(*histogram(rows))
