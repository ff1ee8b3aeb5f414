"""Tell from how often each rating is given whether some are no part of the scale.

All functions take `values` in rising order, and the `counts` of their rows.
"""

import numpy as np

USUAL_TOPS = (1, 5, 10, 100)
RARE_SHARE = 0.05
MAX_CODES = 3
MANY_ROWS = 50
# How many times fewer rows than the grade before it make a value a stray. Real scales taper.
CLIFF, CLIFF_AFTER_USUAL_TOP = 50, 10
ROWS_OF_A_GRADE = 10
"""The next value past a cliff is a rare grade if it has this many, and no slip."""
MANY_GRADES = 8
SLIP_SHARE = 0.005
ZERO_SPIKE = 4
HIGH_SHARE = 0.45
LOW_GRADES = 0.3


def find_strays(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of the values that lie off either end of the scale that the others make."""
    start, end = 0, len(values)
    while True:
        rest = values[start:end], counts[start:end]
        if above := _count_above(*rest):
            end -= above
        elif below := _count_below(*rest):
            start += below
        else:
            return ~np.isin(np.arange(len(values)), range(start, end))


def zero_may_mean_unrated(values: np.ndarray, counts: np.ndarray) -> bool:
    """Zeros far outnumber the low grades beside them, while the other ratings lean high."""
    if len(values) < 3 or values[0] != 0:
        return False
    grades, rows, top = values[1:], counts[1:], values[-1]
    step = np.diff(grades).min()
    low = rows[grades <= max(LOW_GRADES * top, step)].sum()
    leans_high = rows[grades > top / 2].sum() > HIGH_SHARE * rows.sum()
    return bool(top > 2 * step and leans_high and counts[0] > ZERO_SPIKE * (low + 1))


def _count_above(values: np.ndarray, counts: np.ndarray) -> int:
    tail_rows = np.cumsum(counts[::-1])[::-1]
    few_values = np.arange(len(values), 0, -1) <= MAX_CODES
    for cut in np.flatnonzero((tail_rows <= RARE_SHARE * counts.sum()) | few_values)[::-1]:
        if cut and (_after_a_hole(values, counts, cut) or _after_a_cliff(values, counts, cut)):
            return int(len(values) - cut)
    return 0


def _after_a_hole(values: np.ndarray, counts: np.ndarray, cut: int) -> bool:
    """Such as 9 on a scale of 1 to 5: a few slips, or a code that may be in many rows."""
    gap, reach = values[cut] - values[cut - 1], max(abs(values[cut - 1]), 1)
    if gap < reach / 2 or gap <= 2 * (np.median(np.diff(values[:cut])) if cut > 1 else 1):
        return False
    total, share = counts.sum(), counts[cut:].sum() / counts.sum()
    is_code = cut > 1 and values[-1] not in USUAL_TOPS and total >= MANY_ROWS
    is_far = gap > 3 * reach and values[-1] > 10 and share <= 0.25
    return bool(share <= RARE_SHARE or is_code or is_far)


def _after_a_cliff(values: np.ndarray, counts: np.ndarray, cut: int) -> bool:
    """Such as one 6 after hundreds of 5s."""
    if cut == 1:
        return False
    top, rows = values[cut - 1], counts[cut:].sum()
    is_next = values[cut] - top <= 1.5 * np.median(np.diff(values[:cut]))
    if (is_next and counts[cut] >= ROWS_OF_A_GRADE) or (
        values[-1] in USUAL_TOPS and (is_next or cut < len(values) - 1)
    ):
        return False
    is_a_step = 0 < top <= 0.995 * values[cut]  # and not the half-filled end of a continuous scale
    if is_a_step and rows * CLIFF <= counts[cut - 1]:
        return True
    usual = next((each for each in USUAL_TOPS if top <= each < values[cut]), None)
    if usual is None:
        return False
    # On a fine scale few rows have the top itself, so a clear step beyond it is set against a band.
    band = 0.2 * usual if values[cut] >= 1.05 * usual else 0
    at_top = counts[:cut][(values[:cut] > usual - band) | (values[:cut] == usual)].sum()
    return bool(rows * CLIFF_AFTER_USUAL_TOP <= at_top)


def _count_below(values: np.ndarray, counts: np.ndarray) -> int:
    """A low grade above 0 may be rare, since many scales are hardly used there."""
    top, total = values[-1], counts.sum()
    is_slip = counts[0] <= SLIP_SHARE * total and counts[0] < ROWS_OF_A_GRADE
    if is_slip and len(values) > MANY_GRADES and values[1] - values[0] > top - values[1]:
        return 1  # such as one 9 among scores of 80 to 100
    if len(values) < 3 or values[0] > 0:
        return 0
    if values[0] < 0 and -values[0] > top:
        # Beyond the mirror image of the top, as -99 is on a scale of -10 to 10.
        mirrored = -values[::-1], counts[::-1]
        for below in range(1, min(MAX_CODES, len(values) - 2) + 1):
            if _after_a_hole(*mirrored, len(values) - below):
                return below
    below = max(int((values < 0).sum()), 1)
    if below > len(values) - 2:
        return 0
    rows, first, gap = counts[:below].sum(), values[below], values[below] - values[below - 1]
    is_cliff = first <= 1 and rows * CLIFF <= counts[below] and rows < ROWS_OF_A_GRADE
    if values[0] == 0:
        is_lone = is_slip and first <= 1 and rows * CLIFF_AFTER_USUAL_TOP <= counts[below]
        return int(is_cliff or is_lone)
    is_code = below == 1 and ((values[0] == -1 and top >= 4) or -values[0] > top + 1)
    is_hole = gap >= top / 4 and gap > 2 * np.median(np.diff(values[below:]))
    return below if is_cliff or is_code or (is_hole and rows <= RARE_SHARE * total) else 0
