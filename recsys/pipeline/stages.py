"""The nightly job's stages. Each writes files, and returns what belongs in the run's record.

The last, which is the gate, is in recsys.publish.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date, time
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from recsys import columns as c
from recsys import scoring
from recsys.config.job import Config
from recsys.config.period import parse_period, split_moment
from recsys.config.section import digest
from recsys.data.index import Index
from recsys.datasets import ENGINE
from recsys.etl.cutoff import day_after_newest
from recsys.etl.returns import match_returns, open_matched
from recsys.etl.store import FeatureStore
from recsys.ingest import open_inputs, read_inputs
from recsys.memory import release_own_memory
from recsys.metrics.statistics import Comparison
from recsys.models.base import Runtime
from recsys.pipeline import health
from recsys.pipeline.feature_stages import FeatureStages
from recsys.pipeline.fingerprint import learned_settings, lineage, listing_key
from recsys.pipeline.runner import Signal
from recsys.publish.gate.named_lists import list_designs
from recsys.publish.rotation import write_rested
from recsys.scoring import product_pages
from recsys.serving.recommender import Recommender
from recsys.spark import release_memory, runs_locally
from recsys.training.setup import fixed_interval, nightly_types, unused_attributes
from recsys.training.sizing import Size, Workers, choose_workers
from recsys.training.task import Task, train_and_save
from recsys.workspace.run import (
    INTERACTIONS,
    DomainHealth,
    ListDesign,
    ListHealth,
    RatingHealth,
    Record,
    Run,
)

FEW_LISTS = 10_000
"""The driver makes as many in the time that tasks beside it take to import torch."""


@dataclass(frozen=True)
class Ingested:
    as_of: date
    time_of_day: time
    as_of_given: bool
    interval: str | None
    interval_derived: bool
    horizon: str | None
    input_rows: dict[str, dict[str, int]]
    sizes: dict[str, int]
    domains: dict[str, DomainHealth]
    filled: dict[str, float]
    rules: str
    designs: dict[str, ListDesign]
    listing: str
    learned: dict[str, str]
    ratings: RatingHealth | None
    notes: list[str]


@dataclass(frozen=True)
class Origin:
    """Where the run's topics come from, and so its first weights."""

    lineage: str
    started_from: str | None
    refitted: date | None


@dataclass(frozen=True)
class Fitted:
    validation: dict[str, Comparison]
    curves: dict[str, list[float]]
    parameters: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True)
class Scored:
    lists: ListHealth | None
    named_lists: dict[str, ListHealth]
    not_finite: dict[str, int]


def open_features(
    spark: SparkSession,
    config: Config,
    run: Run,
    as_of: date,
    store: FeatureStore,
    runtime: Runtime,
) -> FeatureStages:
    """The transforms from the clean rows in `run.inputs` to `store`."""
    inputs = open_matched(open_inputs(spark, run.inputs), config, run.inputs)
    return FeatureStages(config, inputs, as_of, store, runtime, config.rater is not None)


def ingest(
    spark: SparkSession,
    config: Config,
    run: Run,
    as_of: date | None,
    features_at: Callable[[date], FeatureStages],
    start_of: Callable[[Run], Run | None],
) -> Ingested:
    """The user's files ─► clean rows in `run.inputs`, and the index of users, items and intervals.

    A derived interval is that of the run that `start_of` finds, whose weights were learned on it.
    """
    listing = listing_key(config, lambda: spark)
    inputs = read_inputs(spark, config.inputs, config.timezone, run.inputs)
    inputs, notes = match_returns(inputs, config, run.inputs)
    moment = as_of or day_after_newest(inputs.interactions, config)
    day, time_of_day = split_moment(moment)
    fixed, start = (
        fixed_interval(config),
        start_of(run.with_facts(as_of=day, time_of_day=time_of_day)),
    )
    kept = parse_period(start.record.interval) if start and start.record.interval else None
    features = features_at(moment)
    activity = features.index(fixed or kept)
    index, scale = features.store.index, features.scale
    ratings = RatingHealth(**vars(scale), liked=scale.likes / scale.ratings) if scale else None
    return Ingested(
        as_of=day,
        time_of_day=time_of_day,
        as_of_given=as_of is not None,
        interval=index.interval,
        interval_derived=config.timed and fixed is None,
        horizon=index.interval,
        input_rows={name: asdict(counts) for name, counts in inputs.counts.items()},
        sizes={"users": len(index.users), "items": len(index.items)},
        domains=health.domain_health(features.visible, activity, index, config),
        filled=health.filled_shares(inputs, config),
        rules=digest(config.rules),
        designs=list_designs(config),
        listing=listing,
        learned=learned_settings(config),
        ratings=ratings,
        notes=notes
        + index.rule_notes
        + unused_attributes(config)
        + ([scale.describe()] if scale else []),
    )


