"""Crossloop's raters against myFM and Surprise on MovieLens. See docs/raters.md.

Each model runs in turn, in a process of its own with one thread, on the same random folds.
Times are CPU seconds, so other work on the machine barely moves them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HERE = Path(__file__).parent
DOWNLOAD = "https://grouplens.org/datasets/movielens/"
FILES = {"ml-100k": "ml-100k/u.data", "ml-1m": "ml-1m/ratings.dat"}
FOLDS = 5
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "NUMBA")}

PEERS = {"myfm": "myfm_rater.py", "surprise": "surprise_rater.py"}
SETTINGS: dict[str, dict[str, Any]] = {
    "rlt": {"model": "rlt"},
    "rlt-short": {"model": "rlt", "burn_in": 10, "sweeps": 10, "stages": 2},
    "rlt-paper": {"model": "rlt-paper"},
    "svdpp": {"model": "svdpp", "rank": 20, "epochs": 50},
    "myfm": {"rank": 32, "sweeps": 200},
    "surprise": {"rank": 20, "epochs": 20},
}
TIMED = ("rlt", "rlt-short", "myfm")
RIVALS = (("myfm", "rlt"), ("myfm", "rlt-short"), ("surprise", "svdpp"))


class Result(NamedTuple):
    rmse: float
    fit_seconds: float
    predict_seconds: float
    peak_megabytes: float


def read_ratings(path: Path) -> dict[str, np.ndarray]:
    with path.open() as lines:
        table = np.loadtxt((line.replace("::", "\t") for line in lines), np.int64)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    return {
        "user": np.unique(table[:, 0], return_inverse=True)[1].astype(np.int32),
        "item": np.unique(table[:, 1], return_inverse=True)[1].astype(np.int32),
        "rating": table[:, 2].astype(np.float32),
        "time": table[:, 3] / 86400,
    }


def measure(name: str, split: Path, truth: np.ndarray, options: argparse.Namespace) -> Result:
    settings = SETTINGS[name] | ({"time_effects": not options.no_time} if name in TIMED else {})
    if name in PEERS:
        command = [options.peers, HERE / "peers" / PEERS[name]]
    else:
        command = [sys.executable, HERE / "raters_ours.py"]
        settings["device"] = options.device
    result, log = split.with_name("result.npz"), split.with_name("log.txt")
    with log.open("w") as output:
        arguments = [*command, split, result, json.dumps(settings)]
        child = subprocess.Popen(arguments, env=os.environ | ONE_THREAD, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{name} failed:\n{log.read_text()[-2000:]}")
    with np.load(result) as saved:
        rmse = np.sqrt(np.mean((saved["estimates"].clip(1, 5) - truth) ** 2, dtype=np.float64))
        fit_seconds, predict_seconds = saved["seconds"]
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Result(rmse, fit_seconds, predict_seconds, usage.ru_maxrss * bytes_per_unit / 1e6)


def print_row(label: str, name: str, result: Result) -> None:
    print(
        f"{label:<7}{name:<11}RMSE {result.rmse:.4f}  fit {result.fit_seconds:7.2f} s  "
        f"predict {result.predict_seconds:6.2f} s  peak {result.peak_megabytes:5.0f} MB",
        flush=True,
    )


def print_ratio(peer: str, ours: str, means: dict[str, Result]) -> None:
    theirs, own = means[peer], means[ours]
    ratio = theirs.fit_seconds / own.fit_seconds
    line = f"{peer} against {ours}: RMSE {theirs.rmse - own.rmse:+.4f}, fit time × {ratio:.1f}"
    if "epochs" in SETTINGS[peer]:
        line += f", epoch time × {ratio * SETTINGS[ours]['epochs'] / SETTINGS[peer]['epochs']:.0f}"
    print(f"{line}, peak memory × {theirs.peak_megabytes / own.peak_megabytes:.1f}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds ml-100k/ or ml-1m/ from {DOWNLOAD}")
    parser.add_argument("--data", choices=FILES, default="ml-100k")
    parser.add_argument("--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS)
    parser.add_argument("--models", nargs="+", choices=SETTINGS, help="default: all available")
    parser.add_argument("--peers", type=Path, help="the Python that has peers/raters.txt")
    parser.add_argument("--no-time", action="store_true", help="no model uses the timestamps")
    parser.add_argument("--device", default="cpu", help="where rlt samples")
    options = parser.parse_args()
    options.models = options.models or [n for n in SETTINGS if options.peers or n not in PEERS]
    if not (options.folder / FILES[options.data]).is_file():
        parser.error(f"{options.folder} has no {FILES[options.data]}; get it from {DOWNLOAD}")
    if PEERS.keys() & options.models and not (options.peers and options.peers.is_file()):
        parser.error("--peers must name the Python of an environment with peers/raters.txt")
    return options


def main() -> None:
    options = parse_options()
    ratings = read_ratings(options.folder / FILES[options.data])
    fold_of = np.random.default_rng(0).permutation(len(ratings["user"])) % FOLDS
    results: dict[str, list[Result]] = {name: [] for name in options.models}
    with tempfile.TemporaryDirectory() as folder:
        split = Path(folder, "split.npz")
        for fold in range(options.folds):
            test = fold_of == fold
            np.savez(split, test=test, **ratings)
            for name, runs in results.items():
                runs.append(measure(name, split, ratings["rating"][test], options))
                print_row(f"fold {fold + 1}", name, runs[-1])
    means = {name: Result(*np.mean(runs, axis=0)) for name, runs in results.items()}
    for name, mean in means.items():
        print_row("mean", name, mean)
    for peer, ours in RIVALS:
        if peer in means and ours in means:
            print_ratio(peer, ours, means)


if __name__ == "__main__":
    main()
