"""From a ratings file to top-10 lists under spark-submit, against Spark ALS.

The ratings are ML-1M's, or generated ones in its format. Both jobs get those before a date. A hit
is an item that is new to the user, and that they like after it.

The peers differ in how many items they get per user before the seen ones go:
enough   ten more than the longest history, for everyone
200      200, which leaves heavy users short
again    20, and then five times as many for those who are short, until their lists are full

The longest generated history has about 3,500 rows. MLlib keeps the best of each block of 4,096
items, so `enough` then aggregates most of the 10 billion scores as rows. Give it a --limit.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv
from watching import ROOT, Usage, last_record, stage_times, timed

from recsys.config.loading import load_config
from recsys.generator import Scale
from recsys.generator.demo import write_sample
from recsys.metrics import accuracy
from recsys.metrics.statistics import compare
from recsys.workspace.folder import Workspace

TOP_N = 10
COLUMNS = ["user", "item", "rating", "time"]
USERS, ITEMS, EVENTS, HELD_OUT_DAYS = 100_000, 100_000, 10_000_000, 14
SAMPLE_SECONDS = 3  # sampling memory slows the job
SUBMIT = ["spark-submit", "--driver-memory", "8g"]  # with 4g, Spark ALS can run out
LOCAL = ["spark.driver.host=127.0.0.1", "spark.ui.enabled=false", "spark.sql.shuffle.partitions=4"]
PEERS = {
    "enough": ("Spark ALS", []),
    "200": ("Spark ALS, asked for 200 items", [200]),
    "again": ("Spark ALS, asked again for short lists", [20, 5]),
}


@dataclass(frozen=True)
class Case:
    """`settings` are laid over conf/ml-1m.yaml. `peers` and `rounds` are the options' defaults."""

    ratings: pd.DataFrame
    as_of: date
    settings: list[str]
    peers: list[str]
    rounds: int


def movielens(folder: Path) -> Case:
    file = folder / "ml-1m" / "ratings.dat"
    ratings = pd.read_csv(file, sep=":", header=None, usecols=[0, 2, 4, 6], names=COLUMNS)
    return Case(ratings, date(2002, 6, 1), [], ["enough", "200"], rounds=3)


def generated(folder: Path, share: float) -> Case:
    """The held-out days come on top of EVENTS."""
    days = Scale.days - HELD_OUT_DAYS
    users, items, events = (round(share * n) for n in (USERS, ITEMS, EVENTS * Scale.days / days))
    scale = Scale(users, items, events, posts=0, new_user_share=0)
    conf = write_sample(folder / f"ratings-{users}-users-{items}-items", scale)
    rows = pq.read_table(conf.with_name("generated") / "interactions", columns=COLUMNS)
    numbers = {name: pc.utf8_slice_codeunits(rows[name], 1) for name in ("user", "item")}
    numbers |= {"rating": rows["rating"], "time": rows["time"].cast(pa.timestamp("s", "UTC"))}
    ratings = pa.table({name: each.cast(pa.int64()) for name, each in numbers.items()}).to_pandas()
    as_of = scale.start + timedelta(days=days)
    return Case(ratings, as_of, [f"interval={HELD_OUT_DAYS}d"], ["again"], rounds=1)


def write_ratings(ratings: pd.DataFrame, file: Path) -> None:
    cells = (pa.array(ratings[name]).cast(pa.string()) for name in COLUMNS)
    lines = pa.table({"line": pc.binary_join_element_wise(*cells, "::")})
    csv.write_csv(lines, file, csv.WriteOptions(include_header=False, quoting_style="none"))


def liked_later(seen: pd.DataFrame, later: pd.DataFrame) -> pd.Series:
    """By known user, the known items that they had not had."""
    known = later["user"].isin(seen["user"].unique()) & later["item"].isin(seen["item"].unique())
    pairs = later.loc[known & (later["rating"] >= 3), ["user", "item"]].drop_duplicates()
    new = pairs.merge(seen, how="left").query("rating.isna()")
    return new.groupby("user")["item"].agg(list)


def submitted(*arguments: object, limit: float | None = None) -> Usage:
    settings = [part for setting in LOCAL for part in ("--conf", setting)]
    return timed(*SUBMIT, *settings, *arguments, every=SAMPLE_SECONDS, limit=limit)


