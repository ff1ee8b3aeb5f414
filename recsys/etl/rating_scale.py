"""The scale of the ratings: stated or seen, checked, and where likes begin on it."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM, RATING, TIME, USER
from recsys.config.inputs import Feedback
from recsys.config.job import Config
from recsys.config.period import date_of
from recsys.errors import InputError
from recsys.etl.cutoff import IN_HISTORY, visible_at
from recsys.etl.stray_ratings import find_strays, zero_may_mean_unrated
from recsys.ingest import Inputs
from recsys.ingest.chunks import shown
from recsys.spark.tasks import Tables

# Ratings within 0.07% of each other are counted together, which bounds what is collected.
BINS_PER_DOUBLING = 1024
MAX_NAMED = 5


@dataclass(frozen=True)
class RatingScale:
    """`unrated` and `skipped` count the rows that `feedback.unrated` and `bad_rows` set aside."""

    low: float
    high: float
    lowest_like: float
    ratings: int
    likes: int
    unrated: int
    skipped: int

    def describe(self) -> str:
        text = (
            f"Ratings run from {_number(self.low)} to {_number(self.high)}. A rating of "
            f"{_number(self.lowest_like)} or more is a like: {self.likes:,} of {self.ratings:,} "
            f"({self.likes / self.ratings:.0%})."
        )
        if self.unrated:
            text += f" Rows that count as unrated: {self.unrated:,}."
        if self.skipped:
            text += f" Rows skipped as outside the scale: {self.skipped:,}."
        return text


def rating_scale(inputs: Inputs, config: Config, as_of: date) -> RatingScale | None:
    """None without ratings. Raises InputError where a value would redefine the scale."""
    if not config.rated:
        return None
    rules = config.feedback
    as_written = config.model_copy(update={"feedback": Feedback()})
    rows = visible_at(inputs, as_written, as_of).interactions
    rows = rows.map(_rated)
    values, highest, counts = _histogram(rows, rules)
    unrated = np.isin(values, rules.unrated)
    outside = np.zeros(len(values), bool)
    if rules.scale:
        outside = ~unrated & ((values < rules.scale[0]) | (values > rules.scale[1]))
    kept = ~unrated & ~outside
    if outside.any() and (config.inputs.interactions.bad_rows == "refuse" or not kept.any()):
        raise InputError(_outside_the_stated_scale(rows, config, values[outside]))
    if not kept.any():
        return None
    # With a stated threshold and no rater, nothing rests on the scale.
    if not rules.scale and (config.rater or rules.min_rating is None):
        _refuse_if_in_doubt(rows, config, values[kept], counts[kept])
    low, high = rules.scale or (float(values[kept][0]), float(highest[kept][-1]))
    lowest_like = (low + high) / 2 if rules.min_rating is None else rules.min_rating
    groups = (kept, kept & (highest >= lowest_like), unrated, outside)
    return RatingScale(low, high, lowest_like, *(int(counts[each].sum()) for each in groups))


def _rated(rows: pa.Table) -> pa.Table:
    is_rated = pc.and_(rows[IN_HISTORY], rows[RATING].is_valid())
    return rows.select([TIME, USER, ITEM, RATING]).filter(is_rated)


def _histogram(rows: Tables, rules: Feedback) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's lowest and highest rating and its rows. No bin spans a value that is stated."""
    edges = {0.0, *rules.unrated, *(rules.scale or ()), rules.min_rating or 0.0}

    def binned(bins: np.ndarray) -> np.ndarray:
        lowest, highest, counts = bins[:, np.argsort(bins[0])]
        size = np.floor(np.log2(np.abs(lowest) + (lowest == 0)) * BINS_PER_DOUBLING)
        keys = np.array([size, *(np.sign(lowest - edge) for edge in edges)])
        starts = np.flatnonzero(np.diff(keys, prepend=np.inf).any(axis=0))
        merged = np.maximum.reduceat(highest, starts), np.add.reduceat(counts, starts)
        return np.array([lowest[starts], *merged])

    def of_rows(own: pa.Table) -> np.ndarray:
        values, counts = pc.value_counts(own[RATING]).flatten()
        return binned(np.array([values, values, counts], float))

    lowest, highest, counts = rows.reduce(of_rows, lambda *both: binned(np.hstack(both)))
    return lowest, highest, counts


def _refuse_if_in_doubt(
    rows: Tables, config: Config, values: np.ndarray, counts: np.ndarray
) -> None:
    stray, unrated = find_strays(values, counts), config.feedback.unrated
    if stray.any():
        low, high = values[~stray][[0, -1]]
        raise InputError(
            f"{_a_row_with(rows, config, values[stray])} is off the scale of the other ratings, "
            f"{_number(low)} to {_number(high)}. Correct it; or count such rows as unrated with "
            f"`feedback.unrated: {_listed([*unrated, *values[stray][:MAX_NAMED]])}`; or state the "
            f"scale, as in `feedback.scale: {_listed([low, high])}`, and set `bad_rows: skip` to "
            "leave out what is not on it."
        )
    if zero_may_mean_unrated(values, counts):
        raise InputError(
            f"{_a_row_with(rows, config, values[:1])} is in {counts[0] / counts.sum():.0%} of the "
            "rated rows, far more than the grades next to it. If 0 means not rated, set "
            f"`feedback.unrated: {_listed([*unrated, 0])}`. If it is the lowest rating, set "
            f"`feedback.scale: {_listed([0, values[-1]])}`."
        )


def _outside_the_stated_scale(rows: Tables, config: Config, values: np.ndarray) -> str:
    rules = config.feedback
    fix = "No rating is on that scale."
    if config.inputs.interactions.bad_rows == "refuse":
        fix = (
            "To leave such rows out, set `bad_rows: skip`; to count them as unrated, set "
            f"`feedback.unrated: {_listed([*rules.unrated, *values[:MAX_NAMED]])}`."
        )
    stated = _listed(list(rules.scale or ()))
    return f"{_a_row_with(rows, config, values)} is outside `feedback.scale: {stated}`. {fix}"


def _a_row_with(rows: Tables, config: Config, values: np.ndarray) -> str:
    """Clean rows keep no line number, so the row is named by its cells."""
    value, given = float(values[np.abs(values).argmax()]), config.inputs.interactions

    def first(own: pa.Table) -> list[tuple]:
        having = own.filter(pc.field(RATING) == value).drop_columns(RATING)
        found = having.sort_by([(name, "ascending") for name in having.column_names])[:1]
        return [tuple(row.values()) for row in found.to_pylist()]

    ((time, user, item),) = rows.reduce(first, lambda one, other: sorted(one + other)[:1])
    when = f", on {date_of(time)}" if config.timed else ""
    return (
        f"{given.path or f'table {given.table}'}: the rating {_number(value)} "
        f"(user {shown(user)}, item {shown(item)}{when})"
    )


def _listed(values: list[float]) -> str:
    return f"[{', '.join(map(_number, values))}]"


def _number(value: float) -> str:
    """Exact, since it may be pasted into the config."""
    return np.format_float_positional(value, trim="-")
