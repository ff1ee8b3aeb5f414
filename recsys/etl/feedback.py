"""What the target domain's rows mean: interest, goals, items had, and ratings.

Functions on `Columns` take all rows of some users, numbered and as `meanings` gives them.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.inputs import Feedback
from recsys.data.snapshot import Verdict
from recsys.data.state import Columns
from recsys.etl.cutoff import IN_HISTORY
from recsys.etl.returns import AMOUNTS, CHANGED_AT, IS_RETURN, KEEPS_OUT, VOID, stands
from recsys.spark.tasks import with_columns

GOAL, HAD = "goal", "had"


def meanings(rows: pa.Table, feedback: Feedback) -> pa.Table:
    """(user, item, time, weight, goal, had, rating, in_history), and with returns also `void`.

    The weight is the interest shown, unless a rating says otherwise. A row from before the history
    window has neither that nor a rating, but is still had.
    """
    in_history, weight = rows[IN_HISTORY].to_numpy(), rows[WEIGHT].to_numpy()
    for name, factor in feedback.weights.items():
        weight = np.where(is_of(rows, [name]), weight * factor, weight)
    weight, has_returns = np.where(in_history, weight, 0.0), VOID in rows.column_names
    found = {
        WEIGHT: weight,
        GOAL: (weight > 0) & is_of(rows, feedback.predict),
        HAD: is_of(rows, feedback.had) | (rows[KEEPS_OUT].to_numpy() if has_returns else False),
        RATING: np.where(in_history, rows[RATING].to_numpy(), np.nan),
    }
    return with_columns(rows.select([USER, ITEM, TIME, IN_HISTORY, *[VOID] * has_returns]), found)


def latest_ratings(rows: Columns) -> Columns:
    """(user, item, rating, time) by pair: its latest rating, or the mean where times tie."""
    rated = np.flatnonzero(~np.isnan(rows[RATING]))
    order = rated[np.argsort(pair_keys(rows)[rated])]
    rows = {name: rows[name][order] for name in (USER, ITEM, RATING, TIME)}
    starts = np.flatnonzero(changes(pair_keys(rows)))
    latest = {RATING: _latest_rating(rows, starts), TIME: np.maximum.reduceat(rows[TIME], starts)}
    return {name: rows[name][starts] for name in (USER, ITEM)} | latest


def daily_events(rows: Columns, lowest: float | None, time_of_day: float = 0.0) -> Columns:
    """(user, item, time, weight, goal, had), a row per pair and day, by user, time and item.

    Days begin at `time_of_day`. A pair whose latest rating is below `lowest` shows no interest but
    is still had. With `lowest`, the columns of `RatedEvents` follow, and with returns also `void`.
    """
    merges: dict[str, np.ufunc] = {TIME: np.maximum, WEIGHT: np.add}
    merges |= dict.fromkeys((GOAL, HAD), np.logical_or)
    if VOID in rows:
        merges[VOID], lowest = np.logical_and, -np.inf if lowest is None else lowest
    order = np.lexsort([rows[TIME], pair_keys(rows)])
    rows = {name: rows[name][order] for name in (USER, ITEM, RATING, *merges)}
    starts = np.flatnonzero(changes(pair_keys(rows)) | changes(np.floor(rows[TIME] - time_of_day)))
    days = {name: rows[name][starts] for name in (USER, ITEM)}
    days |= {name: merge.reduceat(rows[name], starts) for name, merge in merges.items()}
    if lowest is not None:
        days = _judged(days, _latest_rating(rows, starts), lowest)
    order = np.lexsort([days[TIME], days[USER]])
    return {name: column[order] for name, column in days.items()}


def revisions(rows: pa.Table, feedback: Feedback) -> pa.Table:
    """(user, item, time) of a row, and the columns of `Revisions`: what it lost, and when."""
    times, amounts = (rows[name].combine_chunks() for name in (CHANGED_AT, AMOUNTS))
    row = pc.list_parent_indices(times).to_numpy()
    step = np.arange(len(row)) - np.searchsorted(row, row)
    before, values = amounts.offsets.to_numpy()[row] + step, amounts.values.to_numpy()
    changed = rows.take(row)
    lost = np.where(changed[IS_RETURN].to_numpy(), 0.0, values[before] - values[before + 1])
    found = meanings(with_columns(changed, {WEIGHT: lost}), feedback)
    kept = found.select([USER, ITEM, TIME, WEIGHT, GOAL])
    return with_columns(kept, {"at": times.flatten(), HAD: changed[IS_RETURN]})


def revisions_in_order(rows: Columns) -> Columns:
    order = np.lexsort([rows[name] for name in (WEIGHT, "at", ITEM, TIME, USER)])
    return {name: column[order] for name, column in rows.items()}


def standing_pairs(rows: pa.Table) -> Columns:
    """(user, item) of the `meanings` that neighbourhoods count, which low ratings are among."""
    counts = rows[IN_HISTORY].to_numpy() & stands(rows)
    return {name: rows[name].to_numpy()[counts] for name in (USER, ITEM)}


def is_disliked(rows: Columns, lowest: float) -> np.ndarray:
    """Whether the latest rating of the row's pair is below `lowest`."""
    latest, found = latest_ratings(rows), np.zeros(len(rows[USER]), bool)
    if len(low := pair_keys(latest)[latest[RATING] < lowest]):
        keys = pair_keys(rows)
        found = low[np.minimum(np.searchsorted(low, keys), len(low) - 1)] == keys
    return found


