"""Score a fitted ranker on a holdout."""

import numpy as np

from recsys.data.holdout import Holdout
from recsys.metrics import accuracy
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.lists import ListMaker


def holdout_ndcg(ranker: Ranker, holdout: Holdout, n: int = 10, as_new: bool = False) -> np.ndarray:
    """NDCG@n for each of the holdout's users.

    With `as_new` the ranker sees only their source side; what they had stays out of the lists.
    """
    maker = ListMaker.at(holdout.past, ranker)
    values = [np.zeros(0)]
    for block in maker.blocks(len(holdout.rows)):
        users = holdout.past.users.select(holdout.rows[block])
        scored = maker.score(users.as_new() if as_new else users, holdout.allowed(block))
        truth = holdout.truth[block].toarray()
        hits = accuracy.hits_in(maker.top(scored, n), truth)
        values.append(accuracy.ndcg(hits, truth.sum(axis=1)))
    return np.concatenate(values)
