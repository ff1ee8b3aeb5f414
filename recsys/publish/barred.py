"""Say when lists hold items that should not be shown, or show items that were barred."""

from collections.abc import Iterator
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns as c
from recsys.config.inputs import Items
from recsys.config.job import Config
from recsys.config.lists import TOP_LEVEL, rules_key
from recsys.config.period import day_number
from recsys.config.section import digest
from recsys.data.index import LAST_ACTIVE, Index, attribute_column
from recsys.errors import CrossloopError
from recsys.publish.gate.named_lists import list_designs
from recsys.publish.tables import Outputs, is_whole
from recsys.storage import Place
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run

EXAMPLES = 3
EVERYWHERE = ""
Barred = dict[str, np.ndarray]
"""(items,) bool for EVERYWHERE, and by its name for a list with rules of its own."""
_ITEM_COLUMNS = dict.fromkeys([c.RECOMMENDATIONS, c.LISTS, c.POPULAR], c.ITEM) | c.PRODUCT_PAGE


def barred_by_now(config: Config, moment: date | None = None, read_files: bool = True) -> list[str]:
    """Warnings about the live tables, by the config's rules and by what a later run has found.

    Expiry is judged at `moment`, by default now. With `read_files`, the rules' files are read.
    """
    workspace = Workspace(config)
    live = workspace.live()
    if live is None or not is_whole(live):
        return []
    outputs, warnings = Outputs(live), []
    today = min(day_number(moment or config.now), day_number(config.today) + 1)
    ids = outputs.index.items[c.ITEM]
    barred = {EVERYWHERE: outputs.index.items[c.AVAILABLE_UNTIL].to_numpy() <= today}
    rules = {EVERYWHERE: (TOP_LEVEL, config.rules)}
    for name in config.lists.keys() & live.record.named_lists.keys():
        rules[name] = (rules_key(name), config.lists[name].rules)
        barred[name] = np.zeros(len(ids), bool)
    if later := _later_run(live, workspace.runs(), config.today):
        barred |= _found_by(later, ids, barred, config, today)
    for where, (key, own) in rules.items():
        for name, rule in own.id_lists.items():
            try:
                if read_files or not isinstance(rule, Items):
                    barred[where] |= _among(ids, _named(rule, config, workspace)) == (
                        name == "deny"
                    )
            except CrossloopError as error:
                warnings.append(
                    f"The live lists could not be checked against {key}.{name}: {error}"
                )
    if found := _described(outputs, barred):
        warnings.append(f"The live lists hold {found} denied or expired by now.")
    return warnings


def expired_by_now(live: Run, config: Config) -> list[str]:
    """A warning of the listed items that have ended since the run's moment."""
    outputs, now = Outputs(live), config.now
    ended = outputs.index.items[c.AVAILABLE_UNTIL].to_numpy() <= day_number(now)
    if not (found := _described(outputs, {EVERYWHERE: ended})):
        return []
    return [
        f"The live lists are as of {live.record.moment}, and hold {found} expired by now. "
        f"Refresh with `--as-of {now:%Y-%m-%dT%H:%M}`."
    ]


def listed_again(run: Run, replaced: Run) -> Iterator[str]:
    """Items in `run`'s tables that the run before it kept out, though they had been released.

    Items come and go under a list's own rules, so those count only if the rules have changed.
    """
    if not is_whole(replaced) or not is_whole(run):
        return
    outputs, then = Outputs(run), Outputs(replaced).index
    was_out = then.items[c.AVAILABLE_FROM].to_numpy() < then.timeline.as_of
    had_ended = then.items[c.AVAILABLE_UNTIL].to_numpy() <= replaced.record.cutoff
    kept_out = {EVERYWHERE: was_out & _ruled_out(then) | had_ended & ~then.listable}
    for name in run.record.named_lists.keys() & replaced.record.named_lists.keys():
        if run.record.design_of(name) != replaced.record.design_of(name):
            kept_out[name] = _ruled_out(then, name)
    ids, theirs = outputs.index.items[c.ITEM], then.items[c.ITEM]
    barred = {where: _among(ids, theirs.filter(marked)) for where, marked in kept_out.items()}
    if found := _described(outputs, barred):
        yield f"Run {run.id} lists {found} denied or not available for run {replaced.id}."


