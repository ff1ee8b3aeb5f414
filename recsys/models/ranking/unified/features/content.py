"""Who chooses items with this item's words and labels. The item itself needs no events."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.kernels import kernel
from recsys.models.ranking.unified.components import Component, Context, FeatureGroup
from recsys.models.ranking.unified.sparse_rows import best_columns, row_numbers, with_values
from recsys.models.ranking.unified.tables.attributes import ItemProperties
from recsys.models.ranking.unified.tables.tastes import SourceTastes, TasteSpace
from recsys.models.ranking.unified.tables.text import ItemText
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

KEYWORDS = 12
LABEL_WEIGHT = 0.5
ENOUGH_ADOPTERS = 10.0
PRIOR_ITEMS = 1.0


@dataclass(frozen=True)
class ItemTokens(Component):
    """`tokens` (items, tokens): an item's weightiest words and its labels, adding up to 1."""

    tokens: sparse.csr_array
    timeless = True

    @classmethod
    def fit(cls, context: Context) -> Self:
        labels = (LABEL_WEIGHT * each for each in context.fitted(ItemProperties).labels)
        words = best_columns(context.fitted(ItemText).words, KEYWORDS * context.settings.text)
        tokens = sparse.hstack([words, *labels], format="csr", dtype=np.float32)
        return cls(with_values(tokens, tokens.data / tokens.sum(axis=1)[row_numbers(tokens)]))


@dataclass(frozen=True)
class TokenAudiences(Component):
    """Per token, over the items that have it and have events:

    tastes   (tokens, size) the mean of their centroids
    demand   (tokens,) the logarithm of their recent counts, less that of all items
    """

    items: ItemTokens
    space: TasteSpace
    tastes: np.ndarray
    demand: np.ndarray

    @classmethod
    def fit(cls, context: Context) -> Self:
        items, space = context.fitted(ItemTokens), context.fitted(TasteSpace)
        centroids = space.centroids
        chosen = np.flatnonzero(space.slots < len(centroids.mass) - 1)
        holders = items.tokens[chosen].T
        trust = np.sqrt(np.minimum(centroids.mass[:-1, -1], ENOUGH_ADOPTERS))
        counts = context.fitted(ItemTrends)["count_recent"][chosen]
        # An item has a tenth or so of its weight on one token.
        mass = holders.sum(axis=1) + np.float32(PRIOR_ITEMS / KEYWORDS)
        tastes = holders @ (centroids.means[:-1, -1] * trust[:, None]) / mass[:, None]
        demand = holders @ (counts - counts.sum() / max(len(counts), 1)) / mass
        return cls(items, space, tastes.astype(np.float32), demand.astype(np.float32))

    def matches(self, profiles: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, n, 3): the match of `profiles` with the tokens' tastes, plainly and by ridge
        regression, then the tokens' demand.
        """
        tokens, directions = self.items.tokens, self.space.centroids.directions(profiles)
        parts = (tokens.indptr, tokens.indices, tokens.data)
        found, sizes = (
            np.zeros((*items.shape, 3), np.float32),
            directions[:, 0].any(axis=1) * directions.shape[2],
        )
        _matches(*parts, self.tastes, self.demand, directions, sizes, items, found)
        return found


@dataclass(frozen=True)
class ContentMatch(FeatureGroup):
    audiences: TokenAudiences
    needs = frozenset({"content"})
    switches = ("profiles",)
    columns = ("mean", "ridge", "demand")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.audiences.matches(self.audiences.space.of_history(users), items)


@dataclass(frozen=True)
class BridgedContentMatch(FeatureGroup):
    """By the taste that the user's source activity predicts."""

    audiences: TokenAudiences
    sources: SourceTastes
    needs = frozenset({"content", "sources"})
    switches = ("profiles", "bridge")
    columns = ("mean", "ridge")

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.audiences.matches(self.sources.bridged(users), items)[:, :, :2]


@kernel(nogil=True, fastmath=True)
def _matches(
    starts: np.ndarray,
    tokens: np.ndarray,
    weights: np.ndarray,
    tastes: np.ndarray,
    demand: np.ndarray,
    directions: np.ndarray,
    sizes: np.ndarray,
    items: np.ndarray,
    found: np.ndarray,
) -> None:
    for user in range(len(items)):
        plain, ridge = directions[user, 0], directions[user, 1]
        for place, item in enumerate(items[user]):
            first = second = third = np.float32(0)
            for cell in range(starts[item], starts[item + 1]):
                token, weight = np.uint32(tokens[cell]), weights[cell]
                for axis in range(sizes[user]):
                    value = weight * tastes[token, axis]
                    first, second = first + plain[axis] * value, second + ridge[axis] * value
                third += weight * demand[token]
            own = found[user, place]
            own[0], own[1], own[2] = first, second, third
