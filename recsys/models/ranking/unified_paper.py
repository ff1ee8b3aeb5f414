"""The unified cross-network model as published (Perera and Zimmermann 2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recsys.data.holdout import Holdout
from recsys.data.snapshot import TARGET, Snapshot, Timeline, Users
from recsys.models.base import Arrays, Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.losses import attention_loss, listwise_loss
from recsys.models.ranking.towers import (
    EMBEDDING_SPREAD,
    PairNetwork,
    Preferences,
    TopicHistory,
    Towers,
    TowerSettings,
    load_weights,
    seeded,
    weights_of,
)

POSITIVES = 16
MIN_BATCH = 16
MIN_STEPS = 32
SCORED_PAIRS = 1 << 14


@dataclass(frozen=True)
class UnifiedPaperSettings(TowerSettings):
    epochs: int = 15
    learning_rate: float = 0.003
    batch_size: int = 128
    negatives: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "epochs", "learning_rate", "batch_size", "negatives")


class PaperNetwork(nn.Module):
    def __init__(
        self, n_users: int, n_items: int, n_domains: int, n_topics: int, settings: TowerSettings
    ) -> None:
        super().__init__()
        size = settings.dimensions
        # Row 0 stays zero, for strangers. The others start there too, so that a user who never
        # came up in training is treated like one.
        self.users = nn.Embedding.from_pretrained(
            torch.zeros(n_users + 1, size), freeze=False, padding_idx=0
        )
        self.items = nn.Embedding(n_items, size)
        nn.init.normal_(self.items.weight, std=EMBEDDING_SPREAD)
        self.towers = Towers(n_domains, n_topics, settings)
        self.scorer = PairNetwork(size, settings.dropout)


class UnifiedPaper(DenseRanker[UnifiedPaperSettings]):
    """r = Φ_R(p, vᵢ), where p comes from the towers and vᵢ is an embedding of the item's id."""

    settings_type = UnifiedPaperSettings
    search_space = {
        "dimensions": (16, 32, 64),
        "epochs": Range(5, 60),
        "learning_rate": Range(3e-4, 1e-2),
    }
    serves_new_users = True
    needs = frozenset({"time", "topics"})
    keeps_papers_interval = True

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings = self.settings
        self.timeline, self.item_topics = data.timeline, data.catalogue.topics
        history = TopicHistory(data.users, data.timeline, self.item_topics, data.n_sources + 1)
        self.typical_count = history.typical_count()
        rows, ago, chosen = _next_interval_choices(data)
        known_items = np.union1d(
            np.flatnonzero(data.catalogue.available_from < data.timeline.as_of), chosen.indices
        )
        # Small data would otherwise get too few steps an epoch to learn anything.
        size = min(settings.batch_size, max(len(rows) // MIN_STEPS, MIN_BATCH))
        with seeded(self.runtime) as random:
            self._build(data.n_users)
            optimiser = torch.optim.Adam(
                self.network.parameters(), settings.learning_rate, fused=True
            )
            for epoch in range(settings.epochs):
                order, total = random.permutation(len(rows)), 0.0
                for first in range(0, len(order), size):
                    batch = order[first : first + size]
                    preferences = self._preferences(history, rows[batch], ago[batch], rows[batch])
                    loss = self._loss(preferences, chosen[batch], known_items, random)
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
                    total += loss.item() * len(batch)
                self.record("loss", total / max(len(order), 1))
                self.runtime.progress("unified-paper", epoch + 1, settings.epochs)
        self.network.eval()

    @property
    def n_items(self) -> int:
        return len(self.item_topics)

    @torch.no_grad()
    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        both = self._current_preferences(users)
        existing = self._tensor(users.has_history)[:, None]
        preferences = torch.where(existing, both.existing, both.new)
        items = self.network.items.weight
        scores = np.empty(allowed.shape, np.float32)
        width = max(SCORED_PAIRS // max(len(users), 1), 1)
        for start in range(0, len(items), width):
            part = self.network.scorer(preferences, items[start : start + width])
            scores[:, start : start + width] = part.cpu().numpy()
        return scores

    def basis(self, users: Users) -> np.ndarray:
        has_topics = np.bincount(users.topics.user, minlength=len(users)) > 0
        return np.select(
            [users.has_history, has_topics], [Basis.HISTORY, Basis.SOURCE], Basis.POPULAR
        )

    @torch.no_grad()
    def attention(self, users: Users) -> list[np.ndarray]:
        """Per domain, target first, the weights (users, past intervals), newest first."""
        return self._current_preferences(users).past_attention()

    def state_dict(self) -> Arrays:
        return weights_of(self.network) | {
            "cutoffs": self.timeline.cutoffs,
            "item_topics": self.item_topics,
            "typical_count": self.typical_count,
        }

    def load_state_dict(self, arrays: Arrays) -> None:
        self.timeline, self.item_topics = Timeline(arrays["cutoffs"]), arrays["item_topics"]
        self.typical_count = arrays["typical_count"]
        with seeded(self.runtime):
            self._build(len(arrays["network.users.weight"]) - 1)
        load_weights(self.network, arrays)
        self.network.eval()

    def _build(self, n_users: int) -> None:
        n_items, n_topics = self.item_topics.shape
        network = PaperNetwork(n_users, n_items, len(self.typical_count), n_topics, self.settings)
        self.network = network.to(self.runtime.device)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.runtime.device)

    def _current_preferences(self, users: Users) -> Preferences:
        history = TopicHistory(users, self.timeline, self.item_topics, len(self.typical_count))
        rows = np.arange(len(users))
        return self._preferences(history, rows, np.zeros_like(rows), users.index)

    def _preferences(
        self, history: TopicHistory, rows: np.ndarray, ago: np.ndarray, index: np.ndarray
    ) -> Preferences:
        counts = history.windows(
            rows, ago, min(self.settings.intervals, len(self.timeline.cutoffs))
        )
        # A constant per domain only rescales its embeddings, so that one learning rate suits all.
        counts /= self.typical_count[:, None, None]
        user_vectors = self.network.users(self._tensor(index.astype(np.int64) + 1))
        return self.network.towers(self._tensor(counts), user_vectors)

    def _loss(
        self,
        preferences: Preferences,
        chosen: sparse.csr_array,
        known_items: np.ndarray,
        random: np.random.Generator,
    ) -> Tensor:
        """L_n + L_e (equations 14 and 15) on uniform samples of each row's two classes.

        A real new user has no target events, so every row also trains the new-user path.
        """
        picks = random.integers(np.diff(chosen.indptr)[:, None], size=(chosen.shape[0], POSITIVES))
        positives = self.network.items(
            self._tensor(chosen.indices[chosen.indptr[:-1, None] + picks])
        )
        drawn = random.choice(known_items, self.settings.negatives)
        negatives = self.network.items(self._tensor(drawn))
        negative = self._tensor(np.pad(~chosen[:, drawn].toarray(), ((0, 0), (POSITIVES, 0))))
        positive = torch.zeros_like(negative)
        positive[:, :POSITIVES] = True

        self_attention = preferences.attention[:, :, 0]
        loss = attention_loss(self_attention) + attention_loss(self_attention[:, TARGET + 1 :])
        for path in (preferences.new, preferences.existing):
            scores = [self.network.scorer(path, items) for items in (positives, negatives)]
            loss = loss + listwise_loss(torch.cat(scores, dim=1), positive, negative)
        return loss.mean()


def _next_interval_choices(data: Snapshot) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """An example per user and interval with a goal event.

    Returns the users, how many intervals back each example's cut-off lies, and the items chosen
    after it (examples, items).
    """
    events = data.users.events.where(data.users.events.goal)
    shape = (data.n_users, data.timeline.n_intervals)
    keys = np.ravel_multi_index((events.user, data.timeline.interval_of(events.time)), shape)
    examples, example = np.unique(keys, return_inverse=True)
    chosen = sparse.csr_array(
        (np.ones(len(events), bool), (example, events.item)), shape=(len(examples), data.n_items)
    )
    rows, interval = np.unravel_index(examples, shape)
    return rows, interval + 1, chosen
