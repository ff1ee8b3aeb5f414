"""From measured rows to a table of means, intervals and comparisons with the best baseline."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recsys.columns import USER
from recsys.evaluation import measuring
from recsys.evaluation.measuring import COHORT, EXISTING, NEW
from recsys.metrics.statistics import compare, estimate

MODEL, SPLIT, SEED = "model", "split", "seed"
ACCURACY_METRICS = ["ndcg", "hr", "recall", "mrr"]
LIST_METRICS = [*ACCURACY_METRICS, "auc", "novelty", "diversity", "coverage"]
RATING_METRICS = ["rmse", "mae"]
COLUMNS = [
    *(COHORT, MODEL, "metric", "mean", "low", "high", "users", "cases"),
    *("best_baseline", "difference", "difference_low", "difference_high"),
]


def summarise(
    rows: pd.DataFrame,
    baselines: Collection[str],
    metrics: Sequence[str] = (*LIST_METRICS, *RATING_METRICS),
) -> pd.DataFrame:
    """A row of COLUMNS per cohort, metric and model. A case is one tested list or rating.

    Seeds are averaged per case first. `rmse` comes in as squared errors.
    """
    metrics = [name for name in metrics if name in rows]
    keys = [COHORT, MODEL, SPLIT, USER, "case"]
    numbered = rows.assign(case=rows.groupby([MODEL, SPLIT, SEED, USER]).cumcount())
    cases = numbered.groupby(keys, sort=False)[metrics].mean()
    summary = [
        {COHORT: cohort, "metric": metric, **row}
        for cohort in (EXISTING, NEW)
        if cohort in set(rows[COHORT])
        for metric in metrics
        for row in _by_model(cases[metric].xs(cohort, level=COHORT).dropna(), metric, baselines)
    ]
    return pd.DataFrame(summary, columns=COLUMNS)


def breakdown(rows: pd.DataFrame, baselines: Collection[str]) -> pd.DataFrame:
    """As `summarise`, for parts of the users and of the hits. Repeats only if any was chosen."""
    has_repeats = measuring.REPEATS in rows and rows[measuring.REPEATS].notna().any()
    repeats = [measuring.REPEATS, measuring.FIRST, measuring.REPEAT_SHARE] if has_repeats else []
    metrics = [measuring.LIGHT, measuring.HEAVY, *repeats, measuring.CANDIDATE_RECALL]
    return summarise(rows, baselines, metrics)


def against(
    rows: pd.DataFrame, models: Collection[str], other: str, metrics: Sequence[str]
) -> pd.DataFrame:
    """As `summarise`, with each of the `models` paired with `other`."""
    found = summarise(rows[rows[MODEL].isin([*models, other])], [other], metrics)
    return found[found["best_baseline"] == other].reset_index(drop=True)


def by_split(rows: pd.DataFrame) -> pd.DataFrame:
    """NDCG or RMSE for each cohort, model and split, to show whether a lead is steady."""
    metrics = [name for name in ("ndcg", "rmse") if name in rows]
    means = rows.groupby([COHORT, MODEL, SPLIT], sort=False)[metrics].mean()
    if "rmse" in means:
        means["rmse"] = np.sqrt(means["rmse"])
    return means.reset_index().melt([COHORT, MODEL, SPLIT], var_name="metric").dropna()


def _by_model(
    cases: pd.Series, metric: str, baselines: Collection[str]
) -> Iterator[dict[str, Any]]:
    root = metric == "rmse"
    values = {str(model): part.droplevel(MODEL) for model, part in cases.groupby(MODEL, sort=False)}
    sign = -1 if metric in RATING_METRICS else 1
    for model, own in values.items():
        users = own.index.get_level_values(USER)
        row = {MODEL: model, "users": users.nunique(), "cases": len(own)}
        if metric == "coverage":  # a property of all lists together, with no interval
            yield row | {"mean": own.groupby(SPLIT).mean().mean()}
            continue
        row |= vars(estimate(own.to_numpy(), pd.factorize(users)[0], root))
        rivals = [name for name in values if name in baselines and name != model]
        if rivals:
            best = max(rivals, key=lambda name: sign * values[name].mean())
            ours, theirs = own.align(values[best], join="inner")
            paired = pd.factorize(ours.index.get_level_values(USER))[0]
            gap = compare(ours.to_numpy(), theirs.to_numpy(), paired, root).difference
            row |= {"best_baseline": best, "difference": gap.mean}
            row |= {"difference_low": gap.low, "difference_high": gap.high}
        yield row
