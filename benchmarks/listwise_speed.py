"""`listwise-mf` against implicit's ALS on ML-1M, each in a process of its own with one thread."""

import argparse
import sys
from pathlib import Path

import numpy as np
from listwise_peer import HERE, FittedApart, ImplicitALS, ImplicitALSSettings
from listwise_protocol import measure, read_interactions, split

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot
from recsys.models.base import NoSettings, Start

TUNED_ALS = ImplicitALSSettings(regularization=60, alpha=4.2)  # as listwise.py finds


class DefaultListwiseMF(FittedApart[NoSettings]):
    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        self.fit_by([Path(sys.executable), HERE / "listwise_ours.py"], data, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ml-1m/")
    parser.add_argument("--peers", type=Path, required=True, help="a Python with peers/rankers.txt")
    options = parser.parse_args()
    ImplicitALS.python = options.peers
    ratings = read_interactions(options.folder / "ml-1m" / "ratings.dat")
    test = split(ratings, np.random.default_rng(0))
    ours, theirs = DefaultListwiseMF(), ImplicitALS(TUNED_ALS)
    for name, ranker in [("listwise-mf", ours), ("implicit", theirs)]:
        ranker.fit(test.past)
        print(
            f"{name:<12}NDCG@10 {measure(ranker, test)[:, 1].mean():.4f}  "
            f"fit {ranker.cpu_seconds:.2f} s  peak {ranker.peak_megabytes:.0f} MB"
        )
    print(
        f"implicit against listwise-mf: fit time × {theirs.cpu_seconds / ours.cpu_seconds:.1f}, "
        f"peak memory × {theirs.peak_megabytes / ours.peak_megabytes:.1f}"
    )


if __name__ == "__main__":
    main()
