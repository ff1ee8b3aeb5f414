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
# The towers have most of the parameters, and at full strength they overfit.
TOWER_STRENGTH = 0.02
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
    scale: Tensor

    def __init__(self, layout: Layout, settings: UnifiedSettings, existing: bool) -> None:
        super().__init__()
        width = max(part.stop for part in layout.values())
        used, linear, guess = torch.zeros(3, width)
        for name, first in guessed_weights(layout, existing).items():
            (side, kind), part = name.split("."), layout[name]
            if settings.uses(side, kind) and (existing or side not in TARGET_SIDES):
                used[part] = 1
                linear[part][: len(first)], guess[part][: len(first)] = 1, torch.tensor(first)
        for name, values in {"used": used, "linear": linear, "guess": guess}.items():
            self.register_buffer(name, values.clone(), persistent=False)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", used.clone())
        self.shift = nn.Parameter(torch.zeros(width))
        size = settings.hidden
        self.hidden = nn.Sequential(
            nn.Linear(width, size),
            nn.ReLU(inplace=True),
            nn.Linear(size, size),
            nn.ReLU(inplace=True),
        )
        self.out = nn.Parameter(torch.zeros(size))

    def calibrate(self, sample: Tensor) -> None:
        """Standardise the columns by `sample` (pairs, columns). A constant one teaches nothing,
        so it keeps its guessed weight and stays out of the network.
        """
        spread, self.mean = torch.std_mean(sample, dim=0, correction=0)
        self.scale = torch.where(spread > 1e-5, self.used / spread, 0)

    def quick_weights(self) -> Tensor:
        return self.guess + self.linear * self.shift * self.scale

    def forward(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The quick and the full score (users, n), from `columns` (users, n, columns)."""
        centred = columns - self.mean
        quick = centred @ self.quick_weights()
        inputs = (centred * self.scale).clamp_(-OUTLIER, OUTLIER)
        return quick, quick.detach() + self.hidden(inputs) @ self.out


class Network(nn.Module):
    """A head for users with target history and one for those without, and the paper's towers."""

    usual_weights: Tensor

    def __init__(
        self, layout: Layout, n_domains: int, n_topics: int, settings: UnifiedSettings
    ) -> None:
        super().__init__()
        self.layout = layout
        self.new = Head(layout, settings, existing=False)
        self.existing = Head(layout, settings, existing=True)
        self.register_buffer("usual_weights", torch.zeros(2, 1, n_topics))
        self.towers = None
        if n_topics and settings.towers:
            self.towers = Towers(n_domains, n_topics, settings)
            self.item_topics = nn.Parameter(torch.zeros(settings.dimensions, n_topics))

    @property
    def heads(self) -> tuple[Head, Head]:
        """Indexed by whether the user has target history."""
        return self.new, self.existing

    def topic_weights(self, topics: Tensor) -> tuple[Tensor, Tensor]:
        """Per head, what each of an item's topics adds to its score: (2, users, topics).

        Also the attention of each user's newest interval to itself (users, networks). The mean
        user's weights are taken off, or the towers would learn which topics used to be in fashion.
        """
        n_users, _, _, n_topics = topics.shape
        if self.towers is None:
            return topics.new_zeros(2, n_users, n_topics), topics.new_ones(n_users, 1)
        preferences = self.towers(topics, topics.new_zeros(n_users, len(self.item_topics)))
        both = torch.stack([preferences.new, preferences.existing])
        weights = TOWER_STRENGTH * both @ self.item_topics
        usual = weights.mean(dim=1, keepdim=True) if self.training else self.usual_weights
        return weights - usual, preferences.attention[:, :, 0]

    @torch.no_grad()
    def attention(self, topics: np.ndarray) -> list[np.ndarray]:
        """The towers' weights on past intervals, of which there are none without towers."""
        if self.towers is None:
            return [np.zeros((len(topics), 0))]
        counts = torch.as_tensor(topics, device=self.usual_weights.device)
        preferences = self.towers(counts, counts.new_zeros(len(topics), len(self.item_topics)))
        return preferences.past_attention()

    @torch.no_grad()
    def centre_on(self, topics: np.ndarray, has_history: np.ndarray) -> None:
        """Fix the mean user's topic weights from a sample of today's users.

        Training takes them from each batch, but a score may not depend on who else is scored.
        """
        sample = torch.as_tensor(topics, dtype=torch.float32, device=self.usual_weights.device)
        new, existing = self.topic_weights(sample)[0]
        self.usual_weights[0] += new.mean(dim=0)
        if has_history.any():
            self.usual_weights[1] += existing[np.flatnonzero(has_history)].mean(dim=0)

    def quick_weights(self, existing: bool) -> Channels:
        weights = self.heads[existing].quick_weights().detach().cpu().numpy()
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
