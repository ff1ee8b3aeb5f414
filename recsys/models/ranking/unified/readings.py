"""From what users did on each network to the vectors that are matched against items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import TARGET, Snapshot, Timeline, Users
from recsys.models.ranking.towers import TopicHistory
from recsys.models.ranking.unified.profiles import Projection, fold_of
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.sparse_rows import (
    filled_rows,
    rarity,
    row_numbers,
    summed,
    unit_rows,
    with_values,
)
from recsys.models.ranking.unified.trends import ages, decay

LATELY_INTERVALS = 1.5
LATEST_EVENTS = 10


@dataclass(frozen=True)
class Readings:
    """Some users, ready to be matched. `words` and `profiles` have an entry per network.

    words      (users, terms) with rows of length 1: of their items' texts, or of their posts
    profiles   (users, size) of length 1, or 0
    latest     (users, size), a target profile in which the last few items count most
    own        (users, items), log(1 + interest); own_lately is the same, decayed
    topics     (users, networks, intervals, topics), the input of the towers
    """

    fold: np.ndarray
    words: list[sparse.csr_array]
    profiles: list[np.ndarray]
    latest: np.ndarray
    own: sparse.csr_array
    own_lately: sparse.csr_array
    topics: np.ndarray

    @property
    def present(self) -> np.ndarray:
        """(networks, users): who has done something there."""
        return np.array([filled_rows(rows) for rows in (self.own, *self.words[TARGET + 1 :])])

    @property
    def has_history(self) -> np.ndarray:
        return self.present[TARGET]

    @property
    def has_source(self) -> np.ndarray:
        return self.present[TARGET + 1 :].any(axis=0)

    def select(self, rows: np.ndarray) -> "Readings":
        return Readings(
            self.fold[rows],
            [words[rows] for words in self.words],
            [profiles[rows] for profiles in self.profiles],
            self.latest[rows],
            self.own[rows],
            self.own_lately[rows],
            self.topics[rows],
        )

    def without(self, network: int) -> "Readings":
        """As if the users had done nothing on that network."""
        words, profiles, topics = list(self.words), list(self.profiles), self.topics.copy()
        words[network] = sparse.csr_array(words[network].shape, dtype=np.float32)
        profiles[network], topics[:, network] = np.zeros_like(profiles[network]), 0
        rest = replace(self, words=words, profiles=profiles, topics=topics)
        if network != TARGET:
            return rest
        nothing = sparse.csr_array(self.own.shape, dtype=np.float32)
        return replace(rest, latest=profiles[network], own=nothing, own_lately=nothing)


@dataclass(frozen=True)
class Reader:
    """What is fitted without looking at who chose what, and so serves every cut-off.

    item_words     (items, terms), TF-IDF with rows of length 1
    sources        a projection per source, from network 1 on
    usual_weight   (1,), the median weight of a liked event
    intervals      (1,), how many the towers see
    """

    item_words: sparse.csr_array
    item_topics: np.ndarray
    sources: tuple[Projection, ...]
    usual_weight: np.ndarray
    intervals: np.ndarray

    @classmethod
    def fit(
        cls,
        data: Snapshot,
        settings: UnifiedSettings,
        random: np.random.Generator,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> "Reader":
        sources = []
        for network in range(TARGET + 1, data.n_sources + 1) if settings.sources else ():
            counts = _source_counts(data.users, network, data.n_terms)
            size = settings.source_size
            sources.append(Projection.fit(counts, rarity(counts, group), size, random, group))
        terms, weight = data.catalogue.terms, data.users.events.weight
        medians = group.gather(
            np.array([np.median(weight[weight > 0])] if weight.any() else [], "f4")
        )
        return cls(
            unit_rows(terms, rarity(terms)),
            data.catalogue.topics.astype(np.float32),
            tuple(sources),
            np.array([np.median(medians) if len(medians) else 1], np.float32),
            np.array([settings.intervals]),
        )

    def interest(self, users: Users) -> np.ndarray:
        """Per event: 1 for the usual weight, whatever its unit, and growing slowly from there."""
        return np.log2(1 + users.events.weight / self.usual_weight)

    def history(self, users: Users, factors: np.ndarray | float = 1.0) -> sparse.csr_array:
        """(users, items): summed interest, with each event's multiplied by its factor."""
        events, shape = users.events, (len(users), len(self.item_topics))
        return summed(events.user, events.item, self.interest(users) * factors, shape)

    def source_words(self, users: Users) -> Iterator[sparse.csr_array]:
        for network, source in enumerate(self.sources, start=TARGET + 1):
            yield source.rows(_source_counts(users, network, self.item_words.shape[1]))

    def read(self, users: Users, timeline: Timeline, taste: Projection) -> Readings:
        own = self.history(users)
        lately = self.history(users, decay(ages(timeline, users.events.time), LATELY_INTERVALS))
        latest = self.history(users, np.exp2(-np.minimum(_later_events(users) / LATEST_EVENTS, 30)))
        rows = taste.rows(own)
        words, profiles = [unit_rows(rows @ self.item_words)], [taste.profiles(rows)]
        for source, posted in zip(self.sources, self.source_words(users), strict=True):
            words.append(posted)
            profiles.append(source.profiles(posted))
        return Readings(
            fold_of(users),
            words,
            profiles,
            taste.profiles(taste.rows(latest)),
            with_values(own, np.log1p(own.data)),
            with_values(lately, np.log1p(lately.data)),
            self.topic_shares(users, timeline),
        )

    def all_text_matches(self, words: list[sparse.csr_array], mix: np.ndarray) -> np.ndarray:
        """(users, items): Σ over networks of mix × words × item_wordsᵀ."""
        place, item_words = self._in_item_terms
        dense = np.zeros((item_words.shape[1], words[TARGET].shape[0]), np.float32)
        for weight, rows in zip(mix, words, strict=True):
            dense[place[rows.indices], row_numbers(rows)] += weight * rows.data
        return (item_words @ dense).T

    @cached_property
    def _in_item_terms(self) -> tuple[np.ndarray, sparse.csr_array]:
        """Each term's place among those that items use, and `item_words` in those places.

        All other terms share place 0, which no item has.
        """
        words = self.item_words
        used = np.bincount(words.indices, minlength=words.shape[1]) > 0
        place = (np.cumsum(used) * used).astype(words.indices.dtype)
        shape = (words.shape[0], used.sum() + 1)
        return place, sparse.csr_array((words.data, place[words.indices], words.indptr), shape)

    def topic_shares(self, users: Users, timeline: Timeline) -> np.ndarray:
        """Roots of shares, so that a busy interval does not swamp the rest, with the past
        intervals scaled so that their sum is a mean.
        """
        n_domains, rows = len(self.sources) + 1, np.arange(len(users))
        if not self.sources:
            users = replace(users, topics=users.topics.empty())
        history = TopicHistory(users, timeline, self.item_topics, n_domains)
        counts = history.windows(rows, np.zeros_like(rows), self.intervals[0])
        totals = counts.sum(axis=3, keepdims=True)
        shares = np.sqrt(counts / np.maximum(totals, 1e-12))
        shares[:, :, 1:] /= np.maximum((totals[:, :, 1:] > 0).sum(axis=2, keepdims=True), 1)
        return shares


def joined_sources(profiles: list[np.ndarray]) -> np.ndarray:
    """(users, sources × size), from the profiles on each network."""
    return np.hstack([profiles[TARGET][:, :0], *profiles[TARGET + 1 :]])


def _source_counts(users: Users, network: int, n_terms: int) -> sparse.csr_array:
    terms = users.terms
    counts = terms.count * (terms.domain == network)
    return summed(terms.user, terms.feature, counts, (len(users), n_terms))


def _later_events(users: Users) -> np.ndarray:
    """Per event, how many of its user's events came strictly after it."""
    events = users.events
    ends = np.cumsum(np.bincount(events.user, minlength=len(users)))
    last_of_tie = np.flatnonzero((np.diff(events.time) != 0) | (np.diff(events.user) != 0))
    tie_ends = np.append(last_of_tie + 1, len(events))
    later = ends[events.user] - np.repeat(tie_ends, np.diff(tie_ends, prepend=0))
    return later.astype(np.float32)
