"""What top-10 lists with reasons cost at several catalogue sizes, on generated data.

For each size: the scoring stage's seconds, and the users that one process serves in a CPU-second.
To measure another release, put its folder on PYTHONPATH and give it another --folder.
"""

import argparse
import os
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from watching import watched_night

from recsys.generator import Scale
from recsys.generator.demo import write_sample

try:
    from recsys.serving.recommender import Recommender
except ImportError:  # release 0.1.0
    from recsys.recommender.recommender import Recommender

OVERRIDES = ["rating.model=none", "training.validation=false"]
EVENTS_PER_USER, POSTS_PER_USER = 20, 5
ONE_THREAD = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
WARM_UP_USERS, CPU_SECONDS = 16, 20


def users_per_cpu_second(model: Path) -> float:
    """What a scoring task does, reading the users' state included, once its model is loaded."""
    recommender = Recommender(model)
    index, state = recommender.index, recommender.artifact.state
    list(recommender.lists(state.users(index.users_of_bucket(0)[:WARM_UP_USERS])))
    served, started = 0, time.process_time()
    for bucket in range(index.n_buckets):
        for lists in recommender.lists(state.users(index.users_of_bucket(bucket))):
            served += len(lists["row"].unique())
            if (spent := time.process_time() - started) > CPU_SECONDS:
                return served / spent
    return served / spent


def measured_on_one_thread(model: Path) -> float:
    """As in a task. Threads that wait for work would count as CPU time too."""
    with patch.dict(os.environ, ONE_THREAD), get_context("spawn").Pool(1) as pool:
        return pool.apply(users_per_cpu_second, [model])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--items", type=int, nargs="+", default=[10_000, 20_000, 300_000, 10**6])
    parser.add_argument("--folder", type=Path, help="keep the data and finished stages here")
    parser.add_argument("--no-stage", action="store_true", help="only users a CPU-second")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    users, until, stages = options.users, "train" if options.no_stage else "score", []
    with tempfile.TemporaryDirectory() as scratch:
        for items in options.items:
            scale = Scale(users, items, EVENTS_PER_USER * users, POSTS_PER_USER * users)
            folder = (options.folder or Path(scratch)) / f"{users}-users-{items}-items"
            night = watched_night(write_sample(folder, scale), [*OVERRIDES, *options.set], until)
            rate = measured_on_one_thread(night.folder / "model")
            print(f"{night}\n{items:,} items: {rate:,.0f} users a CPU-second", flush=True)
            if not options.no_stage:
                stages.append(seconds := night.record["seconds"]["score"])
                times = f"× {seconds / stages[0]:.1f} of that at {options.items[0]:,}"
                print(f"{items:,} items: the scoring stage takes {seconds:.1f} s, {times}")


if __name__ == "__main__":
    main()
