"""Apply the current items, stock, rules and lists to the live model.

items, users and rules' files ─► index ─► score ─► gate and register ─► publish

A refresh is a run like any other, but it reads no events and trains nothing. It shares the files
of the night that trained its model, and takes over that night's facts about events and training.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import cache, partial

import pyarrow as pa
from pyspark.sql import SparkSession

from recsys import columns as c
from recsys.config.inputs import Input
from recsys.config.job import Config
from recsys.config.period import day_number, local_moment, split_moment
from recsys.config.section import digest
from recsys.data.index import Index
from recsys.data.manifest import MANIFEST, save_manifest
from recsys.data.state import RESTED, STATE
from recsys.errors import InputError
from recsys.etl.catalogue import with_items, with_users
from recsys.etl.listing import with_rules
from recsys.ingest.reading import keyed_rows
from recsys.ingest.scanning import Spark
from recsys.pipeline import Monitor, fingerprint, stages
from recsys.pipeline.health import filled_in
from recsys.pipeline.runner import Runner
from recsys.pipeline.starting import start_spark_for
from recsys.publish.barred import expired_by_now
from recsys.publish.gate.named_lists import list_designs
from recsys.publish.list_log import ListLog
from recsys.publish.pointer import Outcome, Publisher, Result
from recsys.publish.pruning import prune
from recsys.publish.rotation import write_rested
from recsys.publish.tables import is_whole
from recsys.scoring import write_part
from recsys.spark.failures import explaining_failures
from recsys.storage import Place, file_sizes, parquet_dataset, remove_tree, share_file
from recsys.workspace.folder import Workspace
from recsys.workspace.run import RECORD, TABLES, ListDesign, Night, Run

MOST_LISTS_ON_THE_DRIVER = 50_000
_NEEDED = ("features/", "model/", f"{TABLES}/{c.ITEM_TOPICS}/")
_FROM_THE_NIGHT = (
    *("learned", "lineage", "refitted", "interval", "interval_derived", "horizon"),
    *("parameters", "sizes", "domains", "ratings", "validation"),
)


@dataclass(frozen=True)
class Applied:
    listing: str
    rules: str
    designs: dict[str, ListDesign]
    input_rows: dict[str, dict[str, int]]
    filled: dict[str, float]
    notes: list[str]


def run_refresh(
    config: Config,
    as_of: date | None = None,
    *,
    shadow: bool = False,
    monitor: Monitor | None = None,
) -> Result:
    """Remake the live model's tables, and publish them if the gate agrees.

    Args:
        config: The recommender. Settings that models learn by wait for the next run.
        as_of: When items must be available; by default the live run's date and time. It may not
            be earlier than the night that trained the model.
        shadow: Check and register the run, but leave the live one in place.
        monitor: Is told of each stage.

    Returns:
        The run as saved, which is the live one if nothing has changed. A refusal raises
        RefusedError.
    """
    publisher = Publisher(config)
    workspace = publisher.workspace
    workspace.require_live()
    with workspace.locked():
        live = workspace.require_live()
        night = _night_of(live, workspace)
        moment = _moment(config, as_of, live, night)
        spark = cache(partial(_start_spark, config, workspace))
        listing = fingerprint.listing_key(config, spark)
        key = digest(night.id, moment, listing, fingerprint.code_version())
        same = (each for each in (live, night) if _has_applied(each, listing, moment))
        run = next(same, None) or fingerprint.run_to_resume(workspace, key)
        is_given = as_of is not None or live.record.as_of_given
        run = run or _new_run(workspace, key, night, moment, is_given)
        try:
            if "publish" not in run.record.seconds:
                runner = Runner(workspace, monitor or Monitor(), "publish")
                run = _run_stages(runner, run, night, spark, listing, publisher)
            result = _publish(publisher, run, live, shadow)
        finally:
            unpruned = prune(workspace, publisher.followers.tracker, config.keep_runs, run)
        left = [*_left_in_the_lists(config, result), *_waiting_settings(config, night)]
    return replace(result, warnings=(*result.warnings, *left, *unpruned))


def _moment(config: Config, as_of: date | None, live: Run, night: Run) -> date:
    moment = local_moment(as_of, config.timezone) if as_of else live.record.moment
    assert moment is not None
    if day_number(moment) < night.record.cutoff:
        raise InputError(
            f"--as-of {moment}: the live model has seen the events up to {night.record.moment}. "
            "Give that date or a later one."
        )
    return moment


def _publish(publisher: Publisher, run: Run, live: Run, shadow: bool) -> Result:
    """One that changes nothing leaves a refused night the last that ran, which `promote` takes."""
    last = max(publisher.workspace.runs(), key=lambda each: each.record.recency)
    if run.id == live.id and not last.record.night:
        publisher.followers.follow_pointer()
        return Result(run, Outcome.UNCHANGED)
    return publisher.publish(run, shadow)


def _night_of(live: Run, workspace: Workspace) -> Run:
    if not live.record.listing:
        raise InputError(
            f"The live run {live.id} was made by Crossloop 0.1.0, and lacks what a refresh needs. "
            "Run `recsys run` once."
        )
    night = workspace.find(live.night_id)
    lost = night.damaged_file(_NEEDED) if night else RECORD
    if night is None or lost:
        raise InputError(
            f"Run {live.night_id} trained the live model, but its file {lost} is lost or cut "
            "short. `recsys run` makes a new one."
        )
    return night


def _has_applied(run: Run, listing: str, moment: date) -> bool:
    return (run.record.listing, run.record.moment) == (listing, moment) and is_whole(run)


def _new_run(workspace: Workspace, key: str, night: Run, moment: date, is_given: bool) -> Run:
    (day, time_of_day), facts = split_moment(moment), dict(night.record)
    return workspace.new_run(
        key,
        **{name: facts[name] for name in _FROM_THE_NIGHT},
        night=Night(**{name: facts[name] for name in Night.model_fields}),
        as_of=day,
        time_of_day=time_of_day,
        as_of_given=is_given,
    )


def _run_stages(
    runner: Runner, run: Run, night: Run, spark: Spark, listing: str, publisher: Publisher
) -> Run:
    """The diagram. Spark starts only for what needs it, and MLflow is imported meanwhile."""
    config = publisher.config
    executors = None if _has_few_users(config, night) else spark
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(lambda: publisher.followers.tracker)
        if executors or any(sink.url is None for sink in config.publish):
            spark()
        run = runner.do(run, "ingest", lambda: _apply(spark, config, run, night, listing))
        connecting.result()
    publisher.followers.prepare()
    run = runner.do(run, "score", lambda: _score(executors and executors(), config, run, night))
    return runner.do(run, "publish", lambda: publisher.check_and_register(run))


def _has_few_users(config: Config, night: Run) -> bool:
    """The driver makes their lists sooner than executors could start."""
    return night.record.sizes["users"] * len(config.all_lists) <= MOST_LISTS_ON_THE_DRIVER


def _start_spark(config: Config, workspace: Workspace) -> SparkSession:
    with explaining_failures(workspace.spark_log):
        return start_spark_for(fingerprint.refreshed_inputs(config), config, workspace.spark_log)


def _apply(spark: Spark, config: Config, run: Run, night: Run, listing: str) -> Applied:
    """The night's model, with today's items, users and rules ─► `run.model`."""
    index, then, moment = Index.load(night.model), night.record, run.record.moment
    assert moment is not None
    counts = {name: each for name, each in then.input_rows.items() if name != "items"}
    filled = {key: share for key, share in then.filled.items() if not key.startswith("items.")}

    def read(name: str, spec: Input, key: str) -> pa.Table:
        rows, found = keyed_rows(spark, name, spec, index.timezone, run.inputs)
        counts[name] = asdict(found)
        filled.update({f"{name}.{each}": share for each, share in filled_in(rows, key).items()})
        return rows

    items, users = config.inputs.items, config.ruled_user_attributes and config.inputs.users
    index, of_items = with_items(index, items and read("items", items, c.ITEM), config, moment)
    index, of_users = with_users(index, read("users", users, c.USER) if users else None, config)
    index = with_rules(index, spark, config, moment)
    _save_model(index, config, run.model, night.model)
    origin = f"A refresh of the model of run {night.id}, which saw the events up to {then.moment}."
    notes = [origin, *of_items, *of_users, *index.rule_notes]
    return Applied(listing, digest(config.rules), list_designs(config), counts, filled, notes)


def _save_model(index: Index, config: Config, folder: Place, trained: Place) -> None:
    """What is its own is written first, or last, so that no file of the night is written over."""
    remove_tree(folder)
    index.save(folder)
    own = (*file_sizes(folder), MANIFEST, f"{STATE}/{RESTED}/")
    for name in file_sizes(trained):
        if not name.startswith(own):
            share_file(trained / name, folder / name)
    write_rested(config, folder)
    save_manifest(folder, config.top_n)


def _score(spark: SparkSession | None, config: Config, run: Run, night: Run) -> stages.Scored:
    """`run.model` ─► all tables."""
    remove_tree(run.folder / TABLES)
    stages.write_product_pages(run, Index.load(run.model), config.top_n)
    if night.table(c.ITEM_TOPICS).exists():
        table = parquet_dataset(night.table(c.ITEM_TOPICS))
        columns = [name for name in table.schema.names if name not in (c.RUN_ID, c.AS_OF)]
        parts = list(table.get_fragments())
        for number, rows in enumerate(part.to_table(columns=columns) for part in parts):
            write_part(rows, run.table(c.ITEM_TOPICS), run.id, run.record.as_of, number)
    return stages.lists(spark, run)


def _left_in_the_lists(config: Config, result: Result) -> list[str]:
    """Removed users, and items that have expired on the clock, unless the past is replayed."""
    run, log = result.run, ListLog(config)
    is_live = result.outcome in (Outcome.PUBLISHED, Outcome.UNCHANGED)
    is_replay = log.is_late(run.record) and log.is_late(run.record.as_trained)
    expired = expired_by_now(run, config) if is_live and not is_replay else []
    return [*expired, *log.users_back_in(run)]


def _waiting_settings(config: Config, night: Run) -> list[str]:
    now, then = fingerprint.learned_settings(config), night.record.learned
    changed = ", ".join(f"`{key}`" for key in now if now[key] != then.get(key, now[key]))
    return [f"The changes to {changed} wait for the next `recsys run`."] if changed else []
