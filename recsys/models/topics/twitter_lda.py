"""Twitter-LDA (Zhao et al. 2011), with a background and a coin for each domain.

An author has a mix of topics and a post has one topic. Each word comes from that topic or, by a
coin, from the domain's background. With one background for all, a domain's own phrasing ends up
as a topic that swallows most of its posts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.kernels import kernel
from recsys.models.base import Runtime

AUTHOR_PRIOR_TOTAL = 50.0
WORD_PRIOR = 0.1
COIN_PRIOR = 20.0


@dataclass(frozen=True)
class TopicModel:
    """topic_words (words, topics), background (domains, words), topical_share (domains,)."""

    topic_words: np.ndarray
    background: np.ndarray
    topical_share: np.ndarray

    def infer(self, posts: sparse.csr_array, domain: int) -> np.ndarray:
        """(posts, topics) from word counts: p(k) ∝ Π_w (π φ_kw + (1 − π) b_w). No words: zeros."""
        is_used = np.bincount(posts.indices) > 0
        used, columns = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[posts.indices]
        posts = sparse.csr_array((posts.data, columns, posts.indptr), (posts.shape[0], len(used)))
        share = float(self.topical_share[domain])
        mixture = share * self.topic_words[used].astype(np.float64)
        mixture += (1 - share) * self.background[domain, used, None]
        logs = posts @ np.log(mixture)
        # The floor keeps out numbers so small that arithmetic on them is slow.
        topics = np.maximum((logs - logs.max(axis=1, keepdims=True)).astype(np.float32), -60)
        np.exp(topics, out=topics)
        topics *= ((np.diff(posts.indptr) > 0) / topics.sum(axis=1)).astype(np.float32)[:, None]
        return topics


def fit_twitter_lda(
    posts: sparse.csr_array,
    author: np.ndarray,
    domain: np.ndarray,
    n_domains: int,
    n_topics: int,
    sweeps: int,
    runtime: Runtime,
) -> TopicModel:
    """Collapsed Gibbs sampling over `posts` (posts, words) counts. Authors are numbered from 0."""
    random = np.random.default_rng(runtime.seed)
    words = np.repeat(posts.indices, posts.data).astype(np.uint32)
    starts = np.concatenate([[0], np.cumsum(posts.data)])[posts.indptr]
    post_of_word = np.repeat(np.arange(len(author)), np.diff(starts))
    topic = random.integers(n_topics, size=len(author))
    topical = random.random(len(words)) < 0.5

    def count(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return sparse.coo_array((np.ones(len(rows), np.int32), (rows, columns)), shape).toarray()

    n_words = posts.shape[1]
    word_topics = count(words[topical], topic[post_of_word][topical], (n_words, n_topics))
    background = count(domain[post_of_word][~topical], words[~topical], (n_domains, n_words))
    coins = count(domain[post_of_word], topical.astype(int), (n_domains, 2))
    author_topics = count(author, topic, (author.max() + 1, n_topics))
    topic_sizes = word_topics.sum(axis=0, dtype=np.float64)
    state = (topic, topical, word_topics, background, coins, author_topics, topic_sizes)
    for sweep in range(sweeps):
        draws = random.random(len(topic)), random.random(len(words), np.float32)
        _sweep(starts, words, author, domain, *state, *draws)
        runtime.progress("Twitter-LDA sweeps", sweep + 1, sweeps)

    topic_words, background = word_topics + WORD_PRIOR, background + WORD_PRIOR
    return TopicModel(
        (topic_words / topic_words.sum(axis=0)).astype(np.float32),
        (background / background.sum(axis=1, keepdims=True)).astype(np.float32),
        (coins[:, 1] + COIN_PRIOR) / (coins.sum(axis=1) + 2 * COIN_PRIOR),
    )


@kernel(fastmath=True, error_model="numpy")
def topic_odds(
    words: np.ndarray,
    topical: np.ndarray,
    word_topics: np.ndarray,
    topic_sizes: np.ndarray,
    author_counts: np.ndarray,
    odds: np.ndarray,
) -> None:
    """Fill `odds` with one post's conditional, from counts that leave the post out.

    p(k) ∝ (n_ak + α) Π_j (n_kw + β + earlier repeats of w) / (n_k + Vβ + j) over its topical
    words, whose repeats are adjacent.
    """
    n_words, n_topics = word_topics.shape
    divisors = np.empty(n_topics)
    for k in range(n_topics):
        odds[k], divisors[k] = author_counts[k] + AUTHOR_PRIOR_TOTAL / n_topics, 1
    taken, repeats, previous = 0, 0, -1
    for position in range(len(words)):
        if not topical[position]:
            continue
        word = words[position]
        repeats = repeats + 1 if word == previous else 0
        above, below = WORD_PRIOR + repeats, n_words * WORD_PRIOR + taken
        in_topics = word_topics[word]
        for k in range(n_topics):
            odds[k] *= in_topics[k] + above
            divisors[k] *= topic_sizes[k] + below
        previous, taken = word, taken + 1
        if taken % 24 == 0:  # dividing is slow, but a long post's products would overflow
            highest = 0.0
            for k in range(n_topics):
                odds[k], divisors[k] = odds[k] / divisors[k], 1
                highest = odds[k] if odds[k] > highest else highest
            for k in range(n_topics):
                odds[k] /= highest
    for k in range(n_topics):
        odds[k] /= divisors[k]


@kernel(error_model="numpy")
def _sweep(
    starts: np.ndarray,
    words: np.ndarray,
    author: np.ndarray,
    domain: np.ndarray,
    topic: np.ndarray,
    topical: np.ndarray,
    word_topics: np.ndarray,
    background: np.ndarray,
    coins: np.ndarray,
    author_topics: np.ndarray,
    topic_sizes: np.ndarray,
    post_draws: np.ndarray,
    word_draws: np.ndarray,
) -> None:
    n_words, n_topics = word_topics.shape
    prior_total = n_words * WORD_PRIOR
    odds = np.empty(n_topics)
    for post in range(len(topic)):
        first, end, k, own = starts[post], starts[post + 1], topic[post], domain[post]
        author_counts = author_topics[author[post]]
        author_counts[k] -= 1
        for at in range(first, end):
            word_topics[words[at], k] -= topical[at]
            topic_sizes[k] -= topical[at]
        topic_odds(
            words[first:end], topical[first:end], word_topics, topic_sizes, author_counts, odds
        )
        total = 0.0
        for k in range(n_topics):
            total += odds[k]
        k, left = 0, post_draws[post] * total
        while k < n_topics - 1 and left >= odds[k]:
            left -= odds[k]
            k += 1
        topic[post] = k
        author_counts[k] += 1
        for at in range(first, end):
            word_topics[words[at], k] += topical[at]
            topic_sizes[k] += topical[at]

        for at in range(first, end):
            word, was = words[at], int(topical[at])
            word_topics[word, k] -= was
            topic_sizes[k] -= was
            background[own, word] -= 1 - was
            coins[own, was] -= 1
            # Each side is multiplied by the other's divisor.
            from_topic = (word_topics[word, k] + WORD_PRIOR) * (coins[own, 1] + COIN_PRIOR)
            from_background = (background[own, word] + WORD_PRIOR) * (coins[own, 0] + COIN_PRIOR)
            from_topic *= coins[own, 0] + prior_total
            from_background *= topic_sizes[k] + prior_total
            now = int(word_draws[at] * (from_topic + from_background) < from_topic)
            topical[at] = now
            word_topics[word, k] += now
            topic_sizes[k] += now
            background[own, word] += 1 - now
            coins[own, now] += 1
