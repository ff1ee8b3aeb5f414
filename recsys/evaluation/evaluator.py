"""Where evaluations and tuning get their folds and measurements, reusing earlier work."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import partial
from io import BytesIO

import pandas as pd

from recsys.columns import USER
from recsys.config.job import Config
from recsys.config.period import day_number
from recsys.config.section import digest
from recsys.etl.cutoff import day_after_newest
from recsys.etl.rating_scale import rating_scale
from recsys.etl.returns import match_returns
from recsys.evaluation.folds import Fold, FoldData
from recsys.evaluation.given_lists import GivenLists, GivenRanker
from recsys.evaluation.measuring import measure_given_lists, measure_ranker, measure_rater
from recsys.evaluation.model_specs import ModelSpec
from recsys.evaluation.splits import Split, Window, active_enough, hidden_users
from recsys.ingest import Inputs, open_inputs, read_inputs
from recsys.ingest.saved import COUNTS_FILE
from recsys.models.base import Runtime
from recsys.models.ranking.validation import best_of
from recsys.pipeline import Monitor
from recsys.pipeline.fingerprint import code_version, data_fingerprint
from recsys.pipeline.starting import start_spark_for
from recsys.spark.failures import explaining_failures
from recsys.storage import Place, children, remove_tree, spark_url, tidying, write_atomically
from recsys.training.setup import runtime_for
from recsys.training.sizing import ON_THE_DRIVER, Workers
from recsys.training.workers import run_on_workers
from recsys.workspace.folder import Workspace
from recsys.workspace.layout import EVALUATION_CACHE

_FEATURE_SETTINGS = {"interval", "history", "seed", "feedback", "topics", "neighbourhoods", "rules"}
# Working on a model should not cost the Spark stages again.
_NOT_IN_FEATURES = ("ranking", "rating", "report", "cli")
Work = Callable[[FoldData, Runtime], pd.DataFrame]


@dataclass(frozen=True)
class Evaluator:
    config: Config
    inputs: Inputs
    cache: Place
    runtime: Runtime
    monitor: Monitor
    workspace: Workspace

    def folds(self, splits: list[Split], specs: Sequence[ModelSpec] = ()) -> Iterator[Fold]:
        """One at a time, so that only one is in memory.

        All have the same cohorts, and the workers that `specs` need on the last and largest.
        """
        config = self.config
        first_date = min(splits[0].as_of, config.evaluation.cohorts_at or date.max)
        inputs = active_enough(self.inputs, config, first_date)
        hidden = hidden_users(inputs, config, first_date)
        settings = config.model_dump(mode="json", include=_FEATURE_SETTINGS)
        settings |= config.evaluation.model_dump(include={"new_items"}, exclude_defaults=True)
        least = config.evaluation.min_interactions

        def fold(split: Split, workers: Workers = ON_THE_DRIVER) -> Fold:
            key = digest(settings, asdict(split), hidden, least and (least, first_date))
            return Fold(config, inputs, split, hidden, self.cache / key, self.monitor, workers)

        workers = fold(splits[-1]).choose_workers(specs)
        if workers.note:
            self.monitor.note(workers.note)
        return (fold(split, workers) for split in splits)

    def measure(self, spec: ModelSpec, fold: Fold, seed: int) -> tuple[pd.DataFrame, dict]:
        """The measured rows, and the training curves."""
        fold = fold.for_model(spec.kind)
        workers, evaluation = fold.workers_for(spec), self.config.evaluation
        settings = asdict(spec.make(self.runtime).settings)
        limits = self.config.top_n, evaluation.max_users, evaluation.auc
        key = digest(spec.kind.__name__, settings, seed, workers, limits, code_version())
        file = fold.folder / "measured" / f"{key}.parquet"
        if not file.exists():
            fold.prepare(spec.kind)
            with self.monitor.stage(f"{fold.split}: {spec.label}"):
                rows = self._shared_out(partial(_fit_and_measure, spec), fold, workers, seed)
            write_atomically(file, rows.to_parquet())
        rows = pd.read_parquet(BytesIO(file.read_bytes()))
        curves, rows.attrs = rows.attrs, {}
        return rows, curves

    def tuned(self, spec: ModelSpec, fold: Fold) -> ModelSpec:
        """With the best of its grid on `tuning.windows` windows like the fold's, just before it.

        They are cut from the fold's own training rows, so they cost no Spark stage. The nightly
        ranker stays as it would run.
        """
        split, grid, config = fold.split, spec.grid(), self.config
        if len(grid) == 1 or spec.label == config.ranker or not isinstance(split, Window):
            return spec
        today, end = day_number(split.as_of), day_number(split.end)
        days = [today - back * (end - today) for back in range(config.tuning.windows, 0, -1)]

        def search(data: FoldData, runtime: Runtime) -> pd.DataFrame:
            rankers = [each.make(runtime) for each in grid]
            return pd.DataFrame({"best": [best_of(rankers, data.snapshot(), days, config.top_n)]})

        fold.prepare(spec.kind)
        with self.monitor.stage(f"Before {split.as_of}: tune {spec.label}"):
            parts = self._on_workers(search, fold, fold.workers_for(spec), config.seed)
        return grid[parts[0].at[0, "best"]]

    def measure_lists(self, lists: GivenLists, fold: Fold) -> pd.DataFrame:
        """Another system's lists, in the rows of `measure`."""
        fold.prepare(GivenRanker)
        workers, seed = fold.workers.count, self.config.seed
        return self._shared_out(
            lambda data, _: measure_given_lists(lists, data), fold, workers, seed
        )

    def _shared_out(self, work: Work, fold: Fold, workers: int, seed: int) -> pd.DataFrame:
        """Each of several workers tests its own users, and only those rows reach the driver."""
        parts = self._on_workers(work, fold, workers, seed)
        if workers == 1 or not any(len(part) for part in parts):
            return parts[0]
        rows = pd.concat([part for part in parts if len(part)])
        rows = rows.sort_values(USER, kind="stable", ignore_index=True)
        rows.attrs = parts[0].attrs
        return rows

    def _on_workers(self, work: Work, fold: Fold, workers: int, seed: int) -> list[pd.DataFrame]:
        if workers == 1 and not (fold.workers.count == 1 and fold.workers.for_gpu):
            return [work(fold.data, replace(self.runtime, seed=seed))]
        config, folder = self.config, fold.folder

        def on_a_share(runtime: Runtime) -> pd.DataFrame:
            return work(FoldData(config, folder, runtime.group), runtime)

        with explaining_failures(self.workspace.spark_log):  # tuning goes on after a TrainingError
            return run_on_workers(fold.spark, workers, config.training, seed, on_a_share)


