"""Time the Python API or the served model in a new process, for commands.py.

    python calls.py api|served JOB.json TIMES.json

Nothing is imported beforehand, since the imports are part of what a user waits for.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

REQUESTS = 100
SECONDS: dict[str, float] = {}


@contextmanager
def row(title: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    SECONDS[title] = time.perf_counter() - started


def requests(title: str, answer: Callable[[str], object], users: list[str]) -> None:
    with row(f"{title}, the first request"):
        answer(users[0])
    times = []
    for user in users[1 : 1 + REQUESTS]:
        started = time.perf_counter()
        answer(user)
        times.append(time.perf_counter() - started)
    SECONDS[f"{title}, the median request"] = median(times)


def api(job: dict) -> None:
    with row("API: `import recsys.api`"):
        from recsys.api import Crossloop
    import pandas as pd

    users, pairs = job["users"], pd.read_parquet(job["pairs"])
    with row("API: `open`"):
        loop = Crossloop.open(job["conf"])
    with row("API: `table`"):
        loop.table()
    requests("API: `recommend`", loop.recommend, users)
    with row(f"API: `recommend` for {len(users):,} users"):
        loop.recommend(users)
    with row(f"API: `predict`, {len(pairs):,} pairs"):
        loop.predict(pairs)
    with row("API: `audience`"):
        loop.audience(job["item"])
    with row("API: `topics_over_time`"):
        loop.topics_over_time(users[0])
    with row("API: `attention`"):
        loop.attention(users[0])
    interactions = pd.read_parquet(job["interactions"])
    with row("API: `from_frames`"):
        Crossloop.from_frames(job["new_workspace"], interactions)


def served(job: dict) -> None:
    with row("Served: `import mlflow.pyfunc`"):
        import mlflow.pyfunc
    import pandas as pd

    mlflow.set_tracking_uri(job["tracking_uri"])
    with row("Served: `load_model`"):
        model = mlflow.pyfunc.load_model(job["model"])
    requests("Served", lambda user: model.predict(pd.DataFrame({"user": [user]})), job["users"])


if __name__ == "__main__":
    way, job, times = sys.argv[1:]
    try:
        {"api": api, "served": served}[way](json.loads(Path(job).read_text()))
    finally:
        Path(times).write_text(json.dumps(SECONDS))
