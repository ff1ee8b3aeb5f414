"""Train a rater, and measure it against item means on ratings that it has not yet seen."""

import numpy as np

from recsys.data.process_group import ProcessGroup, totals_by
from recsys.data.snapshot import Ratings
from recsys.errors import InputError
from recsys.metrics.statistics import Comparison, compare
from recsys.models.base import Start
from recsys.models.rating.base import Rater, RatingData

VALIDATION_SHARE = 0.05
MIN_RATINGS_TO_VALIDATE = 1000
MAX_VALIDATED = 100_000


def train_rater(
    rater: Rater, data: RatingData, validate: bool, start: Start | None = None
) -> dict[str, Comparison]:
    """Leaves the rater fitted on all of `data`. Returns its RMSE, if it validated."""
    if not (n_ratings := rater.runtime.group.count(len(data.ratings))):
        raise InputError("inputs.interactions has no rating before this date.")
    if not validate or n_ratings < MIN_RATINGS_TO_VALIDATE:
        rater.fit(data, start)
        return {}
    share = min(VALIDATION_SHARE, MAX_VALIDATED / n_ratings)
    return {"rmse": _against_item_means(rater, data, share, start)}


def _against_item_means(
    rater: Rater, data: RatingData, share: float, start: Start | None
) -> Comparison:
    group = rater.runtime.group
    random = group.own_random(np.random.default_rng(rater.runtime.seed))
    is_held = random.random(len(data.ratings)) < share
    predicted, held = rater.fit_validated(data, is_held, start), data.ratings.where(is_held)
    baseline = _item_means(data.ratings.where(~is_held), data.n_items, group)[held.item]
    ours, theirs = (group.gather((each - held.rating) ** 2) for each in (predicted, baseline))
    return compare(ours, theirs, group.gather(held.user), root=True)


def _item_means(ratings: Ratings, n_items: int, group: ProcessGroup) -> np.ndarray:
    """With the overall mean as one extra rating, so that every item has one."""
    sums = group.sum(totals_by(ratings.item, ratings.rating, n_items))
    counts = group.sum(np.bincount(ratings.item, minlength=n_items))
    return (sums + sums.sum() / counts.sum()) / (counts + 1)
