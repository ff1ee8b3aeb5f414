"""Do the models still lead their baselines? Only recorded figures are compared, so the live model
is never scored on data that it trained on.
"""

from collections.abc import Iterator

from recsys.metrics.statistics import Comparison, Estimate
from recsys.workspace.run import Record

MIN_USERS = 30
FEW_USERS = 10
LEAD_LOST_BELOW = 1 / 3
NDCG_LOST_ABOVE = 0.3
RMSE_GAINED_ABOVE = 0.02
_MEASURES = {"ndcg_existing": "existing users", "ndcg_new": "new users", "rmse": "ratings"}
_FIX = "Look at the newest events, and at any change to the model's settings."


def trails_baseline(run: Record) -> Iterator[str]:
    for name, now in _telling(run).items():
        if now.users >= MIN_USERS and _lead(name, now)[1] < 0:
            yield f"{_said(name, now)}, which is significantly worse."


def worse_than_before(run: Record, references: list[Record]) -> Iterator[str]:
    """`references` has the live run first. Any one of them may have had a lucky night.

    Lists are not judged on the night that the horizon changes: the windows differ in length.
    """
    live, telling = references[0], _telling(run)
    if not run.has_horizon_of(live):
        telling = {name: each for name, each in telling.items() if name == "rmse"}
    for name, before in _comparable(live, run).items():
        users = run.validation[name].users if name in run.validation else 0
        has_dwindled = before.users >= MIN_USERS and users < min(MIN_USERS, before.users / 2)
        has_gone = not users and before.users >= FEW_USERS and name in _telling(live)
        if (has_dwindled or has_gone) and _is_due(name, run):
            yield (
                f"Validation for {_MEASURES[name]} has {users:,} users, where the live run had "
                f"{before.users:,}, so the model is unchecked. Check `training.validation`, and "
                "that users still come back in the newest events."
            )
    for name, now in telling.items():
        earlier = [each.validation[name] for each in references if name in _comparable(each, run)]
        if now.users < (FEW_USERS if earlier else MIN_USERS):
            continue
        if not earlier and _has_fallen(name, now, _level(now)):
            yield f"{_said(name, now)}, which is significantly worse. {_FIX}"
        elif earlier and all(_has_fallen(name, now, before) for before in earlier):
            then = f"{earlier[0].model:.3f} ({earlier[0].baseline:.3f})"
            yield f"{_said(name, now)}, far from the live run's {then}. {_FIX}"


def _telling(run: Record) -> dict[str, Comparison]:
    """One kind of popularity against another says nothing about a night."""
    is_personal = run.lists and set(run.lists.by_basis) != {"popular"}
    return {name: each for name, each in run.validation.items() if is_personal or name == "rmse"}


def _comparable(earlier: Record, run: Record) -> dict[str, Comparison]:
    """The new users of 0.1.0's validation were known to the model."""
    unlike = {"ndcg_new"} if earlier.is_from_first_release else set()
    if not run.has_horizon_of(earlier):
        unlike = {"ndcg_new", "ndcg_existing"}
    return {name: each for name, each in earlier.validation.items() if name not in unlike}


def _is_due(name: str, run: Record) -> bool:
    """Whether the config still has what that figure is about."""
    if name == "rmse":
        return "rating" in run.parameters
    return "ranking" in run.parameters and (name != "ndcg_new" or len(run.domains) > 1)


def _has_fallen(name: str, now: Comparison, before: Comparison) -> bool:
    """By more than chance, and by enough to matter."""
    (_, best), (worst_before, _) = _lead(name, now), _lead(name, before)
    if worst_before >= 0:
        is_significant = best < LEAD_LOST_BELOW * worst_before
    elif _lead(name, before)[1] >= 0:
        is_significant = best < 0
    else:  # if it trailed too, keeping its older lists helps only against a far wider gap
        is_significant = best < worst_before / LEAD_LOST_BELOW
    # On a night when only the baseline got lucky, the model is no worse than the live one.
    changes = (now.model / max(before.model, 1e-9), _ratio(now) / max(_ratio(before), 1e-9))
    if name == "rmse":
        return is_significant and min(changes) > 1 + RMSE_GAINED_ABOVE
    return is_significant and max(changes) < 1 - NDCG_LOST_ABOVE


def _ratio(comparison: Comparison) -> float:
    return comparison.model / max(comparison.baseline, 1e-9)


def _level(now: Comparison) -> Comparison:
    """A run that was exactly as good as the baseline."""
    return Comparison(now.baseline, now.baseline, Estimate(0, 0, 0), now.users)


def _lead(name: str, comparison: Comparison) -> tuple[float, float]:
    """The interval of the lead over the baseline, where more is better."""
    gap = comparison.difference
    return (-gap.high, -gap.low) if name == "rmse" else (gap.low, gap.high)


def _said(name: str, now: Comparison) -> str:
    baseline = "item means" if name == "rmse" else "popularity"
    return f"Validation for {_MEASURES[name]} gave {now.model:.3f} ({baseline}: {now.baseline:.3f})"
