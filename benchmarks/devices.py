"""The models that can use a GPU, on each device in turn, on generated ratings.

It needs only torch, NumPy, SciPy, Numba and pyarrow: PYTHONPATH=. is enough.

It also gives the share of each fit that is spent in the steps that run on the training device. On
the CPU, that is the share of which a GPU would relieve it.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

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
DEFAULT_MODELS = ("unified", "rlt")
ON_DEVICE = {
    "rating.bayes.chain:Chain.sweep": True,
    "rating.bayes.draws:Draws.normal": False,
    "rating.bayes.draws:Draws.precisions": False,
    "ranking.unified.trainer:Trainer.fit": True,
    "ranking.unified.trainer:Trainer.epoch": True,
    "ranking.listwise_mf.least_squares:CompiledSolver.improve": True,
    "ranking.listwise_mf.least_squares_torch:TorchSolver.improve": True,
}
"""Steps under recsys.models. Of steps within each other, the innermost counts."""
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


@contextmanager
def timing_steps(device: str) -> Iterator[dict[bool, float]]:
    """Gives the seconds on the device (True) and on the host, once the block has ended."""
    seconds, within, since = {True: 0.0, False: 0.0}, [False], time.perf_counter()

    def lap() -> None:
        nonlocal since
        if within[-1] and device != "cpu":
            torch.cuda.synchronize(device)
        before, since = since, time.perf_counter()
        seconds[within[-1]] += since - before

    def timed(step: Callable, on_device: bool) -> Callable:
        def run(*arguments: Any, **options: Any) -> Any:
            lap()
            within.append(on_device)
            result = step(*arguments, **options)
            lap()
            within.pop()
            return result

        return run

    with ExitStack() as patches:
        for path, on_device in ON_DEVICE.items():
            owner, _, name = f"recsys.models.{path}".rpartition(".")
            kind = resolve_name(owner)
            patches.enter_context(patch.object(kind, name, timed(getattr(kind, name), on_device)))
        since = time.perf_counter()
        yield seconds
        lap()


def measure(name: str, ratings: Ratings, shape: Shape, device: str) -> tuple[np.ndarray, str]:
    """Seconds on the clock: in all, and on the device."""
    TRIALS[name](name, generate(WARM_UP_SHAPE), WARM_UP_SHAPE, device)[0]()
    fit, accuracy = TRIALS[name](name, ratings, shape, device)
    if on_gpu := device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
    with timing_steps(device) as seconds:
        fit()
    memory = f"  GPU peak {torch.cuda.max_memory_allocated(device) / 1e6:.0f} MB" if on_gpu else ""
    return np.array([sum(seconds.values()), seconds[True]]), accuracy() + memory


def described(name: str, device: str, seconds: np.ndarray) -> str:
    whole, on_device = seconds
    return f"{name:<14}{device:<5}fit {whole:7.1f} s, {on_device / whole:4.0%} in device steps"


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
    devices, times = ["cpu", "cuda"] if has_gpu else ["cpu"], {}
    for name in options.models:
        for device in devices:
            times[name, device], found = measure(name, ratings, shape, device)
            print(f"{described(name, device, times[name, device])}  {found}", flush=True)
        if has_gpu:
            print(f"{name:<14}the CPU takes × {times[name, 'cpu'][0] / times[name, 'cuda'][0]:.1f}")
    for device in devices if set(DEFAULT_MODELS) <= set(options.models) else []:
        both = np.sum([times[name, device] for name in DEFAULT_MODELS], axis=0)
        print(described("both defaults", device, both))


if __name__ == "__main__":
    main()
