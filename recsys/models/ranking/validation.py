"""Measure a fitted ranker against what users chose next."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter, ItemOrder
from recsys.data.holdout import MAX_USERS, Holdout, choices_after
from recsys.data.snapshot import Snapshot, Users
from recsys.metrics import accuracy
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.dense import DenseRanker, dense_blocks
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.popularity import fallback_scores

EXACT_ITEMS = 1000
SAMPLED_ITEMS = 200
MIN_KEPT_SHARE = 0.25


def holdout_ndcg(ranker: Ranker, holdout: Holdout, n: int = 10, as_new: bool = False) -> np.ndarray:
    """NDCG@n for each of the holdout's users.

    With `as_new` the ranker sees only their source side; what they had stays out of the lists.
    """
    return lists_ndcg(ListMaker.at(holdout.past, ranker), holdout, n, as_new)


def lists_ndcg(maker: ListMaker, holdout: Holdout, n: int, as_new: bool = False) -> np.ndarray:
    values = [np.zeros(0)]
    for block in maker.blocks(len(holdout.rows)):
        users = holdout.past.users.select(holdout.rows[block])
        top = maker.recommend(users.as_new() if as_new else users, n, holdout.allowed(block))
        truth = holdout.truth[block]
        values.append(accuracy.ndcg(accuracy.hits_in(top.items, truth), truth.sum(axis=1)))
    return np.concatenate(values)


def best_of(rankers: Sequence[Ranker], data: Snapshot, days: Sequence[float], n: int) -> int:
    """The place of the ranker with the best NDCG@n in windows that end at the snapshot's date.

    Args:
        rankers: They read nothing but target events. The first wins a tie.
        data: All that may be seen.
        days: Where the windows start, in rising order. Each ends where the next starts.
        n: The length of a list.
    """
    runtime, totals = rankers[0].runtime, np.zeros(len(rankers))
    events, group, random = data.users.events, runtime.group, np.random.default_rng(runtime.seed)
    for start, end in pairwise([*days, data.timeline.as_of]):
        shifted = data.timeline.cutoffs - (data.timeline.as_of - start)
        past = replace(
            data,
            timeline=replace(data.timeline, cutoffs=shifted),
            catalogue=data.catalogue.before(start),
            users=replace(data.users, events=events.before(start)),
            neighbours=None,
        )
        truth = choices_after(data, past, (start <= events.time) & (events.time < end))
        rows = np.flatnonzero(past.users.has_history & (np.diff(truth.indptr) > 0))
        rows = np.sort(random.permutation(rows)[: group.share_of(MAX_USERS)])
        holdout, fallback = Holdout(past, rows, truth[rows]), fallback_scores(past, group)
        for place, ranker in enumerate(rankers):
            fitted = copy(ranker)
            fitted.fit(past)
            maker = ListMaker(fitted, holdout.available, fallback)
            totals[place] += lists_ndcg(maker, holdout, n).sum()
    return int(group.agree(group.sum(totals)).argmax())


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
