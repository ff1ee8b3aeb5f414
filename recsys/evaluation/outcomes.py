"""What users did after the published lists. See docs/outcomes.md."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys import columns as c
from recsys.config.job import Config
from recsys.data.clock import local_days
from recsys.data.policy import GROUPS
from recsys.errors import BusyError, ConfigError, CrossloopError, InputError
from recsys.etl.cutoff import IN_HISTORY, newest_time
from recsys.etl.feedback import GOAL, meanings
from recsys.etl.returns import match_returns, with_every_return
from recsys.ingest import read_inputs
from recsys.metrics.lift import MIN_ACTIVE_USERS, Tally, difference, lift
from recsys.pipeline.starting import start_spark_for
from recsys.publish.list_log import ListLog, Span, parts_of
from recsys.spark.failures import explaining_failures
from recsys.spark.tasks import with_columns
from recsys.storage import read_table, remove_tree, write_from_task
from recsys.workspace.folder import Workspace
from recsys.workspace.layout import CHECKED_INPUTS

HIT_RATE, HITS_PER_USER = "hit_rate", "hits_per_user"
GOAL_RATE, GOALS_PER_USER = "goal_rate", "goals_per_user"
DIFFERENCE, LIFT = "difference", "lift"
FIGURES = pa.schema(
    [(name, pa.timestamp("s")) for name in ("since", "until")]
    + [(name, pa.string()) for name in (c.LIST, c.GROUP, "metric")]
    + [("users", pa.int64())]
    + [(name, pa.float64()) for name in ("value", "low", "high")]
)
_GOALS = pa.schema([(c.USER, pa.string()), (c.ITEM, pa.string()), (c.TIME, pa.float64())])

Tallies = dict[tuple[str | None, str], Tally]
"""By list and group, of hits. Under the list None, of all goal events."""


@dataclass(frozen=True)
class Outcomes:
    """`figures` has a row per period, list, group and metric. `notes` say what they show.

    since, until      the period, on the config's clock. Another begins when the holdout changes.
    list              null for the metrics that count all goal events, listed or not
    group             model or holdout; for all goal events also their difference, and the lift
    metric            hit_rate and hits_per_user of a list; goal_rate and goals_per_user
    users             how many users the figure rests on
    value, low, high  with its 95% interval, which is null where too few users had an event
    """

    figures: pd.DataFrame
    notes: list[str]


def outcomes(config: Config) -> Outcomes:
    """Join the log of published lists with the interactions as they are now."""
    if not config.timed:
        raise ConfigError(
            "outcomes needs inputs.interactions.columns.time, to tell what came after a list."
        )
    workspace, log = Workspace(config), ListLog(config)
    if not (spans := log.spans()):
        fix = "Lists are logged when `recsys run` publishes them."
        fix = fix if config.keep_lists else "keep_lists is off; set it to a period such as 35d."
        raise InputError(f"{workspace.folder} has no log of published lists. {fix}")
    with _goal_events(config, workspace, spans) as (newest, goals_of):
        try:
            return measure(log, spans, newest, goals_of)
        except CrossloopError:
            if log.spans() == spans:
                raise
            raise BusyError("A run went live meanwhile, and changed the log. Try again.") from None


def measure(
    log: ListLog, spans: list[Span], newest: float, goals_of: Callable[[int], pd.DataFrame]
) -> Outcomes:
    """`newest` is the time of the last event, and `goals_of` gives those of a part of the users."""
    n_parts = _n_parts(spans)
    begun = [span for span in spans if span.entry.since <= newest]
    periods = [list(own) for _, own in groupby(begun, lambda span: span.entry.holdout)]
    tallies: list[Tallies] = [defaultdict(Tally) for _ in periods]
    for part in range(n_parts if periods else 0):
        goals = goals_of(part)
        for period, sums in zip(periods, tallies, strict=True):
            for key, counts in _counts_per_user(log, period, part, n_parts, goals):
                sums[key] += Tally.of(counts)
    rows, notes = [], []
    for period, sums in zip(periods, tallies, strict=True):
        since, until = _clock(period[0].entry.since), _clock(min(period[-1].until, newest))
        rows += [(since, until, *row) for row in _figures(sums)]
        when = f"From {since:%Y-%m-%d %H:%M}: " if len(periods) > 1 else ""
        notes += [when + _verdict(sums)] if period[0].entry.holdout.share else []
    columns = zip(*rows, strict=True) if rows else [[]] * len(FIGURES)
    arrays = [pa.array(v, f.type, from_pandas=True) for v, f in zip(columns, FIGURES, strict=True)]
    figures = pa.table(arrays, schema=FIGURES).to_pandas()
    return Outcomes(figures, notes + list(_cautions(periods, spans, newest, figures)))


@contextmanager
def _goal_events(
    config: Config, workspace: Workspace, spans: list[Span]
) -> Iterator[tuple[float, Callable[[int], pd.DataFrame]]]:
    """Spark reads the input where `check` does, and divides the events as the log does users."""
    scratch = workspace.folder / CHECKED_INPUTS

    def goals_of(part: int) -> pd.DataFrame:
        file = scratch / "goals" / f"{part}.parquet"
        return (read_table(file) if file.exists() else _GOALS.empty_table()).to_pandas()

    n_parts = _n_parts(spans)
    only = config.inputs.model_copy(update={"items": None, "users": None, "sources": {}})
    with workspace.locked("check"):
        try:
            with explaining_failures(workspace.spark_log):
                remove_tree(scratch)
                spark = start_spark_for([only.interactions], config, workspace.spark_log)
                inputs = read_inputs(spark, only, config.timezone, scratch)
                events = with_every_return(match_returns(inputs, config, scratch)[0]).interactions
                newest = newest_time(events, config.timezone)
                goals = events.map(partial(_goals, config, spans[0].entry.since))
                goals.shuffle(lambda rows: parts_of(rows[c.USER], n_parts), n_parts).each(
                    lambda part, rows: write_from_task(rows, scratch / "goals" / f"{part}.parquet")
                )
            yield newest, goals_of
        finally:
            remove_tree(scratch)


def _goals(config: Config, since: float, rows: pa.Table) -> pa.Table:
    days = local_days(rows[c.TIME], config.timezone)
    dated = with_columns(rows, {c.TIME: days, IN_HISTORY: days >= since})
    return dated.select(_GOALS.names).filter(meanings(dated, config.feedback)[GOAL])


def _n_parts(spans: list[Span]) -> int:
    return max(span.entry.parts for span in spans)


def _counts_per_user(
    log: ListLog, period: list[Span], part: int, n_parts: int, goals: pd.DataFrame
) -> Iterator[tuple[tuple[str | None, str], np.ndarray]]:
    """For the keys of `Tallies`, a count for each user of the part who had that list, or any."""
    keys, hits = [c.LIST, c.USER], []
    listed = pd.DataFrame()
    for entry, until in period:
        rows = log.rows(entry, part, n_parts, [*keys, c.ITEM, c.GROUP]).to_pandas()
        own = rows.drop_duplicates(keys)[[*keys, c.GROUP]].astype(object).assign(since=entry.since)
        listed = pd.concat([listed, own]).drop_duplicates(keys)
        during = goals[(goals[c.TIME] >= entry.since) & (goals[c.TIME] < until)]
        # An item can be on several shelves of one list.
        shown = rows[rows[c.USER].isin(during[c.USER])].drop_duplicates([*keys, c.ITEM])
        hits.append(shown.astype(object).merge(during, on=[c.USER, c.ITEM])[keys])
    listed = listed.join(pd.concat(hits).value_counts().rename("events"), on=keys)
    for (name, group), own in listed.groupby([c.LIST, c.GROUP]):
        yield (str(name), str(group)), own["events"].fillna(0).to_numpy()
    # A user counts from their first list: what made them known came before it.
    users = listed.drop_duplicates(c.USER).set_index(c.USER)
    after = (goals[c.TIME] >= goals[c.USER].map(users["since"])) & (goals[c.TIME] < until)
    events = goals[c.USER][after].value_counts().reindex(users.index, fill_value=0)
    for group, counts in events.groupby(users[c.GROUP]):
        yield (None, str(group)), counts.to_numpy()


def _figures(sums: Tallies) -> Iterator[tuple[str | None, str, str, int, float, float, float]]:
    for name in [*sorted({name for name, _ in sums if name}), None]:
        groups = {group: sums[name, group] for group in GROUPS if (name, group) in sums}
        metrics = (HIT_RATE, HITS_PER_USER) if name else (GOAL_RATE, GOALS_PER_USER)
        for metric, estimate in zip(metrics, (Tally.rate, Tally.mean), strict=True):
            found = {group: (each.users, estimate(each)) for group, each in groups.items()}
            if name is None and len(groups) == len(GROUPS):
                users, (model, holdout) = zip(*found.values(), strict=True)
                found[DIFFERENCE] = sum(users), difference(model, holdout)
                found[LIFT] = sum(users), lift(model, holdout)
            for group, (n_users, each) in found.items():
                yield name, group, metric, n_users, each.mean, each.low, each.high


def _verdict(sums: Tallies) -> str:
    model, holdout = (sums.get((None, group), Tally()) for group in GROUPS)
    if min(model.active, holdout.active) < MIN_ACTIVE_USERS:
        return (
            f"Too few users to tell a lift: {model.active:,} of {model.users:,} in the model group "
            f"and {holdout.active:,} of {holdout.users:,} in the holdout had a goal event, and "
            f"each needs {MIN_ACTIVE_USERS}. Wait for more events, or raise holdout.share."
        )
    found = lift(model.mean(), holdout.mean())
    figure = f"{found.mean:+.1%} (95% interval {found.low:+.1%} to {found.high:+.1%})"
    if found.low <= 0 <= found.high:
        return f"No lift is shown yet: goal events per user differ from the holdout's by {figure}."
    verb = "raised" if found.low > 0 else "lowered"
    return f"Against the holdout, the model's lists {verb} goal events per user: {figure}."


def _cautions(
    periods: list[list[Span]], spans: list[Span], newest: float, figures: pd.DataFrame
) -> Iterator[str]:
    if not periods:
        yield (
            f"No events yet after the published lists: the newest interaction is at "
            f"{_clock(newest):%Y-%m-%d %H:%M}, and the first logged lists count from "
            f"{_clock(spans[0].entry.since):%Y-%m-%d %H:%M}. Try again after the next export."
        )
        return
    if len(periods) > 1:
        yield "The holdout changed, and with it users' groups, so each period is measured apart."
    if figures["low"][figures[c.GROUP].isin(GROUPS)].isna().any():
        yield f"A count per user has no interval where under {MIN_ACTIVE_USERS} users had an event."
    if any(span.entry.replayed for period in periods for span in period):
        yield (
            "Runs for past dates count from those dates. If users never saw those lists, any "
            "difference in goal events between the groups is chance."
        )
    yield (
        "Only the holdout shows a causal lift. A hit does not: the user may have chosen the item "
        "without the list."
    )
    if not any(period[0].entry.holdout.share for period in periods):
        yield (
            "These lists had no holdout, so these figures show no causal lift. Set "
            "`holdout: {share: 0.05}` to keep 5% of users on the popular list from the next run."
        )


def _clock(days: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=round(days * 86_400))
