"""How long one request takes, through the registered champion and through the Python API."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.api import Crossloop, Request
from recsys.config.loading import make_config
from recsys.data.index import Index
from recsys.generator import Scale
from recsys.generator.demo import write_sample
from recsys.publish.registry.destination import tracking_uri
from recsys.workspace.folder import Workspace
from recsys.workspace.layout import IDENTITY

EVENTS_PER_USER, POSTS_PER_USER = 5, 1
WARM_UP = 5


def existing(path: Path, overrides: list[str]) -> Crossloop:
    """Serving reads no inputs, so a bare workspace needs only its name."""
    if path.is_file():
        return Crossloop.open(path, *overrides)
    unread = {"path": "unread.csv", "columns": {"user": "user", "item": "item"}}
    name = json.loads((path / IDENTITY).read_text())["name"]
    given = {"name": name, "workspace": path.resolve(), "inputs": {"interactions": unread}}
    return Crossloop(make_config(given, Path.cwd(), str(path)))


def kinds_of_request(index: Index, count: int) -> dict[str, list[dict]]:
    """Users are drawn at random, so with many of them hardly any one's state is cached."""
    random = np.random.default_rng()

    def drawn(table: pa.Table, column: str, size: int) -> list[str]:
        return table[column].take(random.integers(len(table), size=size)).drop_null().to_pylist()

    kinds = {
        "known user": [{"user": user} for user in drawn(index.users, "user", count)],
        "known user with 5 recent items": [
            {"user": user, "recent_items": drawn(index.items, "item", 5)}
            for user in drawn(index.users, "user", count)
        ],
    }
    if index.sources:
        kinds["stranger with 10 posts"] = [
            {"user": "?", "posts": drawn(index.items, "title", 10)} for _ in range(count)
        ]
    return kinds


def report(label: str, answer: Callable[[dict], object], requests: list[dict]) -> None:
    """The first few requests compile the kernels and read what all users share."""
    moments = [(time.perf_counter(), time.process_time())]
    for request in requests:
        answer(request)
        moments.append((time.perf_counter(), time.process_time()))
    wall, cpu = 1000 * np.diff(moments, axis=0).T
    median, slow = np.percentile(wall[WARM_UP:], [50, 95])
    print(
        f"  {label}: median {median:.1f} ms (CPU {np.median(cpu[WARM_UP:]):.1f}), "
        f"95th percentile {slow:.1f} ms, first {wall[0]:.0f} ms",
        flush=True,
    )


def measure(loop: Crossloop, count: int) -> None:
    index = Index.load(Workspace(loop.config).require_live().model)
    mlflow.set_tracking_uri(uri := tracking_uri(loop.config))
    mlflow.set_registry_uri(uri)
    started = time.perf_counter()
    model = mlflow.pyfunc.load_model(f"models:/{loop.config.name}@champion")
    seconds = time.perf_counter() - started
    print(f"{len(index.users):,} users, {len(index.items):,} items; loaded in {seconds:.1f} s")
    ways = {
        "served": lambda request: model.predict(pd.DataFrame([request])),
        "API": lambda request: loop.recommend(Request(**request)),
    }
    for way, answer in ways.items():
        for kind, requests in kinds_of_request(index, WARM_UP + count).items():
            report(f"{way}, {kind}", answer, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, nargs="?", help="a workspace or config with a live run")
    parser.add_argument("--users", type=int, nargs="+", default=[500], help="else, to generate")
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.path:
        measure(existing(options.path, options.set), options.requests)
        return
    for users in options.users:
        scale = Scale(users, options.items, users * EVENTS_PER_USER, users * POSTS_PER_USER)
        with tempfile.TemporaryDirectory() as folder:
            loop = Crossloop.open(write_sample(Path(folder), scale), *options.set)
            loop.run()
            measure(loop, options.requests)


if __name__ == "__main__":
    main()
