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
from recsys.config.period import day_number
from recsys.config.section import digest
from recsys.data.index import LISTABLE, Index
from recsys.errors import CrossloopError
from recsys.publish.tables import Outputs, is_whole
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run

EXAMPLES = 3


def barred_by_now(config: Config, moment: date | None = None, read_files: bool = True) -> list[str]:
    """Warnings about the live tables, by the config's rules and by what a later run has found.

    Expiry is judged at `moment`, by default now. With `read_files`, Spark reads the rules' files.
    """
    workspace = Workspace(config)
    live = workspace.live()
    if live is None or not is_whole(live):
        return []
    outputs, warnings = Outputs(live), []
    today = min(day_number(moment or config.now), day_number(config.today) + 1)
    ids = outputs.index.items[c.ITEM]
    barred = outputs.index.items[c.AVAILABLE_UNTIL].to_numpy() <= today
    if later := _later_run(live, workspace.runs(), config.today):
        index = Index.load(later.features)
        known, is_out = index.item_numbers(ids), index.items[c.AVAILABLE_UNTIL].to_numpy() <= today
        if later.record.rules == digest(config.rules):  # and not rules that were only tried
            is_out |= ~index.listable
        barred = np.where(known >= 0, is_out[known], barred)
    for name, rule in config.rules.id_lists.items():
        try:
            if read_files or not isinstance(rule, Items):
                barred |= _among(ids, _named(rule, config, workspace)) == (name == "deny")
        except CrossloopError as error:
            warnings.append(f"The live lists could not be checked against rules.{name}: {error}")
    if found := _described(outputs, barred):
        warnings.append(f"The live lists hold {found} denied or expired by now.")
    return warnings


def listed_again(run: Run, replaced: Run) -> Iterator[str]:
    """Items in `run`'s tables that the run before it kept out, though they had been released."""
    if not is_whole(replaced) or not is_whole(run):
        return
    outputs, then = Outputs(run), Outputs(replaced).index
    was_out = pc.field(c.AVAILABLE_FROM) < then.timeline.as_of
    had_ended = pc.field(c.AVAILABLE_UNTIL) <= replaced.record.cutoff
    was_barred = then.items.filter((was_out | had_ended) & ~pc.field(LISTABLE))[c.ITEM]
    if found := _described(outputs, _among(outputs.index.items[c.ITEM], was_barred)):
        yield f"Run {run.id} lists {found} denied or not available for run {replaced.id}."


def _later_run(live: Run, runs: list[Run], today: date) -> Run | None:
    """The last that ran, unless it is live. One for another date speaks for that date."""
    first, last = live.record.cutoff, day_number(today) + 1
    current = [run for run in runs if run.record.seconds and first <= run.record.cutoff <= last]
    newest = max(current, key=lambda run: run.record.recency, default=live)
    return None if newest.id == live.id or newest.damaged_file(("features/",)) else newest


def _named(rule: list[str] | Items, config: Config, workspace: Workspace) -> pa.Array:
    if not isinstance(rule, Items):
        return pa.array(rule, pa.string())
    # Spark is slow to import, and only a file needs it.
    from recsys.etl.listing import rule_ids
    from recsys.spark import start_spark
    from recsys.spark.failures import explaining_failures

    spark = partial(start_spark, workspace.spark_log, config.spark_settings)
    with explaining_failures(workspace.spark_log):
        return rule_ids(spark, rule, config.timezone)[0]


def _among(ids: pa.ChunkedArray, others: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(ids, value_set=others).to_numpy()


def _described(outputs: Outputs, marked: np.ndarray) -> str | None:
    """The marked items that are in a published table, most listed first."""
    if not marked.any():
        return None
    places = outputs.places + outputs.count_items(c.SIMILAR_ITEMS, c.SIMILAR_ITEM)
    places += outputs.count_items(c.BOUGHT_TOGETHER, c.OTHER_ITEM)
    found = np.flatnonzero(marked & (places > 0))
    if not len(found):
        return None
    most = found[np.argsort(-places[found], kind="stable")[:EXAMPLES]]
    names = ", ".join(f"'{item}'" for item in outputs.index.items[c.ITEM].take(most).to_pylist())
    more = " and others" * (len(found) > EXAMPLES)
    return f"{len(found):,} item{'s' * (len(found) > 1)} ({names}{more})"