def _found_by(
    later: Run, ids: pa.ChunkedArray, barred: Barred, config: Config, today: float
) -> Barred:
    """`barred`, corrected by what a later run read. Rules that were only tried do not count."""
    index, designs = Index.load(_index_folder(later)), list_designs(config)
    found = {EVERYWHERE: index.items[c.AVAILABLE_UNTIL].to_numpy() <= today}
    if later.record.rules == digest(config.rules):
        found[EVERYWHERE] |= _ruled_out(index)
    for name in barred.keys() & designs.keys():
        if later.record.design_of(name) == designs[name]:
            found[name] = _ruled_out(index, name)
    known = index.item_numbers(ids)
    return {name: np.where(known >= 0, out[known], barred[name]) for name, out in found.items()}


def _ruled_out(index: Index, where: str = EVERYWHERE) -> np.ndarray:
    """(items,) bool. An item that is merely idle, or on no shelf, does no harm in a list."""
    if where == EVERYWHERE:
        key, out = TOP_LEVEL, ~index.listable
    else:
        key, out = rules_key(where), index.listable & ~index.listable_in(where)
        if per := where in index.policies and index.policies[where].per:
            shelves = pc.list_value_length(index.items[attribute_column(per)])
            out &= shelves.fill_null(0).to_numpy() > 0
    if (idle := index.removed.get(f"{key}.idle")) and idle.items:
        last_active = index.items[LAST_ACTIVE].to_numpy()
        out &= ~(last_active <= last_active[idle.items].max())
    return out


def _index_folder(run: Run) -> Place:
    return run.model if run.record.night else run.features


def _later_run(live: Run, runs: list[Run], today: date) -> Run | None:
    """The last that ran, unless it is live. One for another date speaks for that date."""
    first, last = live.record.cutoff, day_number(today) + 1
    current = [run for run in runs if run.record.seconds and first <= run.record.cutoff <= last]
    newest = max(current, key=lambda run: run.record.recency, default=live)
    is_damaged = newest.damaged_file((f"{_index_folder(newest).name}/",))
    return None if newest.id == live.id or is_damaged else newest


def _named(rule: list[str] | Items, config: Config, workspace: Workspace) -> pa.Array:
    if not isinstance(rule, Items):
        return pa.array(rule, pa.string())
    # Spark is slow to import, and only a file may need it.
    from recsys.etl.listing import rule_ids
    from recsys.spark import start_spark
    from recsys.spark.failures import explaining_failures

    spark = partial(start_spark, workspace.spark_log, config.spark_settings)
    with explaining_failures(workspace.spark_log):
        return rule_ids(spark, rule, config.timezone)[0]


def _among(ids: pa.ChunkedArray, others: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(ids, value_set=others).to_numpy()


def _described(outputs: Outputs, barred: Barred) -> str | None:
    """The items that are in a published table where they are barred, most listed first."""
    places = np.zeros(len(outputs.index.items), np.int64)
    for where, marked in barred.items():
        if marked.any():
            own = None if where == EVERYWHERE else pc.field(c.LIST) == where
            tables = _ITEM_COLUMNS if own is None else [c.LISTS, c.POPULAR]
            places += marked * sum(outputs.count_items(t, _ITEM_COLUMNS[t], own) for t in tables)
    found = np.flatnonzero(places)
    if not len(found):
        return None
    most = found[np.argsort(-places[found], kind="stable")[:EXAMPLES]]
    names = ", ".join(f"'{item}'" for item in outputs.index.items[c.ITEM].take(most).to_pylist())
    more = " and others" * (len(found) > EXAMPLES)
    return f"{len(found):,} item{'s' * (len(found) > 1)} ({names}{more})"
