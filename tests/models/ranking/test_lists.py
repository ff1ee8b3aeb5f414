import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import next_choices
from recsys.errors import TrainingError
from recsys.metrics import accuracy
from recsys.models.ranking import dense
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.validation import AreaUnderCurve, holdout_ndcg
from tests.models.ranking.fixed import Table, with_scores
from tests.models.ranking.planted import lists_for, snapshot_of


@given(
    scores=arrays(np.float32, 9, elements=st.sampled_from([-1, 0, 0.5, 2])),
    popularity=arrays(np.float32, 9, elements=st.sampled_from([0, 1, 2])),
    barred=arrays(bool, (3, 9)),
    n=st.integers(1, 11),
)
def test_lists_go_by_score_then_popularity_then_number(scores, popularity, barred, n):
    users = snapshot_of([(user, 0, 0) for user in range(3)], 3, 9).users
    allowed = ItemFilter(np.ones(9, bool), sparse.csr_array(barred))
    for ranker in (Table([scores] * 3), with_scores(*scores)):
        top = ListMaker(ranker, allowed.available, popularity).recommend(users, n, allowed)
        for row, listed, found in zip(barred, *top, strict=True):
            order = sorted(np.flatnonzero(~row), key=lambda i: (-scores[i], -popularity[i], i))
            assert listed.tolist() == [*order, *[NO_ITEM] * n][:n]
            assert found.tolist() == [*scores[order], *[-np.inf] * n][:n]


def test_a_dense_ranker_is_asked_for_a_bounded_number_of_cells(monkeypatch):
    monkeypatch.setattr(dense, "BLOCK_CELLS", 20)
    data, ranker = snapshot_of([(user, 0, 0) for user in range(5)], 5, 9), Table(np.eye(5, 9, 1))
    assert lists_for(ranker, data, data.users, n=1)[0].ravel().tolist() == [1, 2, 3, 4, 5]
    assert ranker.score(data.users, np.full((5, 1), 3)).ravel().tolist() == [0, 0, 1, 0, 0]
    assert ranker.asked == [2, 2, 1] * 2


def test_a_user_whom_the_ranker_cannot_serve_gets_the_popular_items():
    data, ranker = snapshot_of([(0, 1, 0), (2, 1, 0), (2, 2, 0)], 3, 4), Table([[1, 0, 0, 2]] * 3)
    assert lists_for(ranker, data, data.users, n=2)[0].tolist() == [[3, 0], [1, 2], [3, 0]]
    assert ranker.asked == [2]


def test_an_event_that_does_not_count_as_had_leaves_its_item_in_the_list():
    data = snapshot_of([(0, 0, 0), (0, 1, 0)], 1, 3)
    data.users.events.had[0] = False
    assert lists_for(with_scores(3, 2, 1), data, data.users, n=3)[0].tolist() == [[0, 2, NO_ITEM]]


@pytest.mark.parametrize("ranker_of", [with_scores, lambda *scores: Table([scores])])
def test_a_score_that_is_not_finite_is_an_error_only_where_it_is_read(ranker_of):
    data = snapshot_of([(0, 0, 0)], 1, 2)
    assert lists_for(ranker_of(np.nan, 1), data, data.users, n=1)[0].tolist() == [[1]]
    with pytest.raises(TrainingError, match="not finite"):
        lists_for(ranker_of(1, np.nan), data, data.users)


@pytest.mark.parametrize("as_new", [False, True])
def test_holdout_ndcg_ranks_what_the_user_has_not_had(as_new):
    data = snapshot_of([(0, 0, 0), (0, 2, 0)], 1, 4)
    later = data.users.events.item == 2
    holdout = next_choices(data, data.with_events(~later), later)
    ndcg = holdout_ndcg(with_scores(4, 3, 2, 1), holdout, as_new=as_new)
    np.testing.assert_allclose(ndcg, [1 / np.log2(3)])


@pytest.mark.parametrize(
    ("n_items", "share_allowed", "is_dense", "error"),
    [(900, 0.9, False, 0), (5000, 0.9, True, 0), (5000, 0.02, False, 0), (5000, 0.9, False, 0.1)],
    ids=["small", "dense", "narrow", "sampled"],
)
def test_auc_is_exact_where_that_is_cheap_and_else_unbiased(
    n_items, share_allowed, is_dense, error
):
    random, n_users = np.random.default_rng(0), 100
    users = snapshot_of([(user, 0, 0) for user in range(n_users)], n_users, n_items).users
    scores = random.permutation(n_items).astype(np.float32)
    # The highest scores are barred more often, which a sample of all items would not notice.
    is_open = random.random((n_users, n_items)) < share_allowed * (1 - scores / n_items / 2)
    truth = is_open & (random.random(is_open.shape) < 0.01)
    truth[np.arange(n_users), is_open.argmax(axis=1)] = True
    allowed = ItemFilter(np.ones(n_items, bool), sparse.csr_array(~is_open))
    ranker = Table([scores] * n_users) if is_dense else with_scores(*scores)
    auc = AreaUnderCurve(ListMaker(ranker, allowed.available, scores), seed=0)
    found = auc(users, allowed, sparse.csr_array(truth))
    exact = accuracy.auc(np.where(is_open, scores, -np.inf), truth)
    np.testing.assert_allclose(found, exact, atol=error)
    assert found.mean() == pytest.approx(exact.mean(), abs=0.005)
    assert (found != exact).any() == bool(error)
