"""Decide whether a finished run may replace the live one.

Only recorded figures are compared, so the live model is never scored on data it trained on.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recsys.metrics.statistics import Comparison
from recsys.pipeline.record import NetworkHealth, Record

SHRUNK_BELOW = 0.7
MIN_ROWS_LOST = 5
STALE_AFTER_DAYS = 3
STALE_AFTER_USUAL_GAPS = 2
YOUNG_DAYS = 28
STALE_AFTER_DAYS_IF_YOUNG = 14
VOLUME_DAYS = (3, 7, 14)
VOLUME_BASELINE_DAYS = 56
VOLUME_LOST_BELOW = 0.2
MIN_USUAL_VOLUME = 50
STEADY_WITHIN = 3
OVERLAP_LOST_BELOW = 0.5
SAME_LISTS_ABOVE = 0.9
VARIED_LISTS_BELOW = 0.7
LEAD_LOST_BELOW = 1 / 3
MIN_VALIDATION_USERS = 30
_MEASURES = {"ndcg_existing": "existing users", "ndcg_new": "new users", "rmse": "ratings"}


@dataclass(frozen=True)
class Verdict:
    refusals: list[str]
    warnings: list[str]


def judge(run: Record, live: Record | None) -> Verdict:
    """With nothing live to protect, only broken output is refused, and doubts are warnings."""
    broken = list(broken_output(run))
    doubts = [doubt for name, now in run.networks.items() for doubt in _freshness(name, now)]
    if live is None:
        doubts += [
            f"{name} shares no user with the interactions. Check its ids, or give a `user_map`."
            for name, now in run.networks.items()
            if now.overlap == 0
        ]
        return Verdict(broken, doubts + list(_validation(run, {})))
    doubts += [*_changed_inputs(run, live), *_changed_lists(run, live)]
    return Verdict(broken + doubts + list(_validation(run, live.validation)), [])


def broken_output(run: Record) -> Iterator[str]:
    if run.failure:
        yield run.failure
    if run.lists and run.lists.not_finite:
        yield f"{run.lists.not_finite:,} scores are not finite."
    if run.lists and run.lists.missing_users:
        yield f"{run.lists.missing_users:,} users have no list."


def _freshness(name: str, network: NetworkHealth) -> Iterator[str]:
    """Against the input's own past year, so that its weekends and recesses are not alarms."""
    daily = np.array(network.daily_rows)
    if not len(daily):
        return
    active = np.flatnonzero(daily)
    idle = active[0] if len(active) else len(daily)
    usual = int(np.diff(active).max(initial=1)) - 1
    is_young = len(active) and active[-1] - idle < YOUNG_DAYS  # it has not shown its gaps yet
    if idle > max(
        STALE_AFTER_DAYS_IF_YOUNG if is_young else STALE_AFTER_DAYS,
        STALE_AFTER_USUAL_GAPS * (usual + 1),
    ):
        yield f"{name} is stale: no row for {idle} days, where its longest gap was {usual}."
        return
    past = daily[max(VOLUME_DAYS) : active[-1]]
    if len(past) < VOLUME_BASELINE_DAYS:
        return
    for days in VOLUME_DAYS:
        stretches, recent = np.convolve(past, np.ones(days, int), "valid"), daily[:days].sum()
        lowest = stretches.min()
        # An input that has had deep lulls can have deeper ones.
        steadiness = min(1, STEADY_WITHIN * lowest / max(np.median(stretches), 1))
        if lowest >= MIN_USUAL_VOLUME and recent < VOLUME_LOST_BELOW * steadiness * lowest:
            yield (
                f"{name} lost its usual volume: {recent:,} rows in the last {days} days, "
                f"where its quietest {days} days had {lowest:,}."
            )
            return


def _changed_inputs(run: Record, live: Record) -> Iterator[str]:
    sizes = [(name, run.sizes[name], live.sizes[name]) for name in ("users", "items")]
    for name in run.networks.keys() & live.networks.keys():
        now, before = run.networks[name], live.networks[name]
        sizes.append((name, now.rows, before.rows))
        if now.overlap is not None and now.overlap < OVERLAP_LOST_BELOW * (before.overlap or 0):
            yield (
                f"The overlap with {name} collapsed: it has {now.overlap:.0%} of the target "
                f"network's users, down from {before.overlap:.0%}."
            )
    for name, count, earlier in sorted(sizes):
        if count < SHRUNK_BELOW * earlier and earlier - count >= MIN_ROWS_LOST:
            yield f"The count of {name} shrank sharply, from {earlier:,} to {count:,}."


def _changed_lists(run: Record, live: Record) -> Iterator[str]:
    if not (run.lists and live.lists):
        return
    if run.lists.sameness > SAME_LISTS_ABOVE and live.lists.sameness < VARIED_LISTS_BELOW:
        yield (
            f"Nearly everyone gets the same list: a few items take {run.lists.sameness:.0%} of "
            f"all places, up from {live.lists.sameness:.0%}."
        )


def _validation(run: Record, live: dict[str, Comparison]) -> Iterator[str]:
    for name, now in run.validation.items():
        if now.users < MIN_VALIDATION_USERS:
            continue
        baseline = "item means" if name == "rmse" else "popularity"
        figures = f"{now.model:.3f} ({baseline}: {now.baseline:.3f})"
        said = f"Validation for {_MEASURES[name]} gave {figures}"
        _, best_lead = _lead(name, now)
        before = live.get(name)
        worst_before, best_before = _lead(name, before) if before else (0.0, 0.0)
        # If the live run trails too, keeping its older lists would help nobody.
        if best_lead < 0 <= best_before:
            yield f"{said}, which is significantly worse."
        elif before and worst_before > 0 and best_lead < LEAD_LOST_BELOW * worst_before:
            yield f"{said}, far from the live run's {before.model:.3f} ({before.baseline:.3f})."
        elif before and best_before < 0 and best_lead < worst_before / LEAD_LOST_BELOW:
            yield f"{said}, even further behind than the live run."


def _lead(name: str, comparison: Comparison) -> tuple[float, float]:
    """The interval of the lead over the baseline, where more is better."""
    gap = comparison.difference
    return (-gap.high, -gap.low) if name == "rmse" else (gap.low, gap.high)
