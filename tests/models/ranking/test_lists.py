import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from recsys.data.holdout import next_choices
from recsys.errors import TrainingError
from recsys.models.ranking.lists import BLOCK_CELLS, NO_ITEM, ListMaker, ScoredBlock
from recsys.models.ranking.popularity import Pop
from recsys.models.ranking.validation import holdout_ndcg
from tests.models.ranking.planted import lists_for, snapshot_of


def with_scores(*scores):
    ranker = Pop()
    ranker.load_state_dict({"counts": np.array(scores, np.float32)})
    return ranker


@given(
    scores=arrays(np.float32, (3, 9), elements=st.sampled_from([-np.inf, -1, 0, 0.5, 2])),
    popularity=arrays(np.float32, 9, elements=st.sampled_from([0, 1, 2])),
    n=st.integers(1, 11),
)
def test_top_is_a_sort_by_score_then_popularity_then_number(scores, popularity, n):
    lists = ListMaker(None, None, popularity).top(ScoredBlock(None, scores, None), n)
    for row, listed in zip(scores, lists, strict=True):
        order = sorted(np.flatnonzero(row > -np.inf), key=lambda i: (-row[i], -popularity[i], i))
        assert listed.tolist() == [*order, *[NO_ITEM] * n][:n]


@given(n_users=st.integers(0, 3000), n_items=st.sampled_from([0, 7, 50_000, 2 * BLOCK_CELLS]))
def test_blocks_hold_each_user_once_and_stay_small(n_users, n_items):
    blocks = list(ListMaker(None, np.zeros(n_items, bool), None).blocks(n_users))
    assert [user for block in blocks for user in block] == list(range(n_users))
    assert all(len(block) == 1 or len(block) * n_items <= BLOCK_CELLS for block in blocks)


def test_an_event_that_does_not_count_as_had_leaves_its_item_in_the_list():
    data = snapshot_of([(0, 0, 0), (0, 1, 0)], 1, 3)
    data.users.events.had[0] = False
    assert lists_for(with_scores(3, 2, 1), data, data.users, n=3)[0].tolist() == [[0, 2, NO_ITEM]]


def test_a_score_that_is_not_finite_is_an_error_only_where_it_is_read():
    data = snapshot_of([(0, 0, 0)], 1, 2)
    assert lists_for(with_scores(np.nan, 1), data, data.users, n=1)[0].tolist() == [[1]]
    with pytest.raises(TrainingError, match="not finite"):
        lists_for(with_scores(1, np.nan), data, data.users)


@pytest.mark.parametrize("as_new", [False, True])
def test_holdout_ndcg_ranks_what_the_user_has_not_had(as_new):
    data = snapshot_of([(0, 0, 0), (0, 2, 0)], 1, 4)
    later = data.users.events.item == 2
    holdout = next_choices(data, data.with_events(~later), later)
    ndcg = holdout_ndcg(with_scores(4, 3, 2, 1), holdout, as_new=as_new)
    np.testing.assert_allclose(ndcg, [1 / np.log2(3)])
