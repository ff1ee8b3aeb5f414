import numpy as np
from scipy import sparse, special
from sklearn.metrics import normalized_mutual_info_score

from recsys.models.base import Runtime
from recsys.models.topics.twitter_lda import (
    AUTHOR_PRIOR_TOTAL,
    WORD_PRIOR,
    TopicModel,
    fit_twitter_lda,
    topic_odds,
)

TOPICS, WORDS_EACH = 4, 15
N_WORDS = (TOPICS + 2) * WORDS_EACH


def planted_posts(n=1200):
    """Each topic has words of its own, and so has the background of each of two networks."""
    random = np.random.default_rng(0)
    topic, domain = random.integers(TOPICS, size=n), np.arange(n) % 2
    topical = random.random((n, 14)) < np.array([0.35, 0.6])[domain, None]
    block = np.where(topical, topic[:, None], TOPICS + domain[:, None])
    words = block * WORDS_EACH + random.integers(WORDS_EACH, size=block.shape)
    counts = np.array([np.bincount(post, minlength=N_WORDS) for post in words])
    return sparse.csr_array(counts), topic, domain


def fitted(seed=0):
    posts, _, domain = planted_posts()
    return fit_twitter_lda(posts, np.arange(len(domain)) % 50, domain, 2, TOPICS, 80, Runtime(seed))


def test_it_finds_planted_topics_and_each_networks_background():
    (posts, topic, domain), model = planted_posts(), fitted()
    found = np.empty_like(topic)
    for net in (0, 1):
        found[domain == net] = model.infer(posts[np.flatnonzero(domain == net)], net).argmax(axis=1)
        own_words = slice((TOPICS + net) * WORDS_EACH, (TOPICS + net + 1) * WORDS_EACH)
        assert model.background[net, own_words].sum() > 0.9
    assert normalized_mutual_info_score(topic, found) > 0.95
    np.testing.assert_allclose(model.topical_share, [0.35, 0.6], atol=0.05)


def test_the_seed_decides_the_result():
    np.testing.assert_array_equal(fitted(1).topic_words, fitted(1).topic_words)
    assert not np.array_equal(fitted(1).topic_words, fitted(2).topic_words)


def test_a_posts_conditional_is_the_ratio_of_gamma_functions():
    random = np.random.default_rng(0)
    word_topics = random.integers(3000, size=(30, 5)).astype(np.int32)
    author, sizes = random.integers(9, size=5).astype(np.int32), word_topics.sum(axis=0) * 1.0
    words = np.sort(random.integers(30, size=200)).astype(np.uint32)
    topical, odds = random.random(200) < 0.7, np.empty(5)
    topic_odds(words, topical, word_topics, sizes, author, odds)

    in_post, total = np.bincount(words[topical], minlength=30)[:, None], sizes + 30 * WORD_PRIOR
    log_odds = (
        np.log(author + AUTHOR_PRIOR_TOTAL / 5)
        + special.gammaln(word_topics + WORD_PRIOR + in_post).sum(axis=0)
        - special.gammaln(word_topics + WORD_PRIOR).sum(axis=0)
        - special.gammaln(total + in_post.sum())
        + special.gammaln(total)
    )
    np.testing.assert_allclose(odds / odds.sum(), special.softmax(log_odds), rtol=1e-6)


def test_inference_is_the_normalised_product_of_the_mixture():
    model = TopicModel(np.array([[0.8, 0.1], [0.2, 0.9]]), np.array([[0.5, 0.5]]), np.array([0.6]))
    inferred = model.infer(sparse.csr_array(np.array([[2, 1], [0, 0]])), 0)
    product = np.array([0.68**2 * 0.32, 0.26**2 * 0.74])
    np.testing.assert_allclose(inferred, [product / product.sum(), [0, 0]], rtol=1e-6)
