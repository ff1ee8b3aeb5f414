"""Lay an evaluation's summary out as tables, for the report and the terminal alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

NAMES = {
    "ndcg": "NDCG@{n}",
    "hr": "HR@{n}",
    "recall": "Recall@{n}",
    "mrr": "MRR@{n}",
    "auc": "AUC",
    "novelty": "Novelty",
    "diversity": "Diversity",
    "coverage": "Coverage",
    "rmse": "RMSE",
    "mae": "MAE",
    "ndcg_light": "Light users",
    "ndcg_heavy": "Heavy users",
    "ndcg_repeats": "Repeats",
    "ndcg_first": "First purchases",
    "repeat_share": "Share of repeats in lists",
}
_CANDIDATE_RECALL = "candidate_recall"
_RATING_METRICS = ["rmse", "mae"]


@dataclass(frozen=True)
class Section:
    """One cohort's lists or ratings. `leading` is its main metric's rows, best first."""

    title: str
    cohort: str
    metric: str
    leading: pd.DataFrame
    rows: pd.DataFrame
    note: str


@dataclass(frozen=True)
class Advice:
    """`row` pairs a model with the nightly ranker, and `lines` are the config that deploys it."""

    row: pd.Series
    lines: str
    loses_new_users: bool

    def __str__(self) -> str:
        doubt = " That lead may be chance." if self.row["difference_low"] <= 0 else ""
        cost = " New users would get what is popular." if self.loses_new_users else ""
        return (
            f"{self.row['model']} is ahead of {self.row['best_baseline']} for existing users: "
            f"{difference(self.row)}.{doubt}{cost} To run it nightly, make this the config's "
            "ranking section:"
        )


def sections(summary: pd.DataFrame, not_serving: list[str]) -> Iterator[Section]:
    of_ratings = summary["metric"].isin(_RATING_METRICS)
    for subject, metric, part in [
        ("Lists", "ndcg", summary[~of_ratings]),
        ("Ratings", "rmse", summary[of_ratings]),
    ]:
        for cohort, rows in part.groupby("cohort", sort=False):
            leading = rows[rows["metric"] == metric].sort_values("mean", ascending=metric == "rmse")
            users, cases = leading["users"].max(), leading["cases"].max()
            title = f"{subject} for {cohort} users: {users:,} users, {cases:,} {subject.lower()}"
            unable = not_serving if (metric, cohort) == ("ndcg", "new") else []
            note = f"Cannot serve new users: {', '.join(unable)}." if unable else ""
            yield Section(title, str(cohort), metric, leading, rows, note)


def verdict(row: pd.Series) -> str:
    """The paired difference from the best other baseline, in words."""
    if pd.isna(row["best_baseline"]):
        return ""
    low, high = row["difference_low"], row["difference_high"]
    better = (low > 0) != (row["metric"] in _RATING_METRICS)
    word = "level with" if low <= 0 <= high else "beats" if better else "trails"
    return f"{word} {row['best_baseline']}: {difference(row)}"


def difference(row: pd.Series) -> str:
    low, high = row["difference_low"], row["difference_high"]
    return f"{row['difference']:+.4f} ({low:+.4f} to {high:+.4f})"


def remarks(
    breakdown: pd.DataFrame,
    against_lists: pd.DataFrame | None,
    tuned: Mapping[str, Mapping[str, Any]],
    names: Mapping[str, str],
) -> Iterator[str]:
    if against_lists is not None:
        for _, row in against_lists[against_lists["metric"] == "ndcg"].iterrows():
            yield f"{names['ndcg']} for {row['cohort']} users, {row['model']} {verdict(row)}."
    for model, rows in breakdown[breakdown["metric"] == _CANDIDATE_RECALL].groupby("model"):
        shares = (f"{row.mean:.0%} for {row.cohort} users" for row in rows.itertuples())
        yield f"Of what users chose, {model}'s candidates held {' and '.join(shares)}."
    for model, settings in tuned.items():
        values = ", ".join(f"{name}: {str(value).lower()}" for name, value in settings.items())
        yield f"{model} was tuned on earlier windows: {values}."


def parts(section: Section, breakdown: pd.DataFrame) -> pd.DataFrame:
    """The breakdown's rows that go under a section. Only existing users' lists have any."""
    is_due = (section.cohort, section.metric) == ("existing", "ndcg")
    own = (breakdown["cohort"] == section.cohort) & (breakdown["metric"] != _CANDIDATE_RECALL)
    return breakdown[own & is_due]


def parts_as_text(section: Section, rows: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """A row per model, in the section's order, with the means of `parts`."""
    return _means(rows, section.leading["model"], names).reset_index()


def as_text(section: Section, names: dict[str, str]) -> pd.DataFrame:
    """A row per model: every mean, the main metric's interval, and its verdict."""
    leading = section.leading.set_index("model", drop=False)
    table = _means(section.rows, section.leading["model"], names)
    table.insert(1, "95%", [f"{row.low:.3f}–{row.high:.3f}" for row in leading.itertuples()])
    return table.assign(verdict=leading.apply(verdict, axis=1)).reset_index()


def _means(rows: pd.DataFrame, models: pd.Series, names: dict[str, str]) -> pd.DataFrame:
    means = rows.pivot(index="model", columns="metric", values="mean")
    table = means.reindex(index=models, columns=rows["metric"].unique()).map("{:.4f}".format)
    return table.replace("nan", "").rename(columns=names)
