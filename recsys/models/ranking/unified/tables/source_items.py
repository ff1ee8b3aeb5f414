"""From what users have on the sources, words or another catalogue's items, to target items."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.models.ranking.unified.components import Component, Context, remembered
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.sparse_rows import best_columns, gathered, summed
from recsys.models.ranking.unified.tables.text import SourceSpaces
from recsys.models.ranking.unified.users import UserFeatures, decay

MAX_USERS = 20_000
TERMS_PER_USER, ITEMS_PER_USER, ITEMS_PER_TERM = 32, 48, 64
LATELY_INTERVALS, AGE_FLOOR = 1.5, 0.1
POPULARITY_POWER, PRIOR_WEIGHT = 0.75, 0.5
TERMS_AT_ONCE = 4096
MIN_USERS = 2


@dataclass(frozen=True)
class SourceItemTable(Component):
    """`table` (terms, items): what the users with each term chose, most of all lately."""

    spaces: SourceSpaces
    table: sparse.csr_array
    needs = frozenset({"sources"})

    @classmethod
    def fit(cls, context: Context) -> Self:
        spaces, group, sample = context.fitted(SourceSpaces), context.group, context.sample
        rows = np.flatnonzero(sample.has_history & sample.has_source)
        rows = context.random.permutation(rows)[: group.share_of(MAX_USERS)]
        terms = gathered(_terms([each[rows] for each in spaces.words(sample)]), group).T.tocsr()
        weights = sample.interest * (AGE_FLOOR + decay(sample.age, LATELY_INTERVALS))
        shape = (len(sample), context.data.n_items)
        chosen = summed(sample.liked.user, sample.liked.item, weights, shape)[rows]
        chosen = gathered(best_columns(chosen, ITEMS_PER_USER), group)
        sizes, scale = np.diff(terms.indptr), (terms.sum(axis=1) + PRIOR_WEIGHT) ** POPULARITY_POWER
        # The row of a term that one user has would be that user's history.
        terms.data *= np.repeat((sizes >= MIN_USERS) / scale, sizes)
        blocks = [
            best_columns(terms[start : start + TERMS_AT_ONCE] @ chosen, ITEMS_PER_TERM)
            for start in range(0, max(terms.shape[0], 1), TERMS_AT_ONCE)
        ]
        return cls(spaces, sparse.vstack(blocks, format="csr"))

    @remembered
    def scores(self, users: UserFeatures) -> PairValues:
        """One column: the rows of each user's weightiest terms, summed."""
        return PairValues.of(_terms(self.spaces.words(users))).through(self.table)


def _terms(by_source: list[sparse.csr_array]) -> sparse.csr_array:
    first, *others = by_source
    return best_columns(sum(others, first), TERMS_PER_USER)
