"""Validation knows only what a night at its cut-off would."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from recsys.data.holdout import hold_out, with_new_users
from recsys.data.snapshot import Counts
from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.popularity import Pop
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.training.ranking import Rereadable, train_ranker
from tests.models.ranking.planted import AS_OF, TERMS, planted, snapshot_of, weekly


class RemembersByPosts(DenseRanker):
    """Knows people by their posts, and lists what it saw them choose."""

    serves_new_users = True
    n_items = 200

    def fit(self, data, holdout=None, start=None):
        chosen = data.users.matrix(data.n_items).toarray()
        self.seen = dict(zip(self.signatures(data.users), chosen, strict=True))

    def score_all(self, users, allowed):
        return np.array([self.seen[each] for each in self.signatures(users)])

    def signatures(self, users):
        terms = users.terms
        return [terms.count[terms.user == user].tobytes() for user in range(len(users))]


def regulars():
    """Each user buys one item of their own every week, which no stranger's list could foresee."""
    posts = planted(n_users=200, n_new=0)
    rows = [(user, user, AS_OF - 3 - 7 * week) for user in range(200) for week in range(8)]
    data = snapshot_of(rows, 200, 200, weekly(8))
    again = replace(data.users.events, had=np.zeros(len(rows), bool))
    catalogue = replace(data.catalogue, terms=sparse.csr_array((200, TERMS), dtype=np.float32))
    users = replace(posts.users, events=again, topics=Counts.empty())
    return replace(data, catalogue=catalogue, users=users, n_sources=1)


def test_users_who_are_validated_as_new_were_not_fitted_on():
    ranker = RemembersByPosts()
    validation = train_ranker(ranker, regulars(), validate=True)
    assert validation["ndcg_existing"].model == 1
    assert validation["ndcg_new"].model == 0
    assert all(chosen.any() for chosen in ranker.seen.values())


def test_unified_forgets_the_hidden_users_items_and_its_own_fit_stays_whole():
    holdout = hold_out(regulars(), seed=0)
    past = with_new_users(holdout, seed=0).past
    ranker = Unified(UnifiedSettings(epochs=1, cutoffs=2, profile_size=16, source_size=16))
    ranker.fit(holdout.past, holdout)
    everyone = past.users.as_new()
    own_items = np.arange(past.n_users, dtype=np.int32)[:, None]
    blind, whole = (
        each.signals.features["source_profiles"].compute(each.encode(everyone), own_items)
        for each in (ranker.fitted_copy(past), ranker)
    )
    np.testing.assert_array_equal(blind.any(axis=(1, 2)), past.users.has_history)
    assert whole.any(axis=(1, 2)).all()


@pytest.mark.parametrize("mostly_counts", [False, True])
def test_a_large_snapshot_is_not_held_while_its_past_is_fitted(monkeypatch, mostly_counts):
    monkeypatch.setattr("recsys.training.ranking.EVENTS_WORTH_READING_TWICE", 10)
    read, alive = [], []

    def reading():
        data = regulars()
        if not mostly_counts:
            data = replace(data, users=replace(data.users, terms=Counts.empty()))
        read.append(weakref.ref(data))
        return data

    class Watching(Pop):
        def fit(self, data, holdout=None, start=None):
            alive.append([each() is not None for each in read])
            super().fit(data)

    train_ranker(Watching(), Rereadable(reading), validate=False)
    assert alive == [[True]]
    read.clear()
    Watching.stops_by_validation = True
    train_ranker(Watching(), Rereadable(reading), validate=False)
    assert alive[1:] == ([[True], [True]] if mostly_counts else [[False], [False, True]])


def test_what_a_hidden_user_had_stays_out_of_their_list():
    whole = hold_out(planted(), seed=0)
    hiding, rows = with_new_users(whole, seed=0), np.arange(len(whole.rows))
    assert (~hiding.past.users.has_history[hiding.rows]).sum() == len(rows) // 4
    np.testing.assert_array_equal(hiding.allowed(rows).dense(), whole.allowed(rows).dense())


def test_an_item_that_came_out_later_has_no_text_yet():
    data = planted()
    data.catalogue.available_from[5] = AS_OF - 3
    past = data.earlier(1).catalogue
    assert not past.topics[5].any() and not past.terms[[5]].nnz
    assert past.topics[6].any() and past.terms[[6]].nnz and data.catalogue.terms[[5]].nnz


def test_a_held_out_event_does_not_launch_its_item():
    data = snapshot_of([(0, 0, 0), (0, 1, 0)], 1, 3)
    assert data.hiding(np.array([False, True])).catalogue.launch.tolist() == [
        0,
        np.inf,
        np.inf,
    ]