def pair_keys(rows: Columns) -> np.ndarray:
    """int64, in the order of user and item."""
    return rows[USER].astype(np.int64) << 32 | rows[ITEM]


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it. The first does."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _judged(days: Columns, rating: np.ndarray, lowest: float) -> Columns:
    """`days` are in order of pair and day, and `rating` is the latest of each."""
    is_first, is_low = changes(pair_keys(days)), rating < lowest
    pair = np.cumsum(is_first) - 1
    is_liked = ~(_latest_rating(days | {RATING: rating}, np.flatnonzero(is_first)) < lowest)[pair]
    is_settled = ((np.bincount(pair) == 1) | (np.bincount(pair, is_low) == 0))[pair]
    verdict = np.select(
        [is_settled, np.isnan(rating), is_low],
        [Verdict.SETTLED, Verdict.UNRATED, Verdict.DISLIKED],
        Verdict.LIKED,
    )
    full = {"full_weight": days[WEIGHT], "full_goal": days[GOAL], "verdict": verdict}
    return days | {WEIGHT: np.where(is_liked, days[WEIGHT], 0), GOAL: days[GOAL] & is_liked} | full


def _latest_rating(rows: Columns, starts: np.ndarray) -> np.ndarray:
    """For each run of rows, its latest rating, or the mean where times tie; NaN if it has none."""
    rated_at = np.where(np.isnan(rows[RATING]), np.nan, rows[TIME])
    sizes = np.diff(starts, append=len(rated_at))
    is_latest = rated_at == np.fmax.reduceat(rated_at, starts).repeat(sizes)
    # Counted from the least, so that the mean of equal ratings is exactly theirs.
    least = np.fmin.reduceat(np.where(is_latest, rows[RATING], np.nan), starts)
    total = np.add.reduceat(np.where(is_latest, rows[RATING] - least.repeat(sizes), 0), starts)
    with np.errstate(invalid="ignore"):
        return least + total / np.add.reduceat(is_latest, starts, dtype=np.int64)


def is_of(rows: pa.Table, types: list[str] | None) -> np.ndarray:
    if types is None:
        return np.ones(len(rows), bool)
    return pc.is_in(rows[EVENT], value_set=pa.array(types, pa.string())).to_numpy()