def _fit_and_measure(spec: ModelSpec, data: FoldData, runtime: Runtime) -> pd.DataFrame:
    """The training curves go along as the rows' `attrs`."""
    model = spec.make(runtime)
    rows = (measure_ranker if spec.ranks else measure_rater)(model, data)
    rows.attrs = dict(model.curves)
    return rows


@contextmanager
def open_evaluator(config: Config, monitor: Monitor) -> Iterator[Evaluator]:
    """The cache holds work on the present inputs only, so removed rows leave it too."""
    workspace = Workspace(config)
    with workspace.locked("evaluation"), explaining_failures(workspace.spark_log):
        key = digest(data_fingerprint(config, workspace.spark_log), code_version(*_NOT_IN_FEATURES))
        cache = _own_cache(workspace, key)
        with monitor.stage("Read and check the inputs"):
            spark = start_spark_for(config.all_inputs, config, workspace.spark_log)
            if not (cache / "inputs" / COUNTS_FILE).exists():
                read_inputs(spark, config.inputs, config.timezone, cache / "inputs")
            inputs = open_inputs(spark, cache / "inputs")
            inputs, _ = match_returns(inputs, config, cache / "inputs")
            if config.rated:  # each fold checks only what it learns from, not its test rows
                rating_scale(inputs, config, day_after_newest(inputs.interactions, config))
        remove_tree(cache / "checkpoints")
        spark.sparkContext.setCheckpointDir(spark_url(cache / "checkpoints"))
        yield Evaluator(
            config, inputs, cache, runtime_for(config, monitor.progress), monitor, workspace
        )


def _own_cache(workspace: Workspace, key: str) -> Place:
    """Never one that a stalled evaluation may still write to. All others are deleted."""
    caches = children(workspace.folder / EVALUATION_CACHE)
    cache = next(
        (each for each in caches if each.name.startswith(key) and workspace.occupy(each)), None
    )
    if cache is None:
        cache = workspace.folder / EVALUATION_CACHE / f"{key}-{secrets.token_hex(4)}"
        workspace.occupy(cache)
    for other in caches:
        if other.name != cache.name:
            workspace.confirm()
            with tidying():
                remove_tree(other)
    return cache
