"""How long the registered champion of a config takes to answer one user."""

import argparse
import time
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd

from recsys.config.loading import load_config
from recsys.data.index import Index
from recsys.publish.registry.tracker import tracking_uri
from recsys.workspace.folder import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf", type=Path, help="one that has been run")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    options = parser.parse_args()
    config = load_config(options.conf, options.set)
    index = Index.load(Workspace(config).require_live().model)
    mlflow.set_tracking_uri(tracking_uri(config))
    model = mlflow.pyfunc.load_model(f"models:/{config.name}@champion")
    users, titles = index.users["user"].to_pylist(), index.items["title"].drop_null().to_pylist()
    kinds = {
        "known": [{"user": user} for user in np.random.default_rng(0).permutation(users)[:500]]
    }
    if index.sources:
        kinds["stranger with 10 posts"] = [
            {"user": "?", "posts": titles[n : n + 10]} for n in range(200)
        ]
    for kind, requests in kinds.items():
        moments = [time.perf_counter()]
        for request in requests:
            model.predict(pd.DataFrame([request]))
            moments.append(time.perf_counter())
        first, *rest = 1000 * np.diff(moments)
        median, slow = np.percentile(rest, [50, 95])
        print(
            f"{kind}: first {first:.0f} ms, median {median:.1f} ms, 95th percentile {slow:.1f} ms"
        )


if __name__ == "__main__":
    main()