def size_training(
    spark: Callable[[], SparkSession],
    config: Config,
    record: Record,
    store: FeatureStore,
    features: Callable[[], FeatureStages],
) -> Workers:
    """Chosen anew whenever training is due, since a rerun may have another driver or cluster."""
    rows = {name: domain.rows for name, domain in record.domains.items()}
    interactions = rows.pop(INTERACTIONS)
    at_most = Size(interactions, interactions, sum(rows.values()), **record.sizes)
    models, buckets = nightly_types(config), store.index.n_buckets
    return choose_workers(config, models, at_most, buckets, lambda: features().visible, spark)


def topics(features: FeatureStages, start: Run | None) -> Origin:
    """Texts ─► the vocabulary and topics, or those of `start`, and their counts per interval."""
    features.topics(FeatureStore(start.features) if start else None)
    if start:
        return Origin(lineage(features.config), start.id, start.record.refitted)
    return Origin(lineage(features.config), None, features.store.index.as_of)


def intervals(features: FeatureStages) -> None:
    """Interactions ─► the training sets of events and ratings."""
    if features.for_ratings:
        features.ratings()
    features.intervals()


def neighbourhoods(features: FeatureStages, run: Run, table_written: Signal | None) -> None:
    """Interactions ─► the Jaccard table and the baskets' table ─► those for product pages."""
    features.neighbourhoods(float(features.store.index.listable.mean()))
    features.product_pages()
    if table_written:
        table_written()
    write_product_pages(run, features.store.index, features.config.top_n)
    release_own_memory()  # training may be under way in this process


def write_product_pages(run: Run, index: Index, top_n: int) -> None:
    """`similar_items` and `bought_together` for the stock in `index`, without Spark or events."""
    saved = FeatureStore(run.features).product_pages
    assert run.record.as_of
    product_pages.write(saved, index, top_n, run.table, run.id, run.record.as_of)


def train(
    spark: Callable[[], SparkSession],
    config: Config,
    run: Run,
    start: Run | None,
    runtime: Runtime,
    workers: Workers,
    wait_for_table: Signal | None,
) -> Fitted:
    """The training sets, the Jaccard table and the weights of `start` ─► `run.model`."""
    task = Task(config, run.features, run.model, start.model if start else None, wait_for_table)
    release_memory()
    rotate = partial(write_rested, config, run.model)
    trained = train_and_save(task, runtime, workers, spark, before_manifest=rotate)
    notes = run.record.notes + ([workers.note] if workers.note else [])
    notes += [note for own in trained.notes.values() for note in own]
    parameters = {"engine": ENGINE, **trained.parameters}
    return Fitted(trained.validation, trained.curves, parameters, notes)


def score(spark: SparkSession, run: Run, store: FeatureStore) -> Scored:
    """The trained model ─► every user's lists, the popular ones, and every item's topics."""
    if store.text_model.n_topics:
        scoring.write_item_topics(store, run.table(c.ITEM_TOPICS), run.id, run.record.as_of)
    n_lists = len(store.index.users) * len(store.index.policies)
    return lists(None if runs_locally(spark) and n_lists <= FEW_LISTS else spark, run)


def lists(spark: SparkSession | None, run: Run) -> Scored:
    """The model ─► every user's lists and the popular ones. Without Spark, on the driver."""
    recommender, stamp = Recommender(run.model), (run.id, run.record.as_of)
    if not recommender.artifact.has("ranker"):
        return Scored(None, {}, health.not_finite(run))
    scoring.write_part(recommender.popular(), run.table(c.POPULAR), *stamp)
    scoring.write_lists(spark, recommender, run.table, *stamp)
    found = health.list_health(run, recommender)
    return Scored(found.pop(c.RECOMMENDATIONS), found, health.not_finite(run))
