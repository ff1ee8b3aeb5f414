"""The Congress data without the `new` cohort's sponsorships, and a model's NDCG@10 on it."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from recsys.config.job import Config
from recsys.config.loading import load_config
from recsys.metrics import accuracy
from recsys.serving.named_list import ROW
from recsys.serving.recommender import Recommender
from recsys.storage import Place

CONF = Path(__file__).parents[1] / "conf" / "congress.yaml"
FILES = {"items": "bills.csv.gz", "sources.twitter": "tweets.csv.gz"}
LONG_LIST = 400


class Congress:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self.scratch = folder.resolve(), scratch
        self.signed = pd.read_csv(folder / "sponsorships.csv.gz")
        self.cohort = pd.read_csv(folder / "members.csv", index_col="member_id")["cohort"]
        is_new = self.signed["member_id"].map(self.cohort) == "new"
        self.signed[~is_new].to_csv(scratch / "sponsorships.csv", index=False)

    def config(self, workspace: str, *overrides: str) -> Config:
        paths = [f"inputs.{key}.path={self.folder / name}" for key, name in FILES.items()]
        paths.append(f"inputs.interactions.path={self.scratch / 'sponsorships.csv'}")
        place = f"workspace={self.scratch / workspace}"
        return load_config(CONF, [place, "inputs.users=null", *paths, *overrides])

    def ndcg(self, model: Place, as_of: date) -> dict[str, float]:
        """By cohort, on the next 14 days. What a new member had signed is dropped from the list."""
        recommender, signed = Recommender(model), self.signed
        index, earlier = recommender.index, signed["date"] < str(as_of)
        had = signed[earlier].groupby("member_id")["bill_id"].agg(set)
        listable = np.array(index.items["item"])[index.listable]
        later = signed[~earlier & (signed["date"] < str(as_of + timedelta(days=14)))]
        chosen = later[later["bill_id"].isin(listable)].groupby("member_id")["bill_id"].agg(set)
        users = recommender.artifact.state.users(index.user_numbers(chosen.index.tolist()))
        lists = pd.concat(table.to_pandas() for table in recommender.lists(users, LONG_LIST))
        values = {}
        for member, (_, rows) in zip(chosen.index, lists.groupby(ROW), strict=True):
            top = rows["item"][~rows["item"].isin(had.get(member, []))][:10]
            hits = top.isin(chosen[member]).to_numpy()[None]
            values[member] = accuracy.ndcg(hits, np.array([len(chosen[member])]))[0]
        return pd.Series(values).groupby(self.cohort).mean().to_dict()
