"""The nightly job.

inputs ─► ingest ─► topics ─► intervals ─► train ─► score ─► gate and register ─► publish
             └────► neighbourhoods ──────────┘

A finished stage is skipped while inputs, settings and code stay the same, so a rerun carries on.
"""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys import columns as c
from recsys import scoring
from recsys.config.job import Config
from recsys.datasets import ENGINE, spark_url
from recsys.errors import TrainingError
from recsys.features.cutoff import day_after_newest
from recsys.features.feedback import check_event_types
from recsys.features.store import FeatureStore
from recsys.inputs import open_inputs, read_inputs
from recsys.models.base import Runtime
from recsys.pipeline import health
from recsys.pipeline.feature_stages import FeatureStages
from recsys.pipeline.fingerprint import run_key
from recsys.pipeline.monitor import Monitor
from recsys.pipeline.publishing import Outcome, Publisher
from recsys.pipeline.workspace import Run
from recsys.spark import start_spark
from recsys.training.saving import train_and_save
from recsys.training.setup import check_models, runtime_for

STAGES = {
    "ingest": "Read and check the inputs",
    "topics": "Fit and infer topics",
    "intervals": "Bucket activity into intervals",
    "neighbourhoods": "Find Jaccard neighbourhoods",
    "train": "Train and validate",
    "score": "Make the lists",
    "publish": "Check and register the model",
}


@dataclass(frozen=True)
class Result:
    run: Run
    outcome: Outcome


def run_nightly(
    config: Config,
    as_of: date | None = None,
    *,
    until: str = "publish",
    full: bool = False,
    shadow: bool = False,
    monitor: Monitor | None = None,
) -> Result:
    """Run every unfinished stage up to `until`. With `full`, no earlier work is reused."""
    monitor, publisher = monitor or Monitor(), Publisher(config)
    workspace = publisher.workspace
    runtime = runtime_for(config, monitor.progress)
    check_models(config, runtime)
    as_of = as_of or (None if config.timed else config.today)
    with workspace.locked():
        key = run_key(config, as_of, workspace.spark_log)
        publisher.follow_pointer()
        same = [] if full else [run for run in workspace.runs() if run.record.key == key]
        run = same[-1] if same else workspace.new_run(key)
        night = _Night(config, publisher, run, as_of, runtime)
        for name in list(STAGES)[: list(STAGES).index(until) + 1]:
            if name not in run.record.seconds:
                with monitor.stage(STAGES[name]):
                    night.do(name)
        if until != "publish":
            return Result(run, Outcome.PARTIAL)
        try:
            outcome = publisher.publish(run, shadow)
            return Result(Run.open(run.folder), outcome)
        finally:
            publisher.prune()


@dataclass(frozen=True)
class _Night:
    config: Config
    publisher: Publisher
    run: Run
    as_of: date | None
    runtime: Runtime

    def do(self, stage: str) -> None:
        action: Callable[[], None] = getattr(self, stage)
        started, record = time.monotonic(), self.run.record
        try:
            if not record.failure or stage == "publish":
                action()
        except TrainingError as error:
            record.failure = str(error)
        record.seconds[stage] = time.monotonic() - started
        self.run.save()

    def ingest(self) -> None:
        config, record = self.config, self.run.record
        inputs = read_inputs(self.spark, config.inputs, config.timezone, self.run.folder / "inputs")
        check_event_types(inputs.interactions, config.feedback)
        record.as_of = self.as_of or day_after_newest(inputs.interactions, config)
        record.as_of_given = self.as_of is not None
        self.features.index()
        index = self.store.index
        record.input_rows = {name: asdict(counts) for name, counts in inputs.counts.items()}
        record.sizes = {"users": len(index.users), "items": len(index.items)}
        record.networks = health.network_health(self.features.visible, index)

    def topics(self) -> None:
        self.features.topics()

    def intervals(self) -> None:
        self.features.ratings()
        self.features.intervals()

    def neighbourhoods(self) -> None:
        self.features.neighbourhoods()

    def train(self) -> None:
        trained = train_and_save(self.config, self.store, self.run.model, self.runtime)
        record, names = (
            self.run.record,
            {"ranking": self.config.ranker, "rating": self.config.rater},
        )
        record.validation = trained.validation
        record.parameters = {"engine": ENGINE, "device": self.runtime.device}
        for role, model in trained.models.items():
            record.parameters[role] = {"model": names[role], "settings": asdict(model.settings)}
            record.curves |= {f"{role}.{name}": curve for name, curve in model.curves.items()}

    def score(self) -> None:
        config, spark, store, run = self.config, self.spark, self.store, self.run
        min_shared = config.neighbourhoods.min_shared_users
        tables = {c.SIMILAR_ITEMS: scoring.similar_items(spark, store, config.top_n, min_shared)}
        if store.text_model.n_topics:
            tables[c.ITEM_TOPICS] = scoring.item_topics(spark, store)
        if config.ranker:
            tables[c.RECOMMENDATIONS] = scoring.recommendations(spark, run.model)
        stamp = {c.RUN_ID: F.lit(run.id), c.AS_OF: F.lit(run.record.as_of)}
        for name, rows in tables.items():
            with scoring.explaining_bad_scores():
                rows.withColumns(stamp).write.mode("overwrite").parquet(spark_url(run.table(name)))
        if config.ranker:
            lists = spark.read.parquet(spark_url(run.table(c.RECOMMENDATIONS)))
            run.record.lists = health.list_health(lists, run.model, config.top_n)

    def publish(self) -> None:
        self.publisher.check_and_register(self.run)

    @cached_property
    def spark(self) -> SparkSession:
        return start_spark(self.publisher.workspace.spark_log, self.config.spark)

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.run.folder / "features")

    @cached_property
    def features(self) -> FeatureStages:
        inputs, as_of = open_inputs(self.spark, self.run.folder / "inputs"), self.run.record.as_of
        assert as_of is not None
        for_ratings = self.config.rater is not None
        return FeatureStages(self.config, inputs, as_of, self.store, self.runtime, for_ratings)
