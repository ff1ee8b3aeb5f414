import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsys.models.ranking.losses import attention_loss, listwise_loss, softmax_loss


def a_list(seed, n_items=12):
    random = np.random.default_rng(seed)
    chosen = random.permutation(n_items) < random.integers(1, n_items)
    return random.normal(size=n_items), chosen


def loss_of(loss, scores, positive, negative):
    return loss(*(torch.tensor(row)[None] for row in (scores, positive, negative))).item()


@given(st.integers(0, 1000))
def test_listwise_loss_is_the_published_means_and_variances(seed):
    scores, chosen = a_list(seed)
    liked, others = scores[chosen], scores[~chosen]
    published = (1 - liked.mean()) ** 2 + others.mean() ** 2 + liked.var() + others.var()
    assert loss_of(listwise_loss, scores, chosen, ~chosen) == pytest.approx(published)


def test_sampled_listwise_loss_is_unbiased():
    scores, chosen = a_list(3, n_items=40)
    drawn = np.random.default_rng(0).integers(40, size=(20_000, 30))
    sampled = listwise_loss(*map(torch.tensor, (scores[drawn], chosen[drawn], ~chosen[drawn])))
    whole = loss_of(listwise_loss, scores, chosen, ~chosen)
    assert sampled.mean().item() == pytest.approx(whole, rel=0.01)


@given(st.integers(0, 1000))
def test_softmax_loss_is_the_cross_entropy_of_the_positives(seed):
    scores, chosen = a_list(seed)
    literal = -np.log(np.exp(scores[chosen]) / np.exp(scores).sum()).mean()
    assert loss_of(softmax_loss, scores, chosen, ~chosen) == pytest.approx(literal)


@pytest.mark.parametrize("loss", [listwise_loss, softmax_loss])
@given(st.integers(0, 1000))
def test_a_weight_stands_for_that_many_items(loss, seed):
    scores, chosen = a_list(seed)
    copies = np.where(chosen, 1, np.arange(len(scores)) % 4)
    repeated = [np.repeat(row, copies) for row in (scores, chosen, ~chosen)]
    weighted = loss_of(loss, scores, chosen, copies * ~chosen)
    assert weighted == pytest.approx(loss_of(loss, *repeated))


def test_attention_loss_sums_over_networks():
    loss = attention_loss(torch.tensor([[1.0, 1.0], [0.5, 0.0]]))
    assert loss.tolist() == [0, 1.25]
