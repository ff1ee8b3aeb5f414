"""Items' texts, and the words of users: those of their items, and those that they posted."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.snapshot import TARGET, Users
from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.sparse_rows import rarity, summed_between, unit_rows
from recsys.models.ranking.unified.tables.projection import Projection
from recsys.models.ranking.unified.users import UserFeatures


@dataclass(frozen=True)
class ItemText(Component):
    """`words` (items, terms) is TF-IDF with rows of length 1."""

    words: sparse.csr_array
    timeless = True

    @classmethod
    def fit(cls, context: Context) -> Self:
        terms = context.data.catalogue.terms
        return cls(unit_rows(terms, rarity(terms)))

    @remembered
    def of_history(self, users: UserFeatures) -> sparse.csr_array:
        """(users, terms) with rows of length 1: the words of each user's items."""
        own = unit_rows(users.history.matrix(users.history.values[:, 0], self.words.shape[0]))
        return unit_rows(own @ self.words)


@dataclass(frozen=True)
class ItemTopics(Component):
    """`shares` is (items, topics)."""

    shares: np.ndarray
    timeless = True

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.data.catalogue.topics.astype(np.float32, copy=False))


@dataclass(frozen=True)
class SourceSpaces(Component):
    """A projection of the terms of each source. Terms are words, or another catalogue's items."""

    projections: tuple[Projection, ...]
    timeless = True

    @classmethod
    def fit(cls, context: Context) -> Self:
        data, group, size, found = context.data, context.group, context.settings.source_size, []
        for domain in range(TARGET + 1, data.n_sources + 1) if context.settings.sources else ():
            counts = _counts(context.sample, domain, data.n_terms)
            found.append(Projection.fit(counts, rarity(counts, group), size, context.random, group))
        return cls(tuple(found))

    @remembered
    def words(self, users: Users) -> list[sparse.csr_array]:
        """Per source, (users, terms): TF-IDF with rows of length 1."""
        return [
            space.rows(_counts(users, domain, len(space.weights)))
            for domain, space in enumerate(self.projections, start=TARGET + 1)
        ]

    @remembered
    def profiles(self, users: Users) -> list[np.ndarray]:
        """Per source, (users, source_size) of length 1, or 0."""
        return list(map(Projection.profiles, self.projections, self.words(users)))


def _counts(users: Users, domain: int, n_terms: int) -> sparse.csr_array:
    terms, (first, last) = users.terms.view, np.zeros((2, len(users)), np.int64)
    own = terms.runs.where(terms.runs.domain == domain)
    first[own.user], last[own.user] = own.start, own.end
    return summed_between(first, last, terms.stored.feature, terms.stored.count, n_terms)
