"""Items that have the user's weightiest words, or their favourite labels. They need no events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import (
    CandidateGenerator,
    Component,
    Context,
    remembered,
)
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.sparse_rows import (
    best_columns,
    rarity,
    row_numbers,
    with_values,
)
from recsys.models.ranking.unified.tables.attributes import ItemProperties
from recsys.models.ranking.unified.tables.text import ItemText, SourceSpaces
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

TOKENS_PER_USER = 16
ITEMS_PER_TOKEN = 32
DEMAND_POWER = 0.25


@dataclass(frozen=True)
class Stock(Component):
    """`available` (items,) at the cut-off."""

    available: np.ndarray

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(context.data.catalogue.available(context.data.timeline.as_of))


@dataclass(frozen=True)
class _Search(CandidateGenerator):
    """In an inverted index, for the match of tokens times a little of the item's demand."""

    trends: ItemTrends
    stock: Stock

    @property
    def tokens(self) -> sparse.csr_array:
        """(items, tokens)"""
        raise NotImplementedError

    def query(self, users: UserFeatures) -> sparse.csr_array:
        """(users, tokens)"""
        raise NotImplementedError

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        found = self._search(users, allowed.available)
        return [found.best(found.values[:, 0], -(-n // 2), allowed)]

    def score(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self._search(users, self.stock.available).at(items)

    def _search(self, users: UserFeatures, available: np.ndarray) -> PairValues:
        index, query = self._inverted_index(available), self.query(users)
        is_indexed = index.indptr[query.indices + 1] > index.indptr[query.indices]
        best = best_columns(with_values(query, query.data * is_indexed), TOKENS_PER_USER)
        return PairValues.of(best).through(index)

    @remembered
    def _inverted_index(self, available: np.ndarray) -> sparse.csr_array:
        """(tokens, items): each token's best available items."""
        boost = np.exp(DEMAND_POWER * self.trends.demand) * available
        weighed = with_values(self.tokens, self.tokens.data * boost[row_numbers(self.tokens)])
        return best_columns(weighed.T.tocsr(), ITEMS_PER_TOKEN)


@dataclass(frozen=True)
class MatchingText(_Search):
    text: ItemText
    sources: SourceSpaces
    needs = frozenset({"text"})

    @property
    def tokens(self) -> sparse.csr_array:
        return self.text.words

    def query(self, users: UserFeatures) -> sparse.csr_array:
        return sum(self.sources.words(users), self.text.of_history(users))


@dataclass(frozen=True)
class MatchingLabels(_Search):
    properties: ItemProperties
    needs = frozenset({"labels"})

    @cached_property
    def tokens(self) -> sparse.csr_array:
        labels = sparse.hstack(self.properties.labels, format="csr")
        return with_values(labels, labels.data * rarity(labels)[labels.indices])

    def query(self, users: UserFeatures) -> sparse.csr_array:
        pairs = zip(self.properties.own_labels(users), self.properties.labels, strict=True)
        own = [each.matrix(np.sqrt(each.values.sum(axis=1)), of.shape[1]) for each, of in pairs]
        return sparse.hstack(own, format="csr")
