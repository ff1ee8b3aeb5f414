"""Measure a fitted ranker against what users chose next."""

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter, ItemOrder
from recsys.data.holdout import Holdout
from recsys.data.snapshot import Users
from recsys.metrics import accuracy
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.dense import DenseRanker, dense_blocks
from recsys.models.ranking.lists import ListMaker

EXACT_ITEMS = 1000
SAMPLED_ITEMS = 200
MIN_KEPT_SHARE = 0.25


def holdout_ndcg(ranker: Ranker, holdout: Holdout, n: int = 10, as_new: bool = False) -> np.ndarray:
    """NDCG@n for each of the holdout's users.

    With `as_new` the ranker sees only their source side; what they had stays out of the lists.
    """
    maker = ListMaker.at(holdout.past, ranker)
    values = [np.zeros(0)]
    for block in maker.blocks(len(holdout.rows)):
        users = holdout.past.users.select(holdout.rows[block])
        top = maker.recommend(users.as_new() if as_new else users, n, holdout.allowed(block))
        truth = holdout.truth[block]
        values.append(accuracy.ndcg(accuracy.hits_in(top.items, truth), truth.sum(axis=1)))
    return np.concatenate(values)


class AreaUnderCurve:
    """The chance that an item a user chose outscores another one that they were allowed.

    It is exact for a dense ranker, for up to EXACT_ITEMS available items, or if `exact` is set.
    Otherwise a seeded sample of each user's allowed items stands for them all.
    """

    def __init__(self, maker: ListMaker, seed: int, exact: bool = False) -> None:
        self._maker, self._random = maker, np.random.default_rng(seed)
        items = np.flatnonzero(maker.available)
        self._shuffled = ItemOrder(self._random.permutation(items))
        self._exact = exact or isinstance(maker.ranker, DenseRanker) or len(items) <= EXACT_ITEMS

    def __call__(self, users: Users, allowed: ItemFilter, truth: sparse.csr_array) -> np.ndarray:
        """(users,), from `truth` (users, items), of which each has an allowed item."""
        sizes, others = np.diff(truth.indptr), allowed.without(truth)
        n_others = len(self._shuffled.items) if self._exact else SAMPLED_ITEMS
        values = np.empty(len(users))
        for rows in dense_blocks(len(users), sizes.max(initial=0) + n_others):
            is_chosen = np.arange(sizes[rows].max()) < sizes[rows, None]
            chosen = np.full(is_chosen.shape, NO_ITEM, np.int32)
            chosen[is_chosen] = truth[rows].indices
            items = np.hstack([chosen, self._others(others.select(rows), n_others)])
            scores = self._maker.score(users.select(rows), items)
            values[rows] = accuracy.auc(scores, np.pad(is_chosen, ((0, 0), (0, n_others))))
        return values

    def _others(self, allowed: ItemFilter, n: int) -> np.ndarray:
        """Each user's own draws, so that errors average out, unless a rule rejects most of them."""
        first = allowed.first_allowed(self._shuffled, n)
        if self._exact:
            return first
        drawn = self._random.choice(self._shuffled.items, first.shape)
        kept = allowed.allows(np.arange(len(allowed))[:, None], drawn)
        enough = kept.mean(axis=1, keepdims=True) >= MIN_KEPT_SHARE
        return np.where(enough, np.where(kept, drawn, NO_ITEM), first)
