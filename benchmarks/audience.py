"""How well `recsys audience` finds an item's later buyers, against the most active users.

For each log it runs the night as of an evaluation date, and asks for the audiences of a random
sample of the items that at least three known users went on to buy. Prints one Markdown table.
"""

import argparse
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
from lists import config_of, markdown, parsed

from recsys.api import Crossloop
from recsys.errors import CrossloopError
from recsys.metrics import accuracy
from recsys.metrics.statistics import compare

LOGS = ["retail", "retail-new", "grocery"]
MIN_BUYERS = 3
OURS = "`audience`"


def measure(log: str, arguments: argparse.Namespace) -> list[dict[str, str]]:
    config, top = config_of(log, arguments), arguments.top
    if len(config.evaluation.dates) <= arguments.back or not config.evaluation.window:
        sys.exit(f"{log} needs evaluation.window, and more evaluation.dates than --back.")
    day = sorted(config.evaluation.dates)[-1 - arguments.back]
    window, loop = config.evaluation.window.after(day) - day, Crossloop(config)
    loop.run(day)
    events = pd.read_parquet(config.inputs.interactions.path, columns=["user", "item", "time"])
    events = events.astype({"user": str, "item": str})
    since = pd.to_datetime(events["time"], utc=True) - pd.Timestamp(day, tz="UTC")
    past, later = events[since < timedelta()], events[since.between(timedelta(), window, "left")]
    recent = events[since.between(-window, timedelta(), "left")]
    activity = past["user"].value_counts()
    lately = recent["user"].value_counts().reindex(activity.index, fill_value=0)
    peers = {
        "Most events": activity.index,
        "Most recent events": lately.sort_values(ascending=False, kind="stable").index,
    }
    had, repeats = past.groupby("item")["user"].agg(set), config.feedback.had is not None
    buyers = later[later["user"].isin(activity.index)].groupby("item")["user"].agg(set)
    barred = {item: set() if repeats else had[item] for item in had.index}
    wanted = {item: buyers[item] - barred[item] for item in buyers.index.intersection(had.index)}
    items = sorted(item for item, users in wanted.items() if len(users) >= MIN_BUYERS)
    items = np.random.default_rng(0).permutation(items)[: arguments.items].tolist()

    def hits(item: str, users: pd.Index) -> np.ndarray:
        found = users[~users.isin(barred[item])][:top].isin(wanted[item])
        return np.pad(found, (0, top - len(found)))

    found = {OURS: [hits(item, pd.Index(loop.audience(item, top)["user"])) for item in items]}
    found |= {name: [hits(item, users) for item in items] for name, users in peers.items()}
    if repeats:
        own = past.groupby(["item", "user"]).size()
        found["Its own buyers, then most events"] = [
            hits(
                item,
                own[item].reindex(activity.index).sort_values(ascending=False, kind="stable").index,
            )
            for item in items
        ]
    sizes = np.array([len(wanted[item]) for item in items])
    ndcg = {name: accuracy.ndcg(np.array(each), sizes) for name, each in found.items()}
    return [
        {
            "Log": f"{log}, {day}, {len(items)} items" if name == OURS else "",
            "Users by": name,
            f"Buyers in the top {top}": f"{np.mean(found[name]):.1%}",
            f"NDCG@{top}": f"{ndcg[name].mean():.3f}",
            "Lead of `audience`": "" if name == OURS else lead(ndcg[OURS], ndcg[name]),
        }
        for name in found
    ]


def lead(ours: np.ndarray, theirs: np.ndarray) -> str:
    """With its 95% interval, paired over items."""
    gap = compare(ours, theirs, np.arange(len(ours))).difference
    return f"{gap.mean:+.3f} ({gap.low:+.3f} to {gap.high:+.3f})".replace("-", "−")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", nargs="+", default=LOGS, help="names in conf/, or config files")
    parser.add_argument("--back", type=int, default=0, help="evaluation dates before the last")
    parser.add_argument("--items", type=int, default=100, help="how many to sample")
    parser.add_argument("--top", type=int, default=100, help="users in an audience")
    arguments = parsed(parser)
    print(markdown([row for log in arguments.logs for row in measure(log, arguments)]))


if __name__ == "__main__":
    try:
        main()
    except CrossloopError as error:
        sys.exit(str(error))
