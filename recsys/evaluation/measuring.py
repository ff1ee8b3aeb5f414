"""Fit one model on one fold and measure it: a row per tested list, or per tested rating."""

import numpy as np
import pandas as pd
from scipy import sparse

from recsys.columns import ITEM, RATING, RECOMMENDATIONS, USER
from recsys.data.filters import had_pairs, pairs_matrix
from recsys.data.snapshot import Events, Snapshot
from recsys.evaluation.folds import FoldData
from recsys.evaluation.given_lists import GivenLists, GivenRanker
from recsys.metrics import accuracy, variety
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.popularity import fallback_scores
from recsys.models.ranking.validation import AreaUnderCurve
from recsys.models.rating.base import Pairs, Rater
from recsys.serving.rules import AttributeRules
from recsys.serving.selection import Selector
from recsys.training.ranking import train_ranker
from recsys.training.rating import train_rater
from recsys.training.setup import blas_threads_for

COHORT = "cohort"
EXISTING, NEW = "existing", "new"
LIGHT, HEAVY, REPEATS, FIRST = "ndcg_light", "ndcg_heavy", "ndcg_repeats", "ndcg_first"
REPEAT_SHARE, CANDIDATE_RECALL = "repeat_share", "candidate_recall"


def measure_ranker(ranker: Ranker, fold: FoldData) -> pd.DataFrame:
    """Without rows for new users if the ranker cannot serve them."""
    with blas_threads_for(ranker):
        train_ranker(ranker, fold.snapshot_for(ranker), validate=False)
    return _measure_lists(ranker, fold, with_auc=fold.config.evaluation.auc)


def measure_given_lists(lists: GivenLists, fold: FoldData) -> pd.DataFrame:
    """A user who is not in the file has an empty list. AUC needs scores for all items."""
    return _measure_lists(GivenRanker(lists.numbered(fold.store.index)), fold, with_auc=False)


def measure_rater(rater: Rater, fold: FoldData) -> pd.DataFrame:
    data, test = fold.rating_data, fold.test_ratings
    train_rater(rater, data, validate=False)
    # No times: a nightly run cannot know when the rating will come.
    pairs = Pairs(test[USER].to_numpy(), test[ITEM].to_numpy())
    errors = rater.predict(pairs, data.ratings, data.neighbours) - test[RATING].to_numpy()
    cohort = np.where(np.isin(pairs.user, data.ratings.user), EXISTING, NEW)
    return pd.DataFrame({USER: test["id"], COHORT: cohort, "rmse": errors**2, "mae": abs(errors)})


