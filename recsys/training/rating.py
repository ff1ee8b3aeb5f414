"""Train a rater, and measure it against item means on ratings that it has not yet seen."""

from dataclasses import replace

import numpy as np

from recsys.data.process_group import ProcessGroup, totals_by
from recsys.data.snapshot import Ratings
from recsys.errors import InputError
from recsys.metrics.statistics import Comparison, compare
from recsys.models.base import Start
from recsys.models.rating.base import Pairs, Rater, RatingData

VALIDATION_SHARE = 0.05
MIN_RATINGS_TO_VALIDATE = 1000
MAX_VALIDATED = 100_000


def train_rater(
    rater: Rater, data: RatingData, validate: bool, start: Start | None = None
) -> dict[str, Comparison]:
    """Leaves the rater fitted on all of `data`. Returns its RMSE, if it validated."""
    if not (n_ratings := rater.runtime.group.count(len(data.ratings))):
        raise InputError("inputs.interactions has no rating before this date.")
    validation = {}
    if validate and n_ratings >= MIN_RATINGS_TO_VALIDATE:
        share = min(VALIDATION_SHARE, MAX_VALIDATED / n_ratings)
        validation["rmse"] = _against_item_means(rater.for_validation(n_ratings), data, share)
    rater.fit(data, start)
    return validation


def _against_item_means(rater: Rater, data: RatingData, share: float) -> Comparison:
    group = rater.runtime.group
    draws = group.own_random(np.random.default_rng(rater.runtime.seed)).random(len(data.ratings))
    known, held = data.ratings.where(draws >= share), data.ratings.where(draws < share)
    rater.fit(replace(data, ratings=known))
    # Without their times, which the published ratings do not have either.
    predicted = rater.predict(Pairs(held.user, held.item), known, data.neighbours)
    baseline = _item_means(known, data.n_items, group)[held.item]
    ours, theirs = (group.gather((each - held.rating) ** 2) for each in (predicted, baseline))
    return compare(ours, theirs, group.gather(held.user), root=True)


def _item_means(ratings: Ratings, n_items: int, group: ProcessGroup) -> np.ndarray:
    """With the overall mean as one extra rating, so that every item has one."""
    sums = group.sum(totals_by(ratings.item, ratings.rating, n_items))
    counts = group.sum(np.bincount(ratings.item, minlength=n_items))
    return (sums + sums.sum() / counts.sum()) / (counts + 1)
