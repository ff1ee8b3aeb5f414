"""The paper's preference towers, matched with the item's topics."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from recsys.models.ranking.losses import attention_loss
from recsys.models.ranking.towers import Preferences, TopicHistory, Towers
from recsys.models.ranking.unified.components import Context, TrainedFeatureGroup, remembered
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.tables.text import ItemTopics
from recsys.models.ranking.unified.users import UserFeatures

# The towers have most of the parameters, and at full strength they overfit.
STRENGTH = 0.02


@dataclass(frozen=True)
class TopicTowers(TrainedFeatureGroup):
    """`shape` has the numbers of domains and of intervals that the towers see."""

    topics: ItemTopics
    shape: np.ndarray
    needs = frozenset({"topics"})
    timeless = True

    @classmethod
    def fit(cls, context: Context) -> Self:
        n_domains = context.data.n_sources * context.settings.sources + 1
        return cls(context.fitted(ItemTopics), np.array([n_domains, context.settings.intervals]))

    @property
    def item_inputs(self) -> np.ndarray:
        return self.topics.shares

    @remembered
    def user_inputs(self, users: UserFeatures) -> np.ndarray:
        """(users, domains, intervals, topics): roots of shares, so that a busy interval does not
        swamp the rest, with the past intervals scaled so that their sum is a mean.
        """
        (n_domains, n_intervals), rows = self.shape.tolist(), np.arange(len(users))
        posts = users.topics if n_domains > 1 else users.topics.empty()
        own = replace(users, events=replace(users.liked, weight=users.interest), topics=posts)
        history = TopicHistory(own, users.encoder.timeline, self.topics.shares, n_domains)
        shares = history.windows(rows, np.zeros_like(rows), n_intervals)
        totals = shares.sum(axis=3, keepdims=True)
        totals[:, :, 1:] *= (totals[:, :, 1:] > 0).sum(axis=2, keepdims=True) ** 2
        shares /= np.maximum(totals, 1e-12)
        return np.sqrt(shares, out=shares)

    def network(self, settings: UnifiedSettings, existing: bool) -> nn.Module:
        return TopicWeights(int(self.shape[0]), self.topics.shares.shape[1], settings, existing)


class TopicWeights(nn.Module):
    """What each of an item's topics adds to its score for a user."""

    def __init__(
        self, n_domains: int, n_topics: int, settings: UnifiedSettings, existing: bool
    ) -> None:
        super().__init__()
        self.towers, self.existing = Towers(n_domains, n_topics, settings), existing
        self.item_topics = nn.Parameter(torch.zeros(settings.dimensions, n_topics))

    def preferences(self, topics: Tensor) -> Preferences:
        return self.towers(topics, topics.new_zeros(len(topics), len(self.item_topics)))

    def forward(self, topics: Tensor) -> tuple[Tensor, Tensor]:
        found = self.preferences(topics)
        vectors = found.existing if self.existing else found.new
        return STRENGTH * vectors @ self.item_topics, attention_loss(found.attention[:, :, 0])