def _measure_lists(ranker: Ranker, fold: FoldData, with_auc: bool) -> pd.DataFrame:
    data, top_n, group = fold.snapshot_for(ranker), fold.config.top_n, fold.group
    maker = ListMaker(ranker, fold.candidates, fallback_scores(data, group))
    auc = AreaUnderCurve(maker, fold.config.seed)
    truth, had_unseen = _truth(data, fold.choices(data), maker.available)
    is_existing = np.bincount(data.users.events.user, minlength=data.n_users) > 0
    tested = fold.sample(data, np.flatnonzero(np.diff(truth.indptr)))
    tested, index = tested[is_existing[tested] | ranker.serves_new_users], fold.store.index
    rules = AttributeRules(index, policy := index.policies[RECOMMENDATIONS])
    selector = Selector(policy, rules, index.boosts_in(RECOMMENDATIONS))
    ever = data.users.matrix(data.n_items, np.ones(len(data.users.events)))
    # An item that nobody had counts as had by one user, or its novelty would be infinite.
    had_by = group.sum(np.bincount(ever.indices, minlength=data.n_items))
    shares = had_by.clip(1) / group.count(is_existing.sum())
    n_events = np.bincount(data.users.events.user, minlength=data.n_users)
    is_heavy = n_events > _median(group.gather(n_events[tested[is_existing[tested]]]))
    whole, parts = fold.whole_users(data, tested), []
    for block in maker.blocks(len(tested)):
        rows = tested[block]
        users = whole.select(rows)
        allowed = rules.narrowed(maker.allowed(users).without(had_unseen[rows]), users.index)
        user, item = truth[rows].nonzero()
        eligible = allowed.allows(user, item)
        hittable = np.unique(user[eligible])
        chosen = pairs_matrix(user[eligible], item[eligible], allowed.excluded.shape)[hittable]
        rows, allowed = rows[hittable], allowed.select(hittable)
        users = ranker.encode(users.select(hittable))
        top = selector.top(maker.recommend, users, top_n, allowed).items
        hits, n_chosen = accuracy.hits_in(top, chosen), chosen.sum(axis=1)
        measures = {
            "hr": accuracy.hit_rate(hits),
            "ndcg": accuracy.ndcg(hits, n_chosen),
            "recall": accuracy.recall(hits, n_chosen),
            "mrr": accuracy.reciprocal_rank(hits),
            **({"auc": auc(users, allowed, chosen)} if with_auc else {}),
            "novelty": variety.novelty(top, shares),
            "diversity": variety.diversity(top, data.catalogue.topics),
        }
        for name, members in {LIGHT: ~is_heavy, HEAVY: is_heavy}.items():
            measures[name] = np.where((members & is_existing)[rows], measures["ndcg"], np.nan)
        measures |= _repeats_apart(top, chosen, users.events)
        if (candidates := ranker.candidates(users, top_n, allowed)) is not None:
            found = accuracy.hits_in(candidates, chosen)
            measures[CANDIDATE_RECALL] = accuracy.recall(found, n_chosen)
        who = {
            USER: fold.store.index.users[USER].take(data.users.index[rows]).to_pylist(),
            COHORT: np.where(is_existing[rows], EXISTING, NEW),
        }
        parts.append(pd.DataFrame(who | measures).assign(items=list(top), hits=list(hits)))
    measured = (
        pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[COHORT, "items"])
    )
    coverage = {}
    for cohort in (EXISTING, NEW):
        own = list(measured.loc[measured[COHORT] == cohort, "items"])
        if len(lists := group.gather(np.array(own, np.int32).reshape(-1, top_n))):
            coverage[cohort] = variety.coverage(lists, maker.available.sum())
    return measured.assign(coverage=measured[COHORT].map(coverage))


def _median(counts: np.ndarray) -> float:
    return float(np.median(counts)) if len(counts) else 0.0


def _repeats_apart(
    top: np.ndarray, chosen: sparse.csr_array, events: Events
) -> dict[str, np.ndarray]:
    """The same lists against each part of `chosen`. NaN for a user who chose none of that part."""
    earlier = pairs_matrix(events.user[events.goal], events.item[events.goal], chosen.shape)
    first = sparse.csr_array(chosen > earlier)
    measures = {REPEAT_SHARE: accuracy.hits_in(top, earlier).mean(axis=1)}
    for name, part in {REPEATS: sparse.csr_array(chosen > first), FIRST: first}.items():
        sizes = part.sum(axis=1)
        ndcg = accuracy.ndcg(accuracy.hits_in(top, part), sizes)
        measures[name] = np.where(sizes > 0, ndcg, np.nan)
    return measures


def _truth(
    data: Snapshot, rows: pd.DataFrame, available: np.ndarray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """What each user chose and could have been given, and what they had in hidden rows."""
    shape = (data.n_users, data.n_items)

    def matrix(kept: pd.DataFrame) -> sparse.csr_array:
        return pairs_matrix(kept[USER].to_numpy(), kept[ITEM].to_numpy(), shape)

    had_unseen = matrix(rows[~rows["chosen"]])
    had = had_unseen + had_pairs(data.users.events, shape)
    chosen = matrix(rows[rows["chosen"] & available[rows[ITEM].to_numpy()]])
    return sparse.csr_array(chosen > had), had_unseen
