"""How many stages the loop runs, and how far to trust each on ratings that it has not seen."""

import numpy as np

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Ratings

SHARE = 0.1
FEWEST, MOST = 100, 200_000


def require_stages(stages: int) -> None:
    if stages not in (1, 2, 3):
        raise ValueError("stages must be 1, 2 or 3")


def held_out_ratings(
    ratings: Ratings, random: np.random.Generator, group: ProcessGroup = SINGLE_PROCESS
) -> np.ndarray:
    """A mask that leaves every user and item a rating. It is empty if too few can be spared."""
    held_out = random.random(len(ratings)) < min(SHARE, MOST / group.count(len(ratings)))
    for column in (ratings.user, ratings.item):
        bare = np.flatnonzero((np.bincount(column, ~held_out) == 0)[column])
        held_out[bare[np.unique(column[bare], return_index=True)[1]]] = False
    return held_out & (group.count(held_out.sum()) >= FEWEST)


def stage_weight(
    estimates: np.ndarray, errors: np.ndarray, group: ProcessGroup = SINGLE_PROCESS
) -> float:
    """The least-squares weight, from 0 to 1; 0 unless it is two standard errors above 0."""
    products = estimates.astype(np.float64) * errors
    agreement = group.total(products.sum())
    if agreement <= 2 * np.sqrt(group.total(np.sum(products**2))):
        return 0.0
    return min(agreement / group.total(np.sum(np.square(estimates, dtype=np.float64))), 1.0)
