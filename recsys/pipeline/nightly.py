"""The nightly job.

inputs ─► ingest ─► topics ─► intervals ─► train ─► score ─► gate and register ─► publish
             └────► neighbourhoods ──────────┘

A finished stage is skipped while inputs, settings and code stay the same, so a rerun carries on.
Between refits, topics and training start from the live run.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property, partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys import columns as c
from recsys import scoring
from recsys.config.job import Config
from recsys.datasets import ENGINE
from recsys.errors import TrainingError
from recsys.etl.cutoff import day_after_newest
from recsys.etl.feedback import check_event_types
from recsys.etl.listing import unmatched_ids
from recsys.etl.store import FeatureStore
from recsys.ingest import open_inputs, read_inputs
from recsys.models.base import Runtime
from recsys.pipeline import health
from recsys.pipeline.feature_stages import FeatureStages
from recsys.pipeline.fingerprint import lineage, run_key
from recsys.pipeline.monitor import Monitor
from recsys.pipeline.starting_point import run_to_resume, run_to_start_from
from recsys.pipeline.steps import STAGES, unfinished_steps
from recsys.publish.barred import rules_digest
from recsys.publish.pointer import Outcome, Publisher, Result
from recsys.publish.pruning import prune
from recsys.spark import release_memory, start_spark
from recsys.spark.background import in_background
from recsys.spark.failures import explaining_failures
from recsys.storage import spark_url
from recsys.training.artifact import train_and_save
from recsys.training.setup import check_models, runtime_for
from recsys.training.task import Task
from recsys.workspace.record import RatingHealth
from recsys.workspace.run import Run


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
        run = None if full else run_to_resume(workspace, key)
        if run is None:
            _start_spark_and_mlflow(config, publisher)
        publisher.followers.prepare()
        run = run or workspace.new_run(key, full)
        prune(workspace, publisher.followers.tracker, config.keep_runs, run)
        night = _Night(config, publisher, run, as_of, runtime)
        for stages in unfinished_steps(config, run, until):
            with monitor.stage("; ".join(STAGES[name] for name in stages)):
                night.do(*stages)
        if until != "publish":
            return Result(run, Outcome.PARTIAL)
        try:
            return publisher.publish(run, shadow)
        finally:
            prune(workspace, publisher.followers.tracker, config.keep_runs, run)


def _start_spark_and_mlflow(config: Config, publisher: Publisher) -> None:
    """Each takes seconds, one in the JVM and one in Python."""
    log = publisher.workspace.spark_log
    with ThreadPoolExecutor(1) as pool, explaining_failures(log):
        connecting = pool.submit(lambda: publisher.followers.tracker)
        start_spark(log, config.spark_settings)
        connecting.result()


@dataclass(frozen=True)
class _Night:
    config: Config
    publisher: Publisher
    run: Run
    as_of: date | None
    runtime: Runtime

    def do(self, stage: str, beside: str | None = None) -> None:
        """Neither stage counts as finished until both are, since both write to the run's folder."""
        self.publisher.workspace.confirm()
        if beside:
            with in_background(self.spark, partial(self._timed, beside)) as other:
                own = self._timed(stage)
            seconds = {beside: other.result(), stage: own}
        else:
            seconds = {stage: self._timed(stage)}
        self.publisher.workspace.confirm()
        self.run.take_inventory()
        self.run.record.seconds.update(seconds)
        self.run.save()

    def _timed(self, stage: str) -> float:
        action: Callable[[], None] = getattr(self, stage)
        started, record = time.monotonic(), self.run.record
        try:
            if not record.failure or stage == "publish":
                with explaining_failures(self.publisher.workspace.spark_log):
                    action()
        except TrainingError as error:
            record.failure = str(error)
        return time.monotonic() - started

    def ingest(self) -> None:
        config, record = self.config, self.run.record
        inputs = read_inputs(self.spark, config.inputs, config.timezone, self.run.inputs)
        check_event_types(inputs.interactions, config.feedback)
        record.as_of = self.as_of or day_after_newest(inputs.interactions, config)
        record.as_of_given = self.as_of is not None
        self.features.index()
        index = self.store.index
        record.input_rows = {name: asdict(counts) for name, counts in inputs.counts.items()}
        record.sizes = {"users": len(index.users), "items": len(index.items)}
        record.networks = health.domain_health(self.features.visible, index, config)
        record.filled = health.filled_shares(inputs, config)
        record.rules = rules_digest(config)
        record.notes = unmatched_ids(index.id_rules)
        if scale := self.features.scale:
            record.notes.append(scale.describe())
            record.ratings = RatingHealth(**vars(scale), liked=scale.likes / scale.ratings)

    def topics(self) -> None:
        record, workspace = self.run.record, self.publisher.workspace
        record.lineage = lineage(self.config)
        start = run_to_start_from(workspace, self.config, self.run)
        record.started_from = start.id if start else None
        record.refitted = start.record.refitted if start else record.as_of
        self.features.topics(FeatureStore(start.features) if start else None)

    def intervals(self) -> None:
        if self.config.rater:
            self.features.ratings()
        self.features.intervals()

    def neighbourhoods(self) -> None:
        self.features.neighbourhoods()
        top_n, min_shared = self.config.top_n, self.config.neighbourhoods.min_shared_users
        self._write(
            c.SIMILAR_ITEMS, scoring.similar_items(self.spark, self.store, top_n, min_shared)
        )

    def train(self) -> None:
        record = self.run.record
        start = self.publisher.workspace.find(record.started_from)
        task = Task(self.config, self.store.folder, self.run.model, start.model if start else None)
        release_memory()
        trained = train_and_save(task, self.runtime, lambda: self.spark)
        record.validation, record.curves = trained.validation, trained.curves
        record.parameters = {"engine": ENGINE, **trained.parameters}

    def score(self) -> None:
        config, spark, store, run = self.config, self.spark, self.store, self.run
        if store.text_model.n_topics:
            self._write(c.ITEM_TOPICS, scoring.item_topics(spark, store))
        if config.ranker:
            lists = self._write(c.RECOMMENDATIONS, scoring.recommendations(spark, run.model))
            run.record.lists = health.list_health(lists, run.model, config.top_n)

    def publish(self) -> None:
        self.publisher.check_and_register(self.run)

    def _write(self, table: str, rows: DataFrame) -> DataFrame:
        """Returns the table as written."""
        url, record = spark_url(self.run.table(table)), self.run.record
        rows = rows.withColumns({c.RUN_ID: F.lit(record.run_id), c.AS_OF: F.lit(record.as_of)})
        rows.write.mode("overwrite").parquet(url)
        return self.spark.read.schema(rows.schema).parquet(url)

    @cached_property
    def spark(self) -> SparkSession:
        return start_spark(self.publisher.workspace.spark_log, self.config.spark_settings)

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.run.features)

    @cached_property
    def features(self) -> FeatureStages:
        inputs, as_of = open_inputs(self.spark, self.run.inputs), self.run.record.as_of
        assert as_of is not None
        for_ratings = self.config.rater is not None
        return FeatureStages(self.config, inputs, as_of, self.store, self.runtime, for_ratings)
