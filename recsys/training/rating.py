"""Train a rater, and measure it against item means on ratings that it has not yet seen."""

from dataclasses import replace

import numpy as np

from recsys.errors import InputError
from recsys.metrics.statistics import Comparison, compare
from recsys.models.rating.base import Pairs, Rater, RatingData, Ratings

VALIDATION_SHARE = 0.05
MIN_RATINGS_TO_VALIDATE = 1000


def train_rater(rater: Rater, data: RatingData, validate: bool) -> dict[str, Comparison]:
    """Leaves the rater fitted on all of `data`. Returns its RMSE, if it validated."""
    if not len(data.ratings):
        raise InputError("inputs.interactions has no rating before this date.")
    validation = {}
    if validate and len(data.ratings) >= MIN_RATINGS_TO_VALIDATE:
        draws = np.random.default_rng(rater.runtime.seed).random(len(data.ratings))
        known = data.ratings.where(draws >= VALIDATION_SHARE)
        held = data.ratings.where(draws < VALIDATION_SHARE)
        rater.fit(replace(data, ratings=known))
        predicted = rater.predict(Pairs(held.user, held.item, held.time), known, data.neighbours)
        baseline = _item_means(known, data.n_items)[held.item]
        errors = [(estimate - held.rating) ** 2 for estimate in (predicted, baseline)]
        validation["rmse"] = compare(errors[0], errors[1], held.user, root=True)
        rater.curves.clear()
    rater.fit(data)
    return validation


def _item_means(ratings: Ratings, n_items: int) -> np.ndarray:
    """With the overall mean as one extra rating, so that every item has one."""
    sums = np.bincount(ratings.item, ratings.rating, n_items) + ratings.rating.mean()
    return sums / (np.bincount(ratings.item, minlength=n_items) + 1)
