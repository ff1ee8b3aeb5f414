"""Describe the inputs and what would run on them, training nothing."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date

import pandas as pd
from pyspark.sql import SparkSession

from recsys.columns import ITEM, USER
from recsys.config.inputs import InputsConfig
from recsys.config.job import Config
from recsys.config.period import date_of, local_moment
from recsys.data.index import Index
from recsys.data.policy import Repeats
from recsys.errors import ConfigError, InputError, Problems
from recsys.etl import attributes
from recsys.etl.activity import DAY, Activity, activity_of
from recsys.etl.cutoff import day_after_newest, visible_at
from recsys.etl.ids import build_index
from recsys.etl.listing import rule_ids
from recsys.etl.rating_scale import rating_scale
from recsys.etl.returns import match_returns
from recsys.ingest import Inputs, read_inputs
from recsys.models.base import Runtime
from recsys.pipeline.health import domain_health
from recsys.pipeline.starting import start_spark_for
from recsys.publish.registry.destination import destination
from recsys.spark.failures import explaining_failures
from recsys.storage import Place, remove_tree
from recsys.training.setup import check_models, fixed_interval, learns_attributes, unused_attributes
from recsys.workspace.folder import Workspace
from recsys.workspace.overlap import check_workspace
from recsys.workspace.run import DomainHealth


@dataclass(frozen=True)
class Checked:
    as_of: date
    domains: pd.DataFrame
    notes: list[str]


def check_config(config: Config, inputs_known: bool = True) -> None:
    """What loading cannot tell, and what takes no data."""
    problems = Problems()
    with problems.noted():
        check_models(config, Runtime(), inputs_known)
    with problems.noted():
        check_workspace(config)
    with problems.noted():
        destination(config)
    problems.refuse()


def check_inputs(config: Config, as_of: date | None) -> Checked:
    """Raises one refusal with all problems of the config, or else with all those of the data."""
    check_config(config)
    workspace = Workspace(config)
    scratch = workspace.folder / "checked-inputs"
    with workspace.locked("check"), explaining_failures(workspace.spark_log), ExitStack() as tidy:
        tidy.callback(remove_tree, scratch)
        spark = start_spark_for(config.all_inputs, config, workspace.spark_log)
        problems, fixed = Problems(), fixed_interval(config)
        inputs, is_whole = _read(spark, config, scratch, problems)
        with problems.noted():
            inputs, on_returns = match_returns(inputs, config, scratch)
        as_of = local_moment(
            as_of or day_after_newest(inputs.interactions, config), config.timezone
        )
        visible = visible_at(inputs, config, as_of)
        with problems.noted():
            scale = rating_scale(inputs, config, as_of)
        if is_whole:
            activity = activity_of(visible, list(config.inputs.sources))
            with problems.noted():
                index, item_attributes = build_index(
                    visible, activity, config.with_interval(fixed), as_of, strict=True
                )
        problems.refuse()
        domains = domain_health(visible, activity, index, config)
    rows = [
        {"input": name, "rows": f"{health.rows:,}", **_extent(activity, number, health)}
        | {"overlap": "" if health.overlap is None else f"{health.overlap:.0%} of target users"}
        for number, (name, health) in enumerate(domains.items())
    ]
    rows += [
        dict.fromkeys(rows[0], "") | {"input": name, "rows": f"{counts.kept:,}"}
        for name, counts in inputs.counts.items()
        if name not in domains
    ]
    notes = [
        f"{name}: {counts.skipped:,} bad rows skipped, {counts.filtered:,} removed by `where`, "
        f"{counts.unmapped:,} not in the user map."
        for name, counts in inputs.counts.items()
        if counts.skipped or counts.filtered or counts.unmapped
    ]
    notes += [*on_returns, *index.rule_notes, *([scale.describe()] if scale else [])]
    if learns_attributes(config):
        notes += attributes.describe(item_attributes, index)
    notes += unused_attributes(config)
    notes.append(f"In all: {len(index.users):,} users and {len(index.items):,} items.")
    if index.interval:
        origin = "as stated" if config.interval else f"the default of {config.ranker}"
        origin = origin if fixed else "derived from the log at each refit"
        notes.append(f"Interval and horizon: {index.interval}, {origin}.")
    topics = config.topics.count if config.has_text else "none, as no input has text"
    notes.append(
        f"Lists: {config.ranker or 'none'}. Ratings: {config.rater or 'none'}. Topics: {topics}."
    )
    notes += [f"{key} keeps out {each.count:,} items." for key, each in index.removed.items()]
    notes += [_described(name, index) for name in config.lists]
    return Checked(as_of, pd.DataFrame(rows), notes)


def _read(
    spark: SparkSession, config: Config, scratch: Place, problems: Problems
) -> tuple[Inputs, bool]:
    """The inputs and True; or, if only others are bad, the interactions alone and False."""
    inputs, only = None, InputsConfig(interactions=config.inputs.interactions)
    with problems.noted():
        inputs = read_inputs(spark, config.inputs, config.timezone, scratch, thorough=True)
    for file in (file for rules in config.all_rules.values() for file in rules.files):
        with problems.noted():
            rule_ids(lambda: spark, file, config.timezone)
    is_whole = not problems.found
    if inputs is None and only != config.inputs:
        with suppress(InputError, ConfigError):  # noted already
            inputs = read_inputs(spark, only, config.timezone, scratch)
    if inputs is None:
        problems.refuse()
    assert inputs
    return inputs, is_whole


def _described(name: str, index: Index) -> str:
    policy = index.policies[name]
    shape = f"{policy.shelves} shelves by {policy.per}, each of " if policy.per else ""
    repeats = "as in feedback.had" if policy.repeats == Repeats.AS_HAD else policy.repeats
    allowed = index.listable_in(name).sum()
    return f"List {name}: {shape}{policy.top_n} out of {allowed:,} items; repeats: {repeats}."


def _extent(activity: Activity, domain: int, health: DomainHealth) -> dict[str, str]:
    users, items = (len(activity.ids(side, domain)) for side in (USER, ITEM))
    first, last = activity.days(USER, domain)[DAY].min(), health.newest
    dates = "" if last is None else f"{date_of(first)} to {date_of(last)}"
    return {"users": f"{users:,}", "items": f"{items:,}" if items else "", "dates": dates}
