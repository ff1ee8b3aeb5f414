import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import (
    label_ranking_average_precision_score,
    ndcg_score,
    recall_score,
    roc_auc_score,
)

from recsys.metrics import accuracy

SEEDS = st.integers(0, 10_000)


def case(seed):
    random = np.random.default_rng(seed)
    truth = random.random((6, 30)) < 0.2
    truth[:, 0], truth[:, 1] = True, False
    return random.random(truth.shape), truth


def test_a_case_worked_by_hand():
    truth = np.array([[0, 1, 0, 1, 1], [1, 0, 0, 0, 0], [1, 0, 0, 0, 0]], bool)
    hits = accuracy.hits_in(np.array([[0, 1, 3], [2, -1, -1], [0, 4, -1]]), truth)
    relevant = truth.sum(axis=1)
    assert accuracy.hit_rate(hits).tolist() == [1, 0, 1]
    assert accuracy.reciprocal_rank(hits).tolist() == [0.5, 0, 1]
    assert accuracy.recall(hits, relevant) == pytest.approx([2 / 3, 0, 1])
    assert accuracy.ndcg(hits, relevant) == pytest.approx([1.13093 / 2.13093, 0, 1], abs=1e-5)


def test_auc_by_hand_counts_ties_half_and_leaves_out_what_is_no_candidate():
    scores = np.array([[3, 1, 3, 5, -np.inf], [1, -np.inf, -np.inf, -np.inf, -np.inf]])
    truth = np.array([[1, 0, 0, 0, 0]] * 2, bool)
    np.testing.assert_allclose(accuracy.auc(scores, truth), [1.5 / 3, np.nan])


@given(SEEDS, st.integers(1, 30))
def test_ndcg_and_recall_match_scikit_learn(seed, n):
    scores, truth = case(seed)
    lists = np.argsort(-scores)[:, :n]
    hits, listed = accuracy.hits_in(lists, truth), np.argsort(np.argsort(-scores)) < n
    assert accuracy.ndcg(hits, truth.sum(1)).mean() == pytest.approx(ndcg_score(truth, scores, k=n))
    expected = recall_score(truth, listed, average="samples")
    assert accuracy.recall(hits, truth.sum(1)).mean() == pytest.approx(expected)


@given(SEEDS)
def test_mrr_matches_scikit_learn_where_one_item_is_relevant(seed):
    scores, _ = case(seed)
    truth = np.eye(*scores.shape, dtype=bool)
    ranks = accuracy.reciprocal_rank(accuracy.hits_in(np.argsort(-scores), truth))
    assert ranks.mean() == pytest.approx(label_ranking_average_precision_score(truth, scores))


@given(SEEDS)
def test_auc_matches_scikit_learn_with_ties(seed):
    scores, truth = case(seed)
    scores = scores.round(1)
    assert accuracy.auc(scores, truth) == pytest.approx(list(map(roc_auc_score, truth, scores)))
