"""The part that is trained: how much each piece of evidence counts."""

import numpy as np
import torch
from torch import Tensor, nn

from recsys.models.ranking.towers import Towers
from recsys.models.ranking.unified.evidence import Channels, Layout
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.trends import TRENDS

TARGET_SIDES = ("history", "latest")
TASTE_SIDES = (*TARGET_SIDES, "bridge")
COLUMN_DROPOUT = 0.05
OUTLIER = 8.0
GUESSED_TRENDS = {"count_recent": 0.6, "count_ever": 0.45, "age": -0.35, "idle": -0.25}


class Head(nn.Module):
    """For one kind of user: a quick linear score that retrieves, and a network that corrects it.

    The linear weights start from, and decay towards, a guess: in demand and like the user. So data
    with little to learn from still gets sensible lists.
    """

    used: Tensor
    linear: Tensor
    guess: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, layout: Layout, settings: UnifiedSettings, existing: bool) -> None:
        super().__init__()
        width = max(part.stop for part in layout.values())
        used, linear, guess = torch.zeros(3, width)
        for name, part in layout.items():
            side, kind = name.split(".")
            switched_on = getattr(settings, kind, True) and getattr(settings, side, True)
            used[part] = switched_on and (existing or side not in TARGET_SIDES)
            first = torch.tensor(_first_guess(name, existing))
            linear[part][: len(first)], guess[part][: len(first)] = 1, first
        self.register_buffer("used", used.nonzero()[:, 0])
        self.register_buffer("linear", linear[self.used])
        self.register_buffer("guess", guess[self.used])
        self.register_buffer("mean", torch.zeros(len(self.used)))
        self.register_buffer("spread", torch.ones(len(self.used)))
        self.shift = nn.Parameter(torch.zeros(len(self.used)))
        self.hidden = nn.Linear(len(self.used), settings.hidden)
        self.out = nn.Linear(settings.hidden, 1)
        nn.init.zeros_(self.out.weight)

    def calibrate(self, sample: Tensor) -> None:
        """Take the columns' scales from `sample` (pairs, columns)."""
        sample = sample[:, self.used]
        spread = sample.std(dim=0, correction=0)
        self.mean, self.spread = sample.mean(dim=0), torch.where(spread > 1e-3, spread, 1)

    def quick_weights(self) -> Tensor:
        return self.guess + self.linear * self.shift / self.spread

    def forward(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The quick and the full score (users, n), from `columns` (users, n, columns)."""
        centred = columns.index_select(2, self.used).float() - self.mean
        quick = centred @ self.quick_weights()
        kept = nn.functional.dropout(torch.ones_like(centred[:, :1]), COLUMN_DROPOUT, self.training)
        inputs = (centred / self.spread).clamp_(-OUTLIER, OUTLIER).mul_(kept)
        return quick, quick.detach() + self.out(nn.functional.silu(self.hidden(inputs)))[:, :, 0]


class Network(nn.Module):
    """A head for users with target history and one for those without, and the paper's towers."""

    def __init__(
        self, layout: Layout, n_networks: int, n_topics: int, settings: UnifiedSettings
    ) -> None:
        super().__init__()
        self.layout, self.dimensions = layout, settings.dimensions
        self.new = Head(layout, settings, existing=False)
        self.existing = Head(layout, settings, existing=True)
        self.towers = None
        if n_topics and settings.towers:
            self.towers = Towers(n_networks, n_topics, settings)
            self.item_topics = nn.Parameter(torch.zeros(settings.dimensions, n_topics))

    @property
    def heads(self) -> tuple[Head, Head]:
        """Indexed by whether the user has target history."""
        return self.new, self.existing

    def topic_weights(self, topics: Tensor) -> tuple[Tensor, Tensor]:
        """Per head, what each of an item's topics adds to its score: (2, users, topics).

        Also the attention of each user's newest interval to itself (users, networks).
        """
        if self.towers is None:
            return topics.new_zeros(2, len(topics), topics.shape[3]), topics.new_ones(
                len(topics), 1
            )
        preferences = self.towers(topics, topics.new_zeros(len(topics), self.dimensions))
        both = torch.stack([preferences.new, preferences.existing])
        return both @ self.item_topics, preferences.attention[:, :, 0]

    def quick_weights(self, existing: bool) -> Channels:
        head = self.heads[existing]
        weights = np.zeros(max(part.stop for part in self.layout.values()), np.float32)
        weights[head.used.cpu().numpy()] = head.quick_weights().detach().cpu().numpy()
        return {name: weights[part] for name, part in self.layout.items()}


def guessed_weights(layout: Layout, existing: bool) -> Channels:
    return {name: np.array(_first_guess(name, existing), np.float32) for name in layout}


def _first_guess(channel: str, existing: bool) -> list[float]:
    """A weight for each of a channel's leading columns that `Evidence.quick_scores` can add up."""
    side, kind = channel.split(".")
    if kind == "trends":
        return [GUESSED_TRENDS.get(name, 0.0) for name in TRENDS]
    if kind == "profiles" and side in TASTE_SIDES:
        ever = 0.7 if side == ("history" if existing else "bridge") else 0.0
        return [0.0, ever, 0.0, ever]
    return {"text": [4.0], "repeats": [0.0, 0.0]}.get(kind, [])
