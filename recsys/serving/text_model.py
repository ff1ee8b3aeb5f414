"""The vocabulary and topics that turn posts and item texts into counts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys import text
from recsys.config.job import Topics
from recsys.data.snapshot import TARGET
from recsys.models.base import Runtime
from recsys.models.topics.twitter_lda import TopicModel, fit_twitter_lda
from recsys.storage import Place, read_arrays, read_table, write_arrays, write_table

# Counts are whole numbers of this unit, so that their sums do not depend on the order of adding.
COUNT_UNIT = 1e-4
MIN_TOPIC_SHARE = 0.01
MAX_FITTED_WORDS = 200
# What fewer people wrote may be private. Item texts are the public catalogue.
MIN_AUTHORS = 5
MIN_ITEM_TEXTS = 2
LABEL_WORDS = 10
POSTS_AT_ONCE = 1 << 14
_MAY_LABEL = "may_label"


def catalogue_term(domain: int, item: str) -> str:
    """Another catalogue's item as a term. No word has a space, so the two cannot collide."""
    return f"{domain} {item}"


@dataclass(frozen=True)
class TextModel:
    """`terms` has the words that `topics` knows, then the items of sources without text.

    `may_label` (words, topics) marks the words that enough people, or an item, used on a topic.
    """

    terms: list[str]
    topics: TopicModel | None
    may_label: np.ndarray | None = None

    @classmethod
    def fit(
        cls, sample: pa.Table, n_domains: int, settings: Topics, runtime: Runtime
    ) -> "TextModel":
        """`sample` has the columns network, author and text. A user is one author everywhere."""
        domain = sample["network"].to_numpy().astype(np.int64)
        person = sample["author"].to_numpy().astype(np.int64)
        is_item = domain == TARGET
        documents = _without_private_words(sample["text"].to_pylist(), person, is_item)
        frequency = Counter(word for document in documents for word in set(document))
        repeated = sorted((-n, word) for word, n in frequency.items() if n >= MIN_ITEM_TEXTS)
        vocabulary = {word: n for n, (_, word) in enumerate(repeated[: settings.vocabulary])}
        if not vocabulary:
            return cls([], None)
        posts = text.term_counts(documents, vocabulary)
        worded = np.flatnonzero(np.diff(posts.indptr))
        _, author = np.unique(person * n_domains + domain, return_inverse=True)
        topics = fit_twitter_lda(
            posts[worded],
            author[worded],
            domain[worded],
            n_domains,
            settings.count,
            settings.sweeps,
            runtime,
        )
        return cls(list(vocabulary), topics, _widely_used(topics, posts, person, domain))

    def without(self, numbers: Collection[int]) -> Self:
        """Those terms give way to stand-ins that no text has, so the others keep their numbers."""
        terms, may_label = list(self.terms), self.may_label
        for number in numbers:
            domain, space, _ = terms[number].partition(" ")
            terms[number] = catalogue_term(int(domain), f"\0{number}") if space else f"#{number}"
        if may_label is not None:
            may_label = may_label & ~np.isin(np.arange(len(may_label)), list(numbers))[:, None]
        return replace(self, terms=terms, may_label=may_label)

    @property
    def n_topics(self) -> int:
        return self.topics.topic_words.shape[1] if self.topics else 0

    @cached_property
    def catalogue_domains(self) -> set[int]:
        """The sources whose terms are items rather than words."""
        return {int(term.partition(" ")[0]) for term in self.terms if " " in term}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.terms)}

    def encode(
        self, domain: int, texts: Sequence[str | None], items: Iterable[str | None]
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """(posts, topics) and (posts, terms) in COUNT_UNIT. A post has a text or an item."""
        terms = self.count_terms(domain, texts, items)
        return self.topic_units(terms, domain), self.term_units(terms)

    def count_terms(
        self, domain: int, texts: Iterable[str | None], items: Iterable[str | None]
    ) -> sparse.csr_array:
        documents = (
            text.words(post) if item is None else [catalogue_term(domain, item)]
            for post, item in zip(texts, items, strict=True)
        )
        return text.term_counts(documents, self._numbers)

    def topic_units(self, terms: sparse.csr_array, domain: int) -> sparse.csr_array:
        """(posts, topics) in COUNT_UNIT, from `count_terms`."""
        if not self.topics:
            return sparse.csr_array((terms.shape[0], 0), dtype=np.int64)
        shares = self.topics.infer(terms[:, : len(self.topics.topic_words)], domain)
        least = np.maximum(MIN_TOPIC_SHARE * shares.max(axis=1, keepdims=True), 1e-9)
        cells = np.flatnonzero(shares >= least)
        (post, topic), kept = np.divmod(cells, self.n_topics), shares.ravel()[cells]
        units = np.rint(kept / np.bincount(post, kept)[post] / COUNT_UNIT).astype(np.int64)
        starts = np.searchsorted(post, np.arange(len(shares) + 1))
        return sparse.csr_array((units, topic, starts), shares.shape)

    def term_units(self, terms: sparse.csr_array) -> sparse.csr_array:
        return terms.astype(np.int64) * round(1 / COUNT_UNIT)

    @cached_property
    def top_words(self) -> list[list[str]]:
        """Each topic's most telling words: frequent in it, and more so than in the others.

        A topic that few people wrote on has none.
        """
        return [[self.terms[word] for word in label] for label in self.labels]

    @cached_property
    def labels(self) -> list[list[int]]:
        """`top_words` by their numbers."""
        if not self.topics:
            return []
        words = self.topics.topic_words
        telling = words * np.log(words / words.mean(axis=1, keepdims=True))
        shown = np.array([[text.may_be_shown(word)] for word in self.terms[: len(words)]])
        shown = np.broadcast_to(shown, words.shape)
        if self.may_label is not None:
            shown = shown & self.may_label
        best = np.argsort(np.where(shown, -telling, np.inf).T, axis=1, kind="stable")
        return [own[shown[own, topic]].tolist() for topic, own in enumerate(best[:, :LABEL_WORDS])]

    def save(self, folder: Place) -> None:
        terms = pa.table({"term": pa.array(self.terms, pa.string())})
        write_table(terms, folder / "terms.parquet")
        arrays = dict(vars(self.topics)) if self.topics else {}
        if self.may_label is not None:
            arrays[_MAY_LABEL] = self.may_label
        write_arrays(arrays, folder / "topics.safetensors")

    @classmethod
    def load(cls, folder: Place) -> Self:
        arrays = read_arrays(folder / "topics.safetensors")
        terms = read_table(folder / "terms.parquet")["term"].to_pylist()
        may_label = arrays.pop(_MAY_LABEL, None)
        return cls(terms, TopicModel(**arrays) if arrays else None, may_label)


def _without_private_words(
    texts: list[str], person: np.ndarray, is_item: np.ndarray
) -> list[list[str]]:
    """Each text's words. A post loses those of few authors, even if the catalogue has them too."""
    documents = [text.words(each)[:MAX_FITTED_WORDS] for each in texts]
    authors: dict[str, set[int]] = defaultdict(set)
    posts = np.flatnonzero(~is_item)
    for post, author in zip(posts, person[posts].tolist(), strict=True):
        for word in documents[post]:
            if len(authors[word]) < MIN_AUTHORS:
                authors[word].add(author)
    common = {word for word, own in authors.items() if len(own) >= MIN_AUTHORS}
    for post in posts:
        documents[post] = [word for word in documents[post] if word in common]
    return documents


def _widely_used(
    topics: TopicModel, texts: sparse.csr_array, person: np.ndarray, domain: np.ndarray
) -> np.ndarray:
    """(words, topics). Words that are each common can still, together, be one person's story."""
    main_topic = np.zeros(len(domain), np.int64)
    for each in np.unique(domain):
        own = np.flatnonzero(domain == each)
        for rows in np.split(own, range(POSTS_AT_ONCE, len(own), POSTS_AT_ONCE)):
            main_topic[rows] = topics.infer(texts[rows], each).argmax(axis=1)
    shape = topics.topic_words.shape
    row, word = texts.nonzero()
    cell, in_item = np.ravel_multi_index((word, main_topic[row]), shape), domain[row] == TARGET
    n_people = person.max() + 1
    once_each = np.unique(cell[~in_item] * n_people + person[row[~in_item]]) // n_people
    widely_used = np.bincount(once_each, minlength=np.prod(shape)) >= MIN_AUTHORS
    widely_used[cell[in_item]] = True
    return widely_used.reshape(shape)
