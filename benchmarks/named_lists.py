"""Several lists from one run on the retail log: their quality, their cost, and a refresh's.

Everything goes through `recsys run`, `refresh` and `export`. Run it on an idle machine. The log has
no categories, so shelves go by the last word of a title.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd
from baskets import recsys
from lists import config_of, markdown, parsed

from recsys.metrics import accuracy
from recsys.storage import remove_tree

K = 10
LISTS = {
    "home": {"repeats": "allow"},
    "fresh": {"repeats": "never"},
    "again": {"repeats": "only"},
    "aisles": {"per": "category", "shelves": 3, "top_n": 6},
}
# `feedback.had`, and the lists.
NIGHTS = {
    "Repeats alone": ("[]", []),
    "First purchases alone": ("null", []),
    "Two lists": ("[]", ["home", "fresh"]),
    "Four lists": ("[]", list(LISTS)),
    "Four lists, `had` unset": ("null", list(LISTS)),
}


class Retail:
    def __init__(self, arguments: argparse.Namespace) -> None:
        config, self.work = config_of("retail", arguments), arguments.work.resolve()
        self.day = config.evaluation.dates[-1 - arguments.back]
        self.items = pd.read_parquet(config.inputs.items.path)
        self.items["category"] = self.items["title"].str.split().str[-1]
        events = pd.read_parquet(config.inputs.interactions.path).astype({"user": str, "item": str})
        since = events["time"] - pd.Timestamp(self.day)
        before = events[since < pd.Timedelta(0)]
        later = events[since.between(pd.Timedelta(0), str(config.evaluation.window), "left")]
        later = later[later["user"].isin(before["user"]) & later["item"].isin(before["item"])]
        self.chosen = later[["user", "item"]].drop_duplicates()
        is_repeat = pd.MultiIndex.from_frame(self.chosen).isin(pairs_of(before))
        self.first_purchases, self.settings = self.chosen[~is_repeat], arguments.set

    def stock(self, sold_out: int) -> None:
        items = self.items.assign(stock=np.arange(len(self.items)) >= sold_out)
        items.to_parquet(self.work / "items.parquet")

    def seconds(self, verb: str, had: str, names: list[str], *options: object) -> float:
        settings = [
            "workspace=named-lists",
            f"feedback.had={had}",
            f"inputs.items.path={self.work / 'items.parquet'}",
            "inputs.items.columns.attributes={category: {column: category, learn: false},"
            " stock: {column: stock, learn: false}}",
            "rules.only={stock: true}",
            f"lists={json.dumps({name: LISTS[name] for name in names})}",
            *self.settings,
        ]
        started = time.monotonic()
        overrides = (word for each in settings for word in ("--set", each))
        recsys(verb, self.work / "retail.yaml", *options, *overrides)
        return time.monotonic() - started

    def night(self, had: str, names: list[str]) -> dict[str, float]:
        remove_tree(self.work / "named-lists")
        self.stock(0)
        found = {"Night, s": self.seconds("run", had, names, "--as-of", self.day)}
        self.seconds("export", had, names, "--table", "lists", "--to", self.work / "lists.parquet")
        rows = pd.read_parquet(self.work / "lists.parquet")
        rows["list"] = rows["list"].replace("recommendations", "home" if had == "[]" else "fresh")
        for name, truth in [("home", self.chosen), ("fresh", self.first_purchases)]:
            if len(own := rows[rows["list"] == name]):
                found[f"`{name}`"] = ndcg(own, truth)
        self.stock(50)
        return found | {"Refresh, s": self.seconds("refresh", had, names)}


def pairs_of(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(rows[["user", "item"]])


def ndcg(rows: pd.DataFrame, truth: pd.DataFrame) -> float:
    sizes = truth.groupby("user").size()
    found, hits = rows[pairs_of(rows).isin(pairs_of(truth))], np.zeros((len(sizes), K), bool)
    hits[sizes.index.get_indexer(found["user"]), found["rank"] - 1] = True
    return float(accuracy.ndcg(hits, sizes.to_numpy()).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", nargs="+", default=list(NIGHTS), choices=list(NIGHTS))
    parser.add_argument("--rounds", type=int, default=2, help="the table has the medians")
    parser.add_argument("--back", type=int, default=0, help="dates before the config's last one")
    arguments = parsed(parser)
    retail = Retail(arguments)
    found = [
        {"Run": label} | retail.night(*NIGHTS[label])
        for _ in range(arguments.rounds)
        for label in arguments.nights
    ]
    table = pd.DataFrame(found).groupby("Run", sort=False).median()
    table["Refresh / night"] = table["Refresh, s"] / table["Night, s"]
    cells = table.map("{:.3g}".format).replace("nan", "").reset_index()
    print(markdown(cells.to_dict("records")))


if __name__ == "__main__":
    main()
