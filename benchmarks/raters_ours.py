"""Time one of our raters, for raters.py. Usage: SPLIT.npz RESULT.npz SETTINGS_JSON."""

import json
import sys
import time

import numpy as np
from scipy import sparse

from recsys.data.neighbours import jaccard_neighbours
from recsys.data.snapshot import Ratings
from recsys.models.rating import rater_type
from recsys.models.rating.base import Pairs, Rater, RatingData

KEEP = 1000
WARM_UP_RATINGS = 2000


def run(rater: Rater, ratings: Ratings, test: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """The estimates, and the seconds to fit and to predict. Finding neighbours is part of a fit."""
    train, shape = ratings.where(~test), (ratings.user.max() + 1, ratings.item.max() + 1)
    started = time.process_time()
    rated = sparse.csr_array(shape)
    if hasattr(rater.settings, "neighbours"):
        rated = sparse.csr_array((np.ones(len(train)), (train.user, train.item)), shape=shape)
    neighbours = jaccard_neighbours(rated, KEEP)
    rater.fit(RatingData(*shape, train, neighbours, timed=True))
    fitted = time.process_time()
    estimates = rater.predict(Pairs(ratings.user[test], ratings.item[test]), train, neighbours)
    return estimates, [fitted - started, time.process_time() - fitted]


def main() -> None:
    split, settings = dict(np.load(sys.argv[1])), json.loads(sys.argv[3])
    kind = rater_type(settings.pop("model"))
    rater = kind(kind.settings_type(**settings))
    test = split.pop("test")
    ratings, few = Ratings(**split), np.arange(WARM_UP_RATINGS)
    # Loading torch and compiling the kernels is left out of the times, as the peers' imports are.
    run(rater, ratings.where(few), test[few])
    estimates, seconds = run(rater, ratings, test)
    np.savez(sys.argv[2], estimates=estimates, seconds=seconds)


if __name__ == "__main__":
    main()
