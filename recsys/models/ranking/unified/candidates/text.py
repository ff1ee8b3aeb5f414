"""Items whose texts have the user's weightiest words. They need no events."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.filters import ItemFilter
from recsys.models.ranking.unified.components import CandidateGenerator, Context, remember_last
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.sparse_rows import best_columns, row_numbers, with_values
from recsys.models.ranking.unified.tables.text import ItemText, SourceSpaces
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

WORDS_PER_USER = 16
ITEMS_PER_WORD = 32
DEMAND_POWER = 0.25


@dataclass(frozen=True)
class MatchingText(CandidateGenerator):
    text: ItemText
    sources: SourceSpaces
    trends: ItemTrends
    needs = frozenset({"text"})

    @classmethod
    def fit(cls, context: Context) -> Self:
        return cls(
            context.fitted(ItemText), context.fitted(SourceSpaces), context.fitted(ItemTrends)
        )

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        index = self._inverted_index(allowed.available)
        words = sum(self.sources.words(users), self.text.of_history(users))
        is_indexed = index.indptr[words.indices + 1] > index.indptr[words.indices]
        best = best_columns(with_values(words, words.data * is_indexed), WORDS_PER_USER)
        query = PairValues(
            best.indptr.astype(np.int64), best.indices.astype(np.int32), best.data[:, None]
        )
        found = query.through(index)
        return [found.best(found.values[:, 0], -(-n // 2), allowed)]

    @remember_last
    def _inverted_index(self, available: np.ndarray) -> sparse.csr_array:
        """(terms, items): each word's best available items, by its weight and their demand."""
        words = self.text.words
        boost = np.exp(DEMAND_POWER * self.trends.demand) * available
        weighed = with_values(words, words.data * boost[row_numbers(words)])
        return best_columns(weighed.T.tocsr(), ITEMS_PER_WORD)
