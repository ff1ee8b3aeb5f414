"""Which rows a model may learn from, which it is tested on, and who is hidden to be new."""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM, TIME, USER
from recsys.config.evaluation import NewUsers
from recsys.config.inputs import UserColumns, Users
from recsys.config.job import Config
from recsys.config.period import Period, date_of, day_number
from recsys.errors import ConfigError, InputError
from recsys.etl.activity import FIRST, ID, LAST, activity_of
from recsys.etl.cutoff import day_after_newest, visible_at
from recsys.etl.hashing import draws
from recsys.etl.intervals import interval_of_log, timeline_back_from
from recsys.ingest import Inputs
from recsys.ingest.reading import distinct_ids
from recsys.spark.tasks import Tables, counts_of
from recsys.training.setup import fixed_interval

VALIDATION_SHARE = 0.1
MAX_TESTED_SHARE = 0.5
NEARLY_ALL = 0.8
DEFAULT_NEW_SHARE = 0.2


@dataclass(frozen=True)
class Window:
    """Learn from before `as_of`, and test on what comes from then until `end`."""

    as_of: date
    end: date

    def __str__(self) -> str:
        return f"{self.as_of} to {date_of(day_number(self.end) - 1)}"


@dataclass(frozen=True)
class RandomPart:
    """Each (user, item) pair draws a number in [0, 1), and is tested if it is in [low, high).

    Pairs that draw less than `unused_below` are neither learned from nor tested.
    """

    as_of: date
    low: float
    high: float
    unused_below: float = 0.0

    def __str__(self) -> str:
        return f"random {self.low:.0%} to {self.high:.0%}"

    def is_tested(self, seed: int, rows: pa.Table) -> np.ndarray:
        drawn = draws(rows, seed, USER, ITEM)
        return (drawn >= self.low) & (drawn < self.high)

    def is_learned(self, seed: int, rows: pa.Table) -> np.ndarray:
        drawn = draws(rows, seed, USER, ITEM)
        return ((drawn < self.low) | (drawn >= self.high)) & (drawn >= self.unused_below)


Split = Window | RandomPart


def is_new_item(config: Config, rows: pa.Table) -> np.ndarray:
    share = config.evaluation.new_items
    return draws(rows, config.seed + 3, ITEM) < share if share else np.zeros(len(rows), bool)


def is_of_users(ids: pa.Array | pa.ChunkedArray, rows: pa.Table) -> np.ndarray:
    return pc.is_in(rows[USER], value_set=ids).to_numpy()


def rows_per_user(*inputs: Tables) -> pa.Table:
    """(user, count), sorted by user."""

    def summed(*parts: pa.Table) -> pa.Table:
        found = pa.concat_tables(parts).group_by(USER, use_threads=False)
        counts = found.aggregate([("count", "sum")])
        return pa.table({USER: counts[USER], "count": counts["count_sum"]})

    return summed(*(each.reduce(lambda r: counts_of(r, USER), summed) for each in inputs)).sort_by(
        USER
    )


def testing_splits(inputs: Inputs, config: Config) -> list[Split]:
    settings = config.evaluation
    kind = settings.split or ("backtest" if config.timed else "holdout")
    if kind == "backtest" and not config.timed:
        raise ConfigError("evaluation.split: a backtest needs inputs.interactions.columns.time.")
    end = day_after_newest(inputs.interactions, config)
    if kind == "holdout":
        return [RandomPart(end, 0, settings.test_share)]
    if kind == "kfold":
        k = settings.folds
        return [RandomPart(end, fold / k, (fold + 1) / k) for fold in range(k)]
    if not settings.dates:
        return _windows_before(end, settings.windows, inputs, config)
    if max(settings.dates) >= end:
        raise ConfigError(
            f"evaluation.dates: no interaction is dated {max(settings.dates)} or later."
        )
    length = _window_length(min(settings.dates), inputs, config)
    return [Window(day, length.after(day)) for day in sorted(set(settings.dates))]


def validation_splits(inputs: Inputs, config: Config) -> list[Split]:
    """Windows before the first tested date, or a part of the first fold's training rows."""
    first = testing_splits(inputs, config)[0]
    if isinstance(first, Window):
        return _windows_before(first.as_of, config.tuning.windows, inputs, config)
    high = first.high + VALIDATION_SHARE * (1 - first.high)
    return [RandomPart(first.as_of, first.high, high, unused_below=first.high)]


