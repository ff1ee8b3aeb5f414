"""What a run may see: the inputs before its moment, with time in local days."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import AVAILABLE_FROM, AVAILABLE_UNTIL, RATING, TEXT, TIME, TITLE
from recsys.config.job import Config
from recsys.config.period import date_of, day_number
from recsys.data.clock import local_days
from recsys.etl.returns import CHANGED_AT, net_of_returns
from recsys.ingest import Inputs
from recsys.spark.tasks import Tables, with_columns

IN_HISTORY, IS_OUT = "in_history", "is_out"


@dataclass(frozen=True)
class Visible:
    """Interactions and posts also have `in_history`: false if the `history` window excludes them.

    An item that is not out yet has no title or text. A value that means unrated is no rating.
    Interactions are as `net_of_returns` gives them, for the returns that were made by then.
    """

    interactions: Tables
    sources: dict[str, Tables]
    items: Tables
    users: Tables
    time_of_day: float = 0.0
    """When the run's days begin, as a fraction of a day."""

    def domains(self, sources: Sequence[str]) -> list[Tables]:
        """The interactions, and then the posts of those sources."""
        return [self.interactions, *(self.sources[name] for name in sources)]


def newest_time(interactions: Tables, timezone: str) -> float:
    return interactions.reduce(
        lambda rows: float(local_days(rows[TIME], timezone).max(initial=-np.inf)), max
    )


def day_after_newest(interactions: Tables, config: Config) -> date:
    """The default date of a run. Without time, it is today."""
    if not config.timed:
        return config.today
    return date_of(newest_time(interactions, config.timezone)) + timedelta(days=1)


def visible_at(inputs: Inputs, config: Config, as_of: date) -> Visible:
    earlier = partial(_earlier, config, as_of)
    interactions = inputs.interactions.map(partial(_on_the_scale, config)).map(earlier)
    return Visible(
        interactions.map(partial(_net, config, as_of)),
        {name: posts.map(earlier) for name, posts in inputs.sources.items()},
        inputs.items.map(partial(_as_known, config.timezone, day_number(as_of))),
        inputs.users,
        day_number(as_of) % 1 * config.timed,
    )


def _is_past(timezone: str, as_of: date, times: pa.Array | pa.ChunkedArray) -> np.ndarray:
    is_past = local_days(times, timezone) < day_number(as_of)
    if isinstance(as_of, datetime):
        # An hour that the clocks repeat is taken at its first passing.
        instant = as_of.replace(tzinfo=ZoneInfo(timezone)).timestamp()
        is_past &= times.cast(pa.int64()).to_numpy() < round(instant * 1e6)
    return is_past


def _earlier(config: Config, as_of: date, rows: pa.Table) -> pa.Table:
    if not config.timed:
        return with_columns(rows, {TIME: np.zeros(len(rows)), IN_HISTORY: np.ones(len(rows), bool)})
    is_past = _is_past(config.timezone, as_of, rows[TIME])
    rows = rows if is_past.all() else rows.filter(is_past)
    days = local_days(rows[TIME], config.timezone)
    start = config.history.before(as_of) if config.history else date.min
    return with_columns(rows, {TIME: days, IN_HISTORY: days >= day_number(start)})


def _net(config: Config, as_of: date, rows: pa.Table) -> pa.Table:
    if CHANGED_AT not in rows.column_names:
        return rows
    rows = net_of_returns(rows, partial(_is_past, config.timezone, as_of) if config.timed else None)
    changes = rows[CHANGED_AT].combine_chunks()
    in_days = local_days(changes.values, config.timezone)
    return with_columns(rows, {CHANGED_AT: pa.ListArray.from_arrays(changes.offsets, in_days)})


def _as_known(timezone: str, today: float, items: pa.Table) -> pa.Table:
    days = {name: local_days(items[name], timezone) for name in (AVAILABLE_FROM, AVAILABLE_UNTIL)}
    is_out = pa.array(~(days[AVAILABLE_FROM] >= today))
    dates = {name: pa.array(each, from_pandas=True) for name, each in days.items()}
    texts = {name: pc.if_else(is_out, items[name], None) for name in (TITLE, TEXT)}
    return with_columns(items, dates | texts | {IS_OUT: is_out})


def _on_the_scale(config: Config, rows: pa.Table) -> pa.Table:
    """Where rows outside a stated scale may not be skipped, `rating_scale` refuses them."""
    rules = config.feedback
    if rules.unrated:
        is_unrated = pa.array(np.isin(rows[RATING].to_numpy(), rules.unrated))
        rows = with_columns(rows, {RATING: pc.if_else(is_unrated, None, rows[RATING])})
    if rules.scale and config.inputs.interactions.bad_rows == "skip":
        rating = rows[RATING].to_numpy()
        rows = rows.filter(~((rating < rules.scale[0]) | (rating > rules.scale[1])))
    return rows
