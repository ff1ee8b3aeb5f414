"""Two training workers against one, over several seeds, on the same features."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from congress import Congress
from pyspark.sql import SparkSession

from recsys.config.job import Config
from recsys.config.loading import load_config
from recsys.models.base import Runtime
from recsys.pipeline.nightly import run_nightly
from recsys.serving.recommender import Recommender
from recsys.training.sizing import Workers
from recsys.training.task import Task, train_and_save

AS_OF = date(2021, 10, 24)


def trainings(
    config_with: Callable[..., Config],
    as_of: date | None,
    seeds: int,
    quality: Callable[[Path], dict],
) -> Iterator[dict]:
    run = run_nightly(config_with(), as_of, until="neighbourhoods").run
    for seed in range(seeds):
        for workers in (1, 2):
            config, started = (
                config_with(f"seed={seed}"),
                time.monotonic(),
            )
            train_and_save(
                Task(config, run.features, run.model),
                Runtime(seed),
                Workers(workers),
                SparkSession.active,
            )
            yield {"workers": workers, "seconds": time.monotonic() - started} | quality(
                Path(run.model)
            )


def ranker(folder: Path, scratch: Path, seeds: int) -> Iterator[dict]:
    data = Congress(folder / "congress", scratch)
    return trainings(
        lambda *more: data.config("ranker", *more),
        AS_OF,
        seeds,
        lambda model: data.ndcg(model, AS_OF),
    )


def rater(folder: Path, scratch: Path, seeds: int) -> Iterator[dict]:
    ratings = pd.read_csv(folder / "ml-100k" / "u.data", sep="\t", header=None, dtype=str)
    test = ratings.sample(frac=0.2, random_state=0)
    ratings.drop(test.index).to_csv(scratch / "u.data", sep="\t", header=False, index=False)
    own = [f"workspace={scratch / 'rater'}", f"inputs.interactions.path={scratch / 'u.data'}"]
    conf = Path(__file__).parents[1] / "conf" / "ml-100k.yaml"

    def quality(model: Path) -> dict:
        rated = Recommender(model).rate(pa.table({"user": test[0], "item": test[1]}))
        errors = rated["predicted_rating"].to_numpy() - test[2].astype(float)
        return {"rmse": np.sqrt(np.mean(errors**2))}

    return trainings(
        lambda *more: load_config(conf, [*own, "ranking.model=none", "rating.model=rlt", *more]),
        None,
        seeds,
        quality,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds congress/ and ml-100k/")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=["rater", "ranker"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for model in (rater, ranker):
            if options.only not in (None, model.__name__):
                continue
            rows = pd.DataFrame(model(options.folder, Path(scratch), options.seeds))
            print(
                rows.groupby("workers").agg(["mean", "min", "max"]).round(4).to_string(), flush=True
            )


if __name__ == "__main__":
    main()