def ndcg(table: Path, liked: pd.Series) -> np.ndarray:
    rows = pd.read_parquet(table, columns=["user", "item", "rank"]).astype(int).sort_values("rank")
    lists = rows.groupby("user")["item"].agg(list)
    padded = {user: [*lists.get(user, []), *[-1] * TOP_N][:TOP_N] for user in liked.index}
    hits = [np.isin(padded[user], items) for user, items in liked.items()]
    return accuracy.ndcg(np.array(hits), liked.map(len).to_numpy())


def full_lists(table: Path) -> int:
    return (pd.read_parquet(table, columns=["rank"])["rank"] == TOP_N).sum()


def crossloop(file: Path, folder: Path, as_of: date, settings: list[str]) -> tuple[Usage, Path]:
    """A first night in a new workspace, up to the published table and the registered model."""
    conf = ROOT / "conf" / "ml-1m.yaml"
    overrides = [f"workspace={folder}", f"inputs.interactions.path={file}"]
    overrides += ["inputs.items=null", "rating.model=none", *settings]
    options = [f"--as-of={as_of}", *(f"--set={each}" for each in overrides)]
    usage = submitted(ROOT / "jobs" / "nightly.py", conf, *options)
    print(f"Crossloop: {usage}; stages: {stage_times(last_record(folder))}")
    live = Workspace(load_config(conf, overrides)).require_live()
    return usage, Path(live.table("recommendations"))


def race(case: Case, options: argparse.Namespace, folder: Path) -> None:
    before = case.ratings["time"] < pd.Timestamp(case.as_of).timestamp()
    seen, file = case.ratings[before], folder / "ratings.dat"
    liked, histories = liked_later(seen, case.ratings[~before]), seen["user"].value_counts()
    write_ratings(seen, file)
    print(
        f"{len(seen):,} {'generated ' * bool(options.generated)}ratings of "
        f"{seen['item'].nunique():,} items by {len(histories):,} users, {len(liked):,} of whom are "
        f"tested; the longest history has {histories.max():,}"
    )
    ratios = {peer: [] for peer in options.peers or case.peers}
    for _ in range(options.rounds or case.rounds):
        scratch, settings = Path(tempfile.mkdtemp(dir=folder)), [*case.settings, *options.set]
        ours, lists = crossloop(file, scratch / "workspace", case.as_of, settings)
        our_ndcg, limit = ndcg(lists, liked), options.limit and options.limit * ours.seconds
        print(f"  {full_lists(lists):,} lists are full; NDCG@10: {our_ndcg.mean():.4f}")
        for peer, times in ratios.items():
            (title, asks), lists = PEERS[peer], scratch / f"als-{peer}"
            job = ROOT / "benchmarks" / "peers" / "spark_als_job.py"
            try:
                theirs = submitted(job, file, lists, *asks, limit=limit)
            except subprocess.TimeoutExpired:
                print(f"{title}: stopped after {limit:.1f} s")
                times.append(np.inf)
                continue
            times.append(theirs.seconds / ours.seconds)
            found = compare(our_ndcg, ndcg(lists, liked), liked.index.to_numpy())
            lead = found.difference
            print(
                f"{title}: {theirs}\n  {full_lists(lists):,} lists are full; "
                f"NDCG@10: {found.baseline:.4f}; Crossloop's lead: {lead.mean:.4f} "
                f"({lead.low:.4f} to {lead.high:.4f})"
            )
    for peer, times in ratios.items():
        median, low, high = (
            f"× {each:.2f}" if each < np.inf else f"more than × {options.limit:g}"
            for each in (np.median(times), min(times), max(times))
        )
        spread = f" ({low} to {high})" * (len(times) > 1)
        print(f"{PEERS[peer][0]}: time {median}{spread}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "folder", type=Path, nargs="?", help="holds ml-1m/, or keeps generated data"
    )
    parser.add_argument(
        "--generated",
        type=float,
        nargs="?",
        const=1,
        metavar="SHARE",
        help=f"{EVENTS:,} events, {ITEMS:,} items and {USERS:,} users, or this share of each",
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="enough 200; generated: again")
    parser.add_argument("--limit", type=float, help="stop a peer at this multiple of our time")
    parser.add_argument("--rounds", type=int, help="each runs all, in turn: 3; generated: 1")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if not (options.folder or options.generated):
        parser.error("give the folder that holds ml-1m/, or --generated")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        case = generated(folder, options.generated) if options.generated else movielens(folder)
        race(case, options, Path(scratch))


if __name__ == "__main__":
    main()
