"""The models that can use a GPU, on each device in turn, on generated ratings.

It needs only torch, NumPy, SciPy, Numba and pyarrow: PYTHONPATH=. is enough.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import recsys.models  # noqa: F401  Before torch, as in a nightly run: it sets how threads wait.

# isort: split
import numpy as np
import torch
from listwise_protocol import HELD_SHARE, snapshot_of, split
from scipy import sparse

from recsys.data.holdout import Holdout
from recsys.data.neighbours import jaccard_neighbours
from recsys.data.snapshot import Ratings
from recsys.models.base import Runtime
from recsys.models.ranking import ranker_type
from recsys.models.ranking.validation import holdout_ndcg
from recsys.models.rating import rater_type
from recsys.models.rating.base import RatingData
from recsys.models.rating.rows import pairs_of

TASTES, RATINGS_PER_USER, NOISE, NEIGHBOURS = 8, 100, 0.7, 1000
WARM_UP_SHAPE, TESTED_USERS = (200, 300), 2000
Shape = tuple[int, int]
Trial = tuple[Callable[[], None], Callable[[], str]]
"""How to fit, and then how to describe the accuracy."""


def generate(shape: Shape) -> Ratings:
    """Users choose, and rate highly, the items that suit their hidden tastes."""
    random = np.random.default_rng(0)
    users, items = (random.standard_normal((count, TASTES)) / TASTES**0.25 for count in shape)
    appeal, chosen = random.standard_normal(shape[1]), []
    for taste in users:
        draws = items @ taste + appeal + random.gumbel(size=shape[1])
        chosen.append(np.sort(np.argpartition(-draws, RATINGS_PER_USER)[:RATINGS_PER_USER]))
    user = np.repeat(np.arange(shape[0], dtype=np.int32), RATINGS_PER_USER)
    item = np.concatenate(chosen, dtype=np.int32)
    liking = (users[user] * items[item]).sum(axis=1) + random.normal(2.5, NOISE, len(user))
    return Ratings(user, item, liking.round().clip(1, 5).astype(np.float32), np.zeros(len(user)))


def rating_trial(name: str, ratings: Ratings, shape: Shape, device: str) -> Trial:
    held = np.random.default_rng(0).random(len(ratings)) < HELD_SHARE
    known, test = ratings.where(~held), ratings.where(held)
    rated = sparse.csr_array((np.ones(len(known)), (known.user, known.item)), shape)
    data = RatingData(*shape, known, jaccard_neighbours(rated, NEIGHBOURS))
    rater = rater_type(name)(runtime=Runtime(device=device))

    def accuracy() -> str:
        errors = rater.predict(pairs_of(test), known, data.neighbours) - test.rating
        return f"RMSE {np.sqrt(np.mean(errors**2)):.4f}"

    return partial(rater.fit, data), accuracy


def ranking_trial(name: str, ratings: Ratings, shape: Shape, device: str) -> Trial:
    test: Holdout = split(snapshot_of(ratings.user, ratings.item, shape), np.random.default_rng(0))
    test = replace(test, rows=test.rows[:TESTED_USERS], truth=test.truth[:TESTED_USERS])
    ranker = ranker_type(name)(runtime=Runtime(device=device))
    return partial(
        ranker.fit, test.past
    ), lambda: f"NDCG@10 {holdout_ndcg(ranker, test).mean():.4f}"


TRIALS = {"rlt": rating_trial, "unified": ranking_trial, "listwise-mf": ranking_trial}


def measure(name: str, ratings: Ratings, shape: Shape, device: str) -> tuple[float, str]:
    """Seconds on the clock. Each fit ends with its results on the host, so the GPU is done too."""
    TRIALS[name](name, generate(WARM_UP_SHAPE), WARM_UP_SHAPE, device)[0]()
    fit, accuracy = TRIALS[name](name, ratings, shape, device)
    if on_gpu := device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
    started = time.perf_counter()
    fit()
    seconds = time.perf_counter() - started
    memory = f"  GPU peak {torch.cuda.max_memory_allocated(device) / 1e6:.0f} MB" if on_gpu else ""
    return seconds, accuracy() + memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--items", type=int, default=5_000)
    parser.add_argument("--models", nargs="+", choices=TRIALS, default=list(TRIALS))
    options = parser.parse_args()
    if options.items <= RATINGS_PER_USER:
        parser.error(f"--items must be above {RATINGS_PER_USER}")
    has_gpu, shape = torch.cuda.is_available(), (options.users, options.items)
    gpu, ratings = torch.cuda.get_device_name() if has_gpu else "none", generate(shape)
    print(f"{len(ratings):,} generated ratings; threads: {torch.get_num_threads()}; GPU: {gpu}")
    for name in options.models:
        times = {}
        for device in ["cpu", "cuda"] if has_gpu else ["cpu"]:
            times[device], found = measure(name, ratings, shape, device)
            print(f"{name:<12}{device:<5}fit {times[device]:7.1f} s  {found}", flush=True)
        if has_gpu:
            print(f"{name:<12}the CPU takes × {times['cpu'] / times['cuda']:.1f}")


if __name__ == "__main__":
    main()
