"""In a generated world whose lift is known, the intervals hold it at about their stated rate."""

from math import isnan

import numpy as np
import pytest
from scipy import stats

from recsys.metrics.lift import Tally, difference, lift

WORLDS = 1500
SHAPE = 0.4
"""Of the users' rates, so that a few users have most of the events."""


def counts(random, users, mean):
    return random.poisson(random.gamma(SHAPE, mean / SHAPE, users))


def share_with_any(mean):
    return 1 - (1 + mean / SHAPE) ** -SHAPE


@pytest.mark.parametrize("true_lift", [0, 0.25])
@pytest.mark.parametrize("held_out", [60, 400])
def test_intervals_cover_the_truth_95_times_in_100(true_lift, held_out):
    random, base = np.random.default_rng(0), 0.8
    means = base * (1 + true_lift), base
    covered = []
    for _ in range(WORLDS):
        groups = [Tally.of(counts(random, *each)) for each in [(1500, means[0]), (held_out, base)]]
        found = []
        for estimate, (ours, theirs) in [
            (Tally.mean, means),
            (Tally.rate, map(share_with_any, means)),
        ]:
            model, holdout = map(estimate, groups)
            gap, ratio = difference(model, holdout), lift(model, holdout)
            assert (gap.low > 0, gap.high < 0) == (ratio.low > 0, ratio.high < 0)
            found += [(holdout, theirs), (gap, ours - theirs), (ratio, ours / theirs - 1)]
        covered.append([each.low <= truth <= each.high for each, truth in found])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.02)


def test_parts_add_up_and_the_rate_is_wilsons():
    values = counts(np.random.default_rng(1), 300, 1.0)
    whole = Tally.of(values[:100]) + Tally.of(values[100:])
    assert whole == Tally.of(values)
    wilson = stats.binomtest(whole.active, 300).proportion_ci(method="wilson")
    assert (whole.rate().low, whole.rate().high) == pytest.approx(tuple(wilson))


def test_tiny_and_idle_groups_claim_nothing():
    large, idle, lone = (Tally.of(np.array(each)) for each in ([0, 1, 2] * 50, [0] * 40, [7]))
    assert lone.mean().mean == 7
    assert isnan(lone.mean().low)
    assert isnan(difference(large.mean(), lone.mean()).low)
    assert isnan(lift(large.mean(), lone.mean()).low)
    assert isnan(lift(large.rate(), idle.rate()).mean)
    assert difference(large.rate(), idle.rate()).low > 0
    assert lift(idle.rate(), large.rate()).low == -1
    assert -1 < lift(idle.rate(), large.rate()).high < 0
