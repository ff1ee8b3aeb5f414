"""The nightly job.

inputs ─► ingest ─► topics ─► intervals ─► train ─► score ─► gate and register ─► publish
             └────► neighbourhoods ──────────┘

A finished stage is skipped while inputs, settings and code stay the same, so a rerun carries on.
Between refits, topics and training start from the live run.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import cache, partial

from recsys.config.job import Config
from recsys.config.period import local_moment
from recsys.etl import topics
from recsys.etl.store import FeatureStore
from recsys.models.base import Runtime
from recsys.pipeline import Monitor, stages
from recsys.pipeline.fingerprint import run_key, run_to_resume, run_to_start_from
from recsys.pipeline.runner import Runner, Signal
from recsys.pipeline.starting import start_spark_for
from recsys.publish.pointer import Outcome, Publisher, Result
from recsys.publish.pruning import prune
from recsys.spark import runs_locally, start_spark
from recsys.spark.background import in_background
from recsys.spark.failures import explaining_failures
from recsys.spark.tasks import warm_up
from recsys.training.setup import check_models, runtime_for
from recsys.training.sizing import ON_THE_DRIVER
from recsys.workspace.run import Run

MOST_ITEMS_SIDE_BY_SIDE = 100_000
"""With a rater, the Jaccard table is wide, and its tasks would add much to training's memory."""


def run_nightly(
    config: Config,
    as_of: date | None = None,
    *,
    until: str = "publish",
    full: bool = False,
    shadow: bool = False,
    monitor: Monitor | None = None,
) -> Result:
    """Run every unfinished stage, and publish if the gate agrees.

    Args:
        config: The recommender, with its inputs and workspace.
        as_of: Only earlier rows are seen. A date stands for its 00:00, and a datetime without a
            zone is in the config's. By default the day after the newest interaction.
        until: The last stage to run, one of `STAGES`.
        full: Reuse no earlier work.
        shadow: Check and register the run, but leave the live one in place.
        monitor: Is told of each stage, and of training's progress.

    Returns:
        The run as saved, and whether it went live. A refusal raises RefusedError.
    """
    monitor, publisher = monitor or Monitor(), Publisher(config)
    workspace = publisher.workspace
    runtime = runtime_for(config, monitor.progress)
    check_models(config, runtime)
    as_of = local_moment(as_of, config.timezone) if as_of else None
    as_of = as_of or (None if config.timed else config.today)
    with workspace.locked(), ExitStack() as background:
        key = run_key(config, as_of, workspace.spark_log)
        run = None if full else run_to_resume(workspace, key)
        if run is None:
            _start_spark_and_mlflow(config, publisher, background)
        publisher.followers.prepare()
        run = run or workspace.new_run(key, full)
        prune(workspace, publisher.followers.tracker, config.keep_runs, run)
        runner = Runner(workspace, monitor, until)
        run = _run_stages(runner, run, config, as_of, runtime, publisher)
        if until != "publish":
            return Result(run, Outcome.PARTIAL)
        try:
            result = publisher.publish(run, shadow)
        finally:
            unpruned = prune(workspace, publisher.followers.tracker, config.keep_runs, run)
        return replace(result, warnings=(*result.warnings, *unpruned))


def _run_stages(
    runner: Runner,
    run: Run,
    config: Config,
    as_of: date | None,
    runtime: Runtime,
    publisher: Publisher,
) -> Run:
    """The diagram. Spark and the features are opened by the first stage that is due to use them."""
    workspace, store = runner.workspace, FeatureStore(run.features)
    spark = cache(lambda: start_spark(workspace.spark_log, config.spark_settings))
    features_at = cache(lambda day: stages.open_features(spark(), config, run, day, store, runtime))
    start_of = partial(run_to_start_from, workspace, config)

    run = runner.do(
        run, "ingest", lambda: stages.ingest(spark(), config, run, as_of, features_at, start_of)
    )
    features = partial(features_at, run.record.moment)
    workers = ON_THE_DRIVER
    if runner.is_due(run, "train"):
        with explaining_failures(workspace.spark_log):
            workers = stages.size_training(spark, config, run.record, store, features)
    if workers.note:
        runner.monitor.note(workers.note)

    run = runner.do(run, "topics", lambda: stages.topics(features(), start_of(run)))
    run = runner.do(run, "intervals", lambda: stages.intervals(features()))

    def neighbourhoods(table_written: Signal | None = None) -> None:
        stages.neighbourhoods(features(), run, table_written)

    def train(wait_for_table: Signal | None = None) -> stages.Fitted:
        earlier = workspace.find(run.record.started_from)
        return stages.train(spark, config, run, earlier, runtime, workers, wait_for_table)

    # A ranker reads the table only for its last fit, and on the driver leaves the executors idle.
    has_room = not config.rater or run.record.sizes["items"] <= MOST_ITEMS_SIDE_BY_SIDE
    if workers.count == 1 and not workers.for_gpu and has_room:
        run = runner.do_side_by_side(
            run, spark, ("neighbourhoods", neighbourhoods), ("train", train)
        )
    run = runner.do(run, "neighbourhoods", neighbourhoods)
    run = runner.do(run, "train", train)

    run = runner.do(run, "score", lambda: stages.score(spark(), run, store))
    return runner.do(run, "publish", lambda: publisher.check_and_register(run))


def _start_spark_and_mlflow(config: Config, publisher: Publisher, background: ExitStack) -> None:
    """Each takes seconds, one in other processes and one in this."""
    log = publisher.workspace.spark_log
    with ThreadPoolExecutor(1) as pool, explaining_failures(log):
        connecting = pool.submit(lambda: publisher.followers.tracker)
        spark = start_spark_for(config.all_inputs, config, log)
        if runs_locally(spark):
            background.enter_context(in_background(spark, partial(warm_up, spark, topics.__name__)))
        connecting.result()
