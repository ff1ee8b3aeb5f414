"""A tested list per cohort, with titles, so that a report shows what the figures stand for."""

import pandas as pd

from recsys.columns import ITEM, RANK, TITLE, USER
from recsys.data.index import Index
from recsys.evaluation.measuring import COHORT
from recsys.publish.report.pages import Sample


def sample_lists(label: str, rows: pd.DataFrame, index: Index) -> list[Sample]:
    samples = []
    for row in rows.drop_duplicates(COHORT).to_dict("records"):
        listed = row["items"] >= 0
        items = index.items.select([ITEM, TITLE]).take(row["items"][listed]).to_pandas().fillna("")
        items.insert(0, RANK, range(1, len(items) + 1))
        items["chosen next"] = ["yes" if hit else "" for hit in row["hits"][listed]]
        samples.append(Sample(f"{label}, for the {row[COHORT]} user {row[USER]}", items))
    return samples
