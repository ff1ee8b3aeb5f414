"""How well `bought_together` finds the rest of later real baskets, as one Markdown table.

It runs `recsys run` and `recsys export` on a config of conf/, whose events need a `basket` column.
Each basket of the next `evaluation.window` gives one item, or three, at random. The figure is
NDCG@10 on its other items, of those that somebody had bought before.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lists import config_of, difference, markdown, parsed
from scipy import sparse

from recsys.data.filters import ItemFilter, pairs_matrix
from recsys.metrics import accuracy
from recsys.metrics.statistics import compare
from recsys.models.ranking.base import blocks_of
from recsys.models.ranking.unified.pairs import best_of_rows
from recsys.serving.artifact import Artifact
from recsys.workspace.folder import Workspace

K, BLOCK = 10, 500
POPULAR_DAYS = 28
TABLE, SERVED, COUNTS, POPULAR = "`bought_together`", "Served model", "Co-counts", "Popularity"


def recsys(*arguments: object) -> None:
    command = [Path(sys.executable).with_name("recsys"), *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr)


def measured(log: str, arguments: argparse.Namespace) -> Iterator[dict[str, str]]:
    # The ranker has no part in this table.
    settings = [f"workspace={log}-baskets-{arguments.back}", "ranking.model=pop"]
    settings += [] if arguments.by_time else ["inputs.interactions.columns.basket=basket"]
    config = config_of(log, arguments, *settings)
    day, conf = config.evaluation.dates[-1 - arguments.back], arguments.work / f"{log}.yaml"
    overrides = [word for each in [*settings, *arguments.set] for word in ("--set", each)]
    exported = arguments.work / f"{log}-bought-together.parquet"
    recsys("run", conf, "--as-of", day, *overrides)
    recsys("export", conf, "--table", "bought_together", "--to", exported, *overrides)

    artifact, rows = Artifact(Workspace(config).require_live().model), pd.read_parquet(exported)
    numbers, n_items = artifact.index.item_numbers, len(artifact.index.items)
    cells = (numbers(rows["item"]), numbers(rows["other_item"]))
    table = sparse.csr_array((rows["score"], cells), (n_items, n_items))
    events = pd.read_parquet(config.inputs.interactions.path)
    events["item"] = numbers(events["item"].astype(str))
    events = events[events["item"] >= 0].drop_duplicates(["basket", "item"])
    age = pd.Timestamp(day) - events["time"]
    before = events[age > pd.Timedelta(0)]
    later = events[(age <= pd.Timedelta(0)) & (-age < pd.Timedelta(str(config.evaluation.window)))]
    later = later[later["item"].isin(before["item"])].sample(frac=1, random_state=0)
    past = as_matrix(before, pd.factorize(before["basket"])[0], n_items).astype(np.float32)
    lately = before["item"][age < pd.Timedelta(days=POPULAR_DAYS)].value_counts()[: 2 * K]
    popular = sparse.csr_array((lately, ([0] * len(lately), lately.index)), (1, n_items))

    def lists(given: sparse.csr_array) -> dict[str, np.ndarray]:
        anything = ItemFilter(artifact.index.listable, sparse.csr_array(given.shape, dtype=bool))
        return {
            TABLE: best(given @ table, given),
            SERVED: artifact.baskets.recommend(given, K, anything).items,
            COUNTS: best(given @ past.T @ past, given),
            POPULAR: best(popular[[0] * given.shape[0]], given),
        }

    for n_given in (1, 3):
        lines = later[later.groupby("basket")["item"].transform("size") > n_given]
        basket = pd.factorize(lines["basket"])[0]
        is_given = (lines.groupby("basket").cumcount() < n_given).to_numpy()
        given, rest = (as_matrix(lines[own], basket[own], n_items) for own in (is_given, ~is_given))
        blocks = [lists(given[block]) for block in blocks_of(given.shape[0], BLOCK)]
        found = {name: np.vstack([each[name] for each in blocks]) for name in blocks[0]}
        ndcg = {
            name: accuracy.ndcg(accuracy.hits_in(each, rest), np.diff(rest.indptr))
            for name, each in found.items()
        }
        users = lines["user"].groupby(basket).first().to_numpy()
        gain = compare(ndcg[TABLE], ndcg[COUNTS], users).difference
        interval = {"difference": gain.mean, "difference_low": gain.low}
        yield {
            "Log": f"{log}, {day}",
            "Items given": str(n_given),
            "Baskets": f"{len(users):,}",
            **{name: f"{each.mean():.3f}" for name, each in ndcg.items()},
            "Table − co-counts": difference(pd.Series(interval | {"difference_high": gain.high})),
        }


def as_matrix(lines: pd.DataFrame, basket: np.ndarray, n_items: int) -> sparse.csr_array:
    return pairs_matrix(basket, lines["item"], (basket.max() + 1, n_items))


def best(scores: sparse.csr_array, given: sparse.csr_array) -> np.ndarray:
    others = sparse.csr_array(scores - scores.multiply(given))
    return best_of_rows(others.indptr, others.indices, others.data, K)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--logs", nargs="+", default=["retail", "grocery"], help="names in conf/")
    parser.add_argument("--back", type=int, default=0, help="dates before the config's last one")
    parser.add_argument("--by-time", action="store_true", help="hide the baskets from the run")
    arguments = parsed(parser)
    print(markdown([row for log in arguments.logs for row in measured(log, arguments)]))


if __name__ == "__main__":
    main()
