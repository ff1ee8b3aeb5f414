"""Topic quality: python benchmarks/topics.py DATA [--congress]

DATA/short-text has search-snippets.csv.gz and tweets.csv.gz, with the columns label and text.
Each text is an item's text, the number of topics is the number of classes, and a text counts for
its likeliest topic. With --congress, the nightly job's topic stage runs on conf/congress.yaml.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.metrics import normalized_mutual_info_score

from recsys.config.job import Topics
from recsys.config.loading import load_config
from recsys.etl.store import FeatureStore
from recsys.models.base import Runtime
from recsys.pipeline.nightly import run_nightly
from recsys.serving.text_model import TextModel

SEEDS = (0, 1, 2)


def nmi(file: Path, seed: int) -> float:
    rows = pd.read_csv(file)
    texts = rows["text"].tolist()
    sample = pa.table({"network": [0] * len(rows), "author": range(len(rows)), "text": texts})
    model = TextModel.fit(sample, 1, Topics(count=rows["label"].nunique()), Runtime(seed))
    topics, _ = model.encode(0, texts, [None] * len(texts))
    return normalized_mutual_info_score(rows["label"], topics.toarray().argmax(axis=1))


def largest_share_of_bills() -> float:
    config = load_config(Path(__file__).parents[1] / "conf" / "congress.yaml")
    run = run_nightly(config, until="intervals").run
    topics = FeatureStore(run.folder / "features").snapshot().catalogue.topics
    return np.bincount(topics[topics.any(axis=1)].argmax(axis=1)).max() / len(topics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--congress", action="store_true")
    arguments = parser.parse_args()
    for name in ("search-snippets", "tweets"):
        values = [nmi(arguments.data / "short-text" / f"{name}.csv.gz", seed) for seed in SEEDS]
        print(f"{name}: NMI {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")
    if arguments.congress:
        print(f"The largest topic holds {largest_share_of_bills():.1%} of the bills.")


if __name__ == "__main__":
    main()
