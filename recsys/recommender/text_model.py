"""The vocabulary and topics that turn posts and item texts into counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys import text
from recsys.config.job import Topics
from recsys.models.base import Runtime
from recsys.models.twitter_lda import TopicModel, fit_twitter_lda
from recsys.storage import Place, read_arrays, read_table, write_arrays, write_table

# Counts are whole numbers of this unit, so that their sums do not depend on the order of adding.
COUNT_UNIT = 1e-4
MIN_TOPIC_SHARE = 0.01
MAX_FITTED_WORDS = 200


def catalogue_term(network: int, item: str) -> str:
    """Another catalogue's item as a term. No word has a space, so the two cannot collide."""
    return f"{network} {item}"


@dataclass(frozen=True)
class TextModel:
    """`terms` has the words that `topics` knows, then the items of sources without text."""

    terms: list[str]
    topics: TopicModel | None

    @classmethod
    def fit(
        cls, sample: pa.Table, n_networks: int, settings: Topics, runtime: Runtime
    ) -> "TextModel":
        """`sample` has the columns network, author and text."""
        documents = [text.words(post)[:MAX_FITTED_WORDS] for post in sample["text"].to_pylist()]
        frequency = Counter(word for document in documents for word in set(document))
        repeated = sorted((-count, word) for word, count in frequency.items() if count > 1)
        vocabulary = {word: n for n, (_, word) in enumerate(repeated[: settings.vocabulary])}
        if not vocabulary:
            return cls([], None)
        posts = text.term_counts(documents, vocabulary)
        worded = np.flatnonzero(np.diff(posts.indptr))
        network = sample["network"].to_numpy().astype(np.int64)
        accounts = sample["author"].to_numpy().astype(np.int64) * n_networks + network
        _, author = np.unique(accounts, return_inverse=True)
        topics = fit_twitter_lda(
            posts[worded],
            author[worded],
            network[worded],
            n_networks,
            settings.count,
            settings.sweeps,
            runtime,
        )
        return cls(list(vocabulary), topics)

    @property
    def n_topics(self) -> int:
        return self.topics.topic_words.shape[1] if self.topics else 0

    @cached_property
    def catalogue_networks(self) -> set[int]:
        """The sources whose terms are items rather than words."""
        return {int(term.partition(" ")[0]) for term in self.terms if " " in term}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.terms)}

    def encode(
        self, network: int, texts: Sequence[str | None], items: Iterable[str | None]
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """(posts, topics) and (posts, terms) in COUNT_UNIT. A post has a text or an item."""
        documents = (
            text.words(post) if item is None else [catalogue_term(network, item)]
            for post, item in zip(texts, items, strict=True)
        )
        terms = text.term_counts(documents, self._numbers)
        shares = np.zeros((len(texts), 0))
        if self.topics:
            shares = self.topics.infer(terms[:, : len(self.topics.topic_words)], network)
            shares[shares < MIN_TOPIC_SHARE * shares.max(axis=1, keepdims=True)] = 0
            shares /= np.maximum(shares.sum(axis=1, keepdims=True), COUNT_UNIT)
        topics = sparse.csr_array(np.rint(shares / COUNT_UNIT).astype(np.int64))
        return topics, terms.astype(np.int64) * round(1 / COUNT_UNIT)

    @cached_property
    def top_words(self) -> list[list[str]]:
        """Each topic's ten most telling words: frequent in it, and more so than in the others."""
        if not self.topics:
            return []
        words = self.topics.topic_words
        telling = words * np.log(words / words.mean(axis=1, keepdims=True))
        shown = np.flatnonzero([text.may_be_shown(word) for word in self.terms[: len(words)]])
        best = shown[np.argsort(-telling[shown].T, axis=1, kind="stable")[:, :10]]
        return [[self.terms[word] for word in topic] for topic in best]

    def save(self, folder: Place) -> None:
        terms = pa.table({"term": pa.array(self.terms, pa.string())})
        write_table(terms, folder / "terms.parquet")
        write_arrays(vars(self.topics) if self.topics else {}, folder / "topics.safetensors")

    @classmethod
    def load(cls, folder: Place) -> Self:
        arrays = read_arrays(folder / "topics.safetensors")
        terms = read_table(folder / "terms.parquet")["term"].to_pylist()
        return cls(terms, TopicModel(**arrays) if arrays else None)
