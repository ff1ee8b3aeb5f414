"""Read a run's tables without Spark."""

import pandas as pd
import pyarrow.dataset as ds

from recsys import columns as c
from recsys.data.index import ITEMS_FILE
from recsys.errors import InputError
from recsys.publish.report.pages import Sample
from recsys.storage import parquet_dataset, read_table
from recsys.workspace.run import Run

SAMPLES_PER_BASIS = 2
_WHO = {
    "history": "From their history, for the existing user",
    "source": "From their activity elsewhere, for the new user",
    "popular": "What is popular, for the user",
}
_WHY_ABSENT = {
    c.RECOMMENDATIONS: "ranking.model was none",
    c.ITEM_TOPICS: "no input had text",
    c.SIMILAR_ITEMS: "it did not finish",
}


def open_table(run: Run, name: str) -> ds.Dataset:
    if not run.table(name).exists():
        raise InputError(f"Run {run.id} has no {name} table, because {_WHY_ABSENT[name]}.")
    return parquet_dataset(run.table(name))


def titles(run: Run) -> dict[str, str | None]:
    items = read_table(run.model / ITEMS_FILE, [c.ITEM, c.TITLE])
    return dict(zip(items[c.ITEM].to_pylist(), items[c.TITLE].to_pylist(), strict=True))


def lists_of(run: Run, users: list[str]) -> pd.DataFrame:
    """Their rows of the recommendations table in order, with titles."""
    rows = open_table(run, c.RECOMMENDATIONS).to_table(filter=ds.field(c.USER).isin(users))
    lists = rows.to_pandas().sort_values([c.USER, c.RANK], ignore_index=True)
    return lists.assign(**{c.TITLE: lists[c.ITEM].map(titles(run)).fillna("")})


def sample_lists(run: Run, per_basis: int = SAMPLES_PER_BASIS) -> list[Sample]:
    """A few users' lists for each basis."""
    if not (run.record.lists and run.record.lists.users):
        return []
    table, samples = open_table(run, c.RECOMMENDATIONS), []
    for basis in sorted(run.record.lists.by_basis):
        firsts = (ds.field(c.BASIS) == basis) & (ds.field(c.RANK) == 1)
        samples += table.head(per_basis, [c.USER], firsts)[c.USER].to_pylist()
    lists = lists_of(run, samples)
    return [as_sample(lists[lists[c.USER] == user]) for user in samples]


def as_sample(rows: pd.DataFrame) -> Sample:
    """One user's rows, as people read them."""
    user, basis = rows.iloc[0][[c.USER, c.BASIS]]
    shown = [c.RANK, c.ITEM, c.TITLE, c.PREDICTED_RATING, c.REASON]
    return Sample(f"{_WHO[basis]} {user}", rows.filter(shown).round(1))
