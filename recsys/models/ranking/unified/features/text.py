"""How well the item's text matches the user's words, beyond how it matches the mean user's."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.models.ranking.base import Reason
from recsys.models.ranking.unified.components import Context, FeatureGroup
from recsys.models.ranking.unified.sparse_rows import filled_rows, mean_row, products
from recsys.models.ranking.unified.tables.sources import SourceReasons
from recsys.models.ranking.unified.tables.text import ItemText
from recsys.models.ranking.unified.users import UserFeatures

USUAL_WORDS_USERS = 2000
TEXT_WEIGHT = 4.0


@dataclass(frozen=True)
class HistoryText(FeatureGroup):
    """By the texts of the user's items. `usual` (items,) is the mean user's match."""

    text: ItemText
    usual: np.ndarray
    needs = frozenset({"text"})
    columns = ("match",)
    prior = {"match": TEXT_WEIGHT}

    @classmethod
    def fit(cls, context: Context) -> Self:
        text = context.fitted(ItemText)
        return cls(text, text.words @ mean_row(text.of_history(_some(context)), context.group))

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return _excess(self.text.of_history(users), self.text, self.usual, items)[:, :, None]

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        words = self.text.words
        return users.near_items(
            rows, items, lambda listed, own: products(words[listed], words, own)
        )


@dataclass(frozen=True)
class SourceText(FeatureGroup):
    """By the user's posts on each source. `usual` is (sources, items)."""

    reasons: SourceReasons
    usual: np.ndarray
    needs = frozenset({"text", "sources"})
    switches = ("text",)

    @classmethod
    def fit(cls, context: Context) -> Self:
        reasons = context.fitted(SourceReasons)
        means = (mean_row(each, context.group) for each in reasons.spaces.words(_some(context)))
        return cls(reasons, np.array([reasons.text.words @ mean for mean in means]))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(f"match_{source + 1}" for source in range(len(self.usual)))

    @property
    def prior(self) -> dict[str, float]:
        return dict.fromkeys(self.columns, TEXT_WEIGHT)

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        pairs = zip(self.reasons.spaces.words(users), self.usual, strict=True)
        return np.stack([_excess(own, self.reasons.text, usual, items) for own, usual in pairs], 2)

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        words, posted = self.reasons.text.words, self.reasons.spaces.words(users)
        matches = [products(own[rows], words, items[:, None])[:, 0] for own in posted]
        return self.reasons.explain(users, rows, items, np.array(matches))


def _some(context: Context) -> UserFeatures:
    rows = context.random.permutation(len(context.sample))
    return context.encoder.encode(
        context.sample.select(rows[: context.group.share_of(USUAL_WORDS_USERS)])
    )


def _excess(
    own: sparse.csr_array, text: ItemText, usual: np.ndarray, items: np.ndarray
) -> np.ndarray:
    return products(own, text.words, items) - usual[items] * filled_rows(own)[:, None]
