"""From ML-1M's ratings file to top-10 lists under spark-submit, against Spark ALS.

Both get the ratings before a date. A hit is an item that the user likes after it.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from watching import watching

from recsys.config.loading import load_config
from recsys.metrics import accuracy
from recsys.metrics.statistics import compare
from recsys.pipeline.workspace import Workspace

ROOT, AS_OF = Path(__file__).parents[1], "2002-06-01"
SUBMIT = ["spark-submit", "--driver-memory", "4g"]
LOCAL = ["spark.driver.host=127.0.0.1", "spark.ui.enabled=false", "spark.sql.shuffle.partitions=4"]


def timed(*arguments: object) -> tuple[float, str]:
    settings = [part for setting in LOCAL for part in ("--conf", setting)]
    job = subprocess.Popen(
        [*SUBMIT, *settings, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    with watching(job.pid) as usage:
        output = job.communicate()[0].decode()
    if job.returncode:
        raise SystemExit(output[-2000:])
    return usage.seconds, str(usage)


def ndcg(table: Path, liked: pd.Series) -> np.ndarray:
    rows = pd.read_parquet(table).astype({"user": int, "item": int}).sort_values("rank")
    lists = rows.groupby("user")["item"].agg(list)
    hits = [np.isin(lists.get(user, [-1] * 10), items) for user, items in liked.items()]
    return accuracy.ndcg(np.array(hits), liked.map(len).to_numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ml-1m/")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    lines = pd.Series((options.folder / "ml-1m" / "ratings.dat").read_text().splitlines())
    ratings = (
        lines.str.split("::", expand=True)
        .astype(int)
        .set_axis(["user", "item", "rating", "time"], axis=1)
    )
    before = ratings["time"] < pd.Timestamp(AS_OF).timestamp()
    known = ratings[["user", "item"]].isin(ratings[before].to_dict("list")).all(axis=1)
    liked = ratings[~before & known].query("rating >= 3").groupby("user")["item"].agg(list)
    with tempfile.TemporaryDirectory() as folder:
        file, conf = Path(folder, "ratings.dat"), ROOT / "conf" / "ml-1m.yaml"
        file.write_text("\n".join(lines[before]))
        overrides = [f"workspace={folder}/workspace", f"inputs.interactions.path={file}"]
        overrides += ["inputs.items=null", "rating.model=none", *options.set]
        ours = timed(ROOT / "jobs" / "nightly.py", conf, *(f"--set={each}" for each in overrides))
        theirs = timed(ROOT / "benchmarks" / "peers" / "spark_als_job.py", file, f"{folder}/als")
        live = Workspace(load_config(conf, overrides)).require_live()
        found = [
            ndcg(Path(table), liked) for table in (live.table("recommendations"), f"{folder}/als")
        ]
    print(
        f"Crossloop: {ours[1]}\n  by stage:",
        {name: round(taken, 1) for name, taken in live.record.seconds.items()},
    )
    print(f"Spark ALS: {theirs[1]}\nSpark ALS takes × {theirs[0] / ours[0]:.2f}")
    print("NDCG@10:", compare(found[0], found[1], liked.index.to_numpy()))


if __name__ == "__main__":
    main()
