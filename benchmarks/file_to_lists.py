"""From ML-1M's ratings file to top-10 lists under spark-submit, against Spark ALS.

Both get the ratings before a date. A hit is an item that the user likes after it.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from watching import Usage, watching

from recsys.config.loading import load_config
from recsys.metrics import accuracy
from recsys.metrics.statistics import compare
from recsys.workspace.folder import Workspace

ROOT, AS_OF, TOP_N = Path(__file__).parents[1], "2002-06-01", 10
COLUMNS = ["user", "item", "rating", "time"]
SAMPLE_SECONDS = 3  # sampling memory slows the job
SUBMIT = ["spark-submit", "--driver-memory", "8g"]  # with 4g, Spark ALS can run out
PEERS = {"Spark ALS": [], "Spark ALS, asked for 200 items": [200]}
LOCAL = ["spark.driver.host=127.0.0.1", "spark.ui.enabled=false", "spark.sql.shuffle.partitions=4"]


def timed(*arguments: object) -> Usage:
    settings = [part for setting in LOCAL for part in ("--conf", setting)]
    job = subprocess.Popen(
        [*SUBMIT, *settings, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    with watching(job.pid, every=SAMPLE_SECONDS) as usage:
        output = job.communicate()[0].decode()
    if job.returncode:
        raise SystemExit(output[-2000:])
    return usage


def ndcg(table: Path, liked: pd.Series) -> np.ndarray:
    rows = pd.read_parquet(table).astype({"user": int, "item": int}).sort_values("rank")
    lists = rows.groupby("user")["item"].agg(list)
    padded = {user: [*lists.get(user, []), *[-1] * TOP_N][:TOP_N] for user in liked.index}
    hits = [np.isin(padded[user], items) for user, items in liked.items()]
    return accuracy.ndcg(np.array(hits), liked.map(len).to_numpy())


def full_lists(table: Path) -> int:
    return (pd.read_parquet(table, columns=["rank"])["rank"] == TOP_N).sum()


def crossloop(file: Path, folder: Path, settings: list[str]) -> tuple[Usage, Path]:
    """A first night in a new workspace, up to the published table and the registered model."""
    conf = ROOT / "conf" / "ml-1m.yaml"
    overrides = [f"workspace={folder}", f"inputs.interactions.path={file}"]
    overrides += ["inputs.items=null", "rating.model=none", *settings]
    options = [f"--as-of={AS_OF}", *(f"--set={each}" for each in overrides)]
    usage = timed(ROOT / "jobs" / "nightly.py", conf, *options)
    live = Workspace(load_config(conf, overrides)).require_live()
    stages = ", ".join(f"{name} {taken:.1f}" for name, taken in live.record.seconds.items())
    print(f"Crossloop: {usage}; stages: {stages}", flush=True)
    return usage, Path(live.table("recommendations"))


def spark_als(name: str, file: Path, folder: Path) -> tuple[Usage, Path]:
    usage = timed(ROOT / "benchmarks" / "peers" / "spark_als_job.py", file, folder, *PEERS[name])
    print(f"{name}: {usage}", flush=True)
    return usage, folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ml-1m/")
    parser.add_argument("--rounds", type=int, default=3, help="each runs all, in turn")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    lines = pd.Series((options.folder / "ml-1m" / "ratings.dat").read_text().splitlines())
    ratings = lines.str.split("::", expand=True).astype(int).set_axis(COLUMNS, axis=1)
    before = ratings["time"] < pd.Timestamp(AS_OF).timestamp()
    known = ratings[["user", "item"]].isin(ratings[before].to_dict("list")).all(axis=1)
    liked = ratings[~before & known].query("rating >= 3").groupby("user")["item"].agg(list)
    with tempfile.TemporaryDirectory() as folder:
        file, ratios, lists = Path(folder, "ratings.dat"), {name: [] for name in PEERS}, {}
        file.write_text("\n".join(lines[before]))
        for _ in range(options.rounds):
            scratch = Path(tempfile.mkdtemp(dir=folder))
            ours, our_lists = crossloop(file, scratch / "workspace", options.set)
            for number, name in enumerate(PEERS):
                theirs, lists[name] = spark_als(name, file, scratch / f"als-{number}")
                ratios[name].append(theirs.seconds / ours.seconds)
        n_users = ratings.loc[before, "user"].nunique()
        print(f"Crossloop: {full_lists(our_lists)} of {n_users} lists are full")
        for name, times in ratios.items():
            found = compare(
                ndcg(our_lists, liked), ndcg(lists[name], liked), liked.index.to_numpy()
            )
            print(
                f"{name}: time × {np.median(times):.2f} ({min(times):.2f} to {max(times):.2f}); "
                f"{full_lists(lists[name])} lists are full; NDCG@10: {found}"
            )


if __name__ == "__main__":
    main()