def active_enough(inputs: Inputs, config: Config, as_of: date) -> Inputs:
    """Only users with `min_interactions` before `as_of`, on the target and on the sources."""
    least = config.evaluation.min_interactions
    if not least:
        return inputs
    visible = visible_at(inputs, config, as_of)

    def with_enough(*domains: Tables) -> pa.Table:
        return rows_per_user(*domains).filter(pc.field("count") >= least)

    kept = with_enough(visible.interactions)
    if visible.sources:
        kept = kept.filter(is_of_users(with_enough(*visible.sources.values())[USER], kept))
    if not len(kept):
        raise InputError(f"evaluation.min_interactions: no user has {least} before {as_of}.")
    is_kept = partial(is_of_users, kept[USER])
    return replace(
        inputs,
        interactions=inputs.interactions.filter(is_kept),
        users=inputs.users.filter(is_kept),
        sources={name: posts.filter(is_kept) for name, posts in inputs.sources.items()},
    )


def hidden_users(inputs: Inputs, config: Config, as_of: date) -> list[str]:
    choice = config.evaluation.new_users
    if choice.path:
        return _listed(inputs, choice, config)
    if choice.less_active_half:
        counts = rows_per_user(visible_at(inputs, config, as_of).interactions).to_pandas()
        return sorted(counts.sort_values(["count", USER])[USER][: len(counts) // 2])
    users = config.inputs.users
    has_side_information = config.inputs.sources or (users and users.columns.learned)
    default = DEFAULT_NEW_SHARE if has_side_information else 0.0
    share = default if choice.share is None else choice.share
    if not share:
        return []
    active = rows_per_user(inputs.interactions)
    return active[USER].filter(draws(active, config.seed + 1, USER) < share).to_pylist()


def _window_length(as_of: date, inputs: Inputs, config: Config) -> Period:
    """By default the horizon that the nightly job would have on that date."""
    stated = config.evaluation.window or fixed_interval(config)
    return stated or interval_of_log(visible_at(inputs, config, as_of), as_of)


def _windows_before(end: date, count: int, inputs: Inputs, config: Config) -> list[Split]:
    windows: list[Split] = []
    length, is_stated = _window_length(end, inputs, config), config.evaluation.window is not None
    for _ in range(count):
        start = (
            length.before(end) if is_stated else _wide_enough(end, length, count, inputs, config)
        )
        windows.insert(0, Window(start, end))
        end = start
    return windows


def _wide_enough(end: date, step: Period, n_windows: int, inputs: Inputs, config: Config) -> date:
    """The latest start that leaves enough users active in the window and known before it."""
    visible, sources = visible_at(inputs, config, end), list(config.inputs.sources)
    activity = activity_of(visible, sources)
    spans = pd.concat(
        activity.ids(USER, domain).select([ID, FIRST, *[LAST] * (not domain)]).to_pandas()
        for domain in range(len(sources) + 1)
    )
    users = spans.groupby(ID).agg({FIRST: "min", LAST: "max"}).dropna()
    starts = np.zeros(0)
    if len(users):
        starts = timeline_back_from(end, step, users[FIRST].min()).cutoffs[1:]
    if not len(starts):
        raise InputError(
            f"There is not a whole interval of {step} to test before {end}. Lower "
            "evaluation.windows or tuning.windows, or shorten the interval."
        )
    ends = np.append(starts, np.inf)

    def rows_until(rows: pa.Table) -> np.ndarray:
        return np.searchsorted(np.sort(rows[TIME].to_numpy()), ends, side="right")

    *so_far, total = visible.interactions.reduce(rows_until, add)
    is_late_enough = np.array(so_far) > (1 - MAX_TESTED_SHARE / n_windows) * total
    starts = starts[: max(1, is_late_enough.sum())]
    known = np.searchsorted(np.sort(users[FIRST]), starts)
    returning = known - np.searchsorted(np.sort(users[LAST]), starts)
    enough = min(config.evaluation.min_users, NEARLY_ALL * returning.max())
    return date_of(starts[np.argmax(returning >= enough)])


def _listed(inputs: Inputs, choice: NewUsers, config: Config) -> list[str]:
    columns, formulas = UserColumns(user=choice.column), config.inputs.interactions.formulas
    spec = Users(path=choice.path, columns=columns, where=choice.where, formulas=formulas)
    ids, _ = distinct_ids(lambda: inputs.interactions.spark, spec, USER, config.timezone)
    active = rows_per_user(inputs.interactions)
    if not (found := active[USER].filter(is_of_users(ids, active)).to_pylist()):
        raise InputError(f"{choice.path}: none of its users has an interaction.")
    return found
