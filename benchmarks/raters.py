"""Crossloop's raters against myFM and Surprise on MovieLens. See docs/results.md.

Our RMSE comes from `recsys run` on the training ratings and `recsys predict` on the test pairs.
Each model runs in turn with one thread. Times are CPU seconds, so other work barely moves them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
DOWNLOAD = "https://grouplens.org/datasets/movielens/"
FILES = {"ml-100k": "ml-100k/u.data", "ml-1m": "ml-1m/ratings.dat"}
COLUMNS = ["user", "item", "rating", "time"]
FOLDS = 5
DAY = 86_400
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
NO_TIMES, TIMES = "RMSE without times", "RMSE with times"

OURS: dict[str, dict[str, Any]] = {
    "rlt": {"model": "rlt"},
    "rlt-off": {"model": "rlt", "time_effects": False},
    "rlt-short": {"model": "rlt", "burn_in": 10, "sweeps": 10, "stages": 2},
    "rlt-paper": {"model": "rlt-paper"},
    "svdpp": {"model": "svdpp", "rank": 20, "epochs": 50},
}
ONLY_TIMED = {"svdpp"}
"""No night runs these. Their RMSE comes from `recsys evaluate`; see docs/papers.md."""
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "myfm": ("myfm_rater.py", {"rank": 32, "sweeps": 200, "time_effects": False}),
    "myfm-times": ("myfm_rater.py", {"rank": 32, "sweeps": 200, "time_effects": True}),
    "surprise": ("surprise_rater.py", {"rank": 20, "epochs": 20}),
}


def read_ratings(path: Path) -> pd.DataFrame:
    with path.open() as lines:
        table = np.loadtxt((line.replace("::", "\t") for line in lines), np.int64)
    return pd.DataFrame(table, columns=COLUMNS).sort_values(["user", "item"], ignore_index=True)


def splits(ratings: pd.DataFrame, options: argparse.Namespace) -> Iterator[pd.DataFrame]:
    """Each has the ratings that take part, with the column `test`."""
    if options.later:
        later = ratings["time"] >= ratings["time"].quantile(0.8) // DAY * DAY
        returning = ratings["user"].isin(ratings.loc[~later, "user"])
        yield ratings.assign(test=later)[returning]
        return
    fold_of = np.random.default_rng(0).permutation(len(ratings)) % FOLDS
    for fold in range(options.folds):
        yield ratings.assign(test=fold_of == fold)


def call(folder: Path, *command: object) -> float:
    """Returns the peak memory in MB."""
    with (folder / "log.txt").open("w") as log:
        arguments = [str(part) for part in command]
        child = subprocess.Popen(arguments, env=os.environ | ONE_THREAD, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(arguments)} failed:\n{(folder / 'log.txt').read_text()[-2000:]}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def rmse(estimates: np.ndarray, split: pd.DataFrame) -> float:
    errors = np.clip(estimates, 1, 5) - split.loc[split["test"], "rating"].to_numpy()
    return float(np.sqrt(np.mean(errors**2)))


def through_commands(
    name: str, split: pd.DataFrame, folder: Path, overrides: list[str]
) -> dict[str, float]:
    settings, conf = dict(OURS[name]), folder / "recsys.yaml"
    interactions = {"path": "train.csv", "columns": {name: name for name in COLUMNS}}
    config = {
        "name": "raters",
        "workspace": "workspace",
        "inputs": {"interactions": interactions},
        "ranking": {"model": "none"},
        "rating": {"model": settings.pop("model"), "settings": settings},
    }
    conf.write_text(json.dumps(config))
    split.loc[~split["test"], COLUMNS].to_csv(folder / "train.csv", index=False)
    recsys, sets = Path(sys.executable).with_name("recsys"), [f"--set={each}" for each in overrides]
    call(folder, recsys, "run", conf, *sets)
    found, pairs, rated = {}, folder / "pairs.csv", folder / "rated.csv"
    for label, given in ((NO_TIMES, ["user", "item"]), (TIMES, ["user", "item", "time"])):
        split.loc[split["test"], given].to_csv(pairs, index=False)
        call(folder, recsys, "predict", conf, pairs, "--to", rated, *sets)
        found[label] = rmse(pd.read_csv(rated)["predicted_rating"].to_numpy(), split)
        rated.unlink()
    return found


def alone(
    python: object, script: Path, settings: dict[str, Any], split: pd.DataFrame, folder: Path
) -> tuple[np.ndarray, dict[str, float]]:
    """The estimates and the cost of a model in a process of its own, on arrays in memory."""
    np.savez(
        folder / "split.npz",
        user=np.unique(split["user"], return_inverse=True)[1].astype(np.int32),
        item=np.unique(split["item"], return_inverse=True)[1].astype(np.int32),
        rating=split["rating"].to_numpy(np.float32),
        time=split["time"].to_numpy() / DAY,
        test=split["test"].to_numpy(),
    )
    files = (folder / "split.npz", folder / "result.npz")
    peak = call(folder, python, script, *files, json.dumps(settings))
    with np.load(files[1]) as saved:
        fit, predict = saved["seconds"]
        return saved["estimates"], {"fit s": fit, "predict s": predict, "peak MB": peak}


def measure(
    name: str, split: pd.DataFrame, folder: Path, options: argparse.Namespace
) -> dict[str, float]:
    if name in PEERS:
        script, settings = PEERS[name]
        estimates, cost = alone(options.peers, HERE / "peers" / script, settings, split, folder)
        return {TIMES if settings.get("time_effects") else NO_TIMES: rmse(estimates, split)} | cost
    found = {} if name in ONLY_TIMED else through_commands(name, split, folder, options.set)
    if options.speed or name in ONLY_TIMED:
        found |= alone(sys.executable, HERE / "raters_ours.py", OURS[name], split, folder)[1]
    return found


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds ml-100k/ or ml-1m/ from {DOWNLOAD}")
    parser.add_argument("--data", choices=FILES, default="ml-100k")
    parser.add_argument("--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS)
    parser.add_argument("--later", action="store_true", help="test on the last fifth by date")
    parser.add_argument("--models", nargs="+", choices=[*OURS, *PEERS], help="default: all")
    parser.add_argument("--peers", type=Path, help="the Python that has peers/raters.txt")
    parser.add_argument("--speed", action="store_true", help="also time our fits on their own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    options.models = options.models or [*OURS, *(PEERS if options.peers else ())]
    if not (options.folder / FILES[options.data]).is_file():
        parser.error(f"{options.folder} has no {FILES[options.data]}; get it from {DOWNLOAD}")
    if PEERS.keys() & options.models and not (options.peers and options.peers.is_file()):
        parser.error("--peers must name the Python of an environment with peers/raters.txt")
    return options


def main() -> None:
    options, rows = parse_options(), []
    ratings = read_ratings(options.folder / FILES[options.data])
    for number, split in enumerate(splits(ratings, options), start=1):
        print(f"Split {number}: {split['test'].sum():,} test ratings", flush=True)
        for name in options.models:
            with tempfile.TemporaryDirectory() as folder:
                found = measure(name, split, Path(folder), options)
            print(name, *(f"{key} {value:.4f}" for key, value in found.items()), sep="; ")
            sys.stdout.flush()
            rows.append({"model": name} | found)
    means = pd.DataFrame(rows).groupby("model", sort=False).mean()
    if "fit s" in means:
        means["fit ×"] = means["fit s"] / means["fit s"].dropna().iloc[0]
    print(f"Means:\n{means.round(4).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
