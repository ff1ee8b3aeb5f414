"""Lay an evaluation's summary out as tables, for the report and the terminal alike."""

from collections.abc import Iterator
from dataclasses import dataclass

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
}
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
    return f"{word} {row['best_baseline']}: {row['difference']:+.4f} ({low:+.4f} to {high:+.4f})"


def as_text(section: Section, names: dict[str, str]) -> pd.DataFrame:
    """A row per model: every mean, the main metric's interval, and its verdict."""
    leading = section.leading.set_index("model", drop=False)
    means = section.rows.pivot(index="model", columns="metric", values="mean")
    table = means.loc[leading.index, section.rows["metric"].unique()].map("{:.4f}".format)
    table = table.replace("nan", "").rename(columns=names)
    table.insert(1, "95%", [f"{row.low:.3f}–{row.high:.3f}" for row in leading.itertuples()])
    return table.assign(verdict=leading.apply(verdict, axis=1)).reset_index()
