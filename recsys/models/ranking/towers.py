"""Short, long and long short term preferences from topic counts (Perera and Zimmermann 2020)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recsys.data.snapshot import TARGET, Timeline, Users
from recsys.kernels import kernel
from recsys.models.base import Arrays, Runtime, require_positive

EMBEDDING_SPREAD = 0.1


@dataclass(frozen=True)
class TowerSettings:
    dimensions: int = 32
    dropout: float = 0.3
    intervals: int = 26
    short_term: bool = True
    long_term: bool = True
    long_short_term: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "dimensions")
        if self.intervals < 2:
            raise ValueError("intervals must be at least 2")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")


class TopicHistory:
    """Topic counts: a row for each user, network and interval in which something happened."""

    def __init__(
        self, users: Users, timeline: Timeline, item_topics: np.ndarray, n_domains: int
    ) -> None:
        events, posts = users.events.where(users.events.weight > 0), users.topics
        shape = (len(users), n_domains, timeline.n_intervals)
        event_keys = (events.user, np.full(len(events), TARGET), timeline.interval_of(events.time))
        post_keys = (posts.user, posts.domain, np.minimum(posts.interval, shape[2] - 1))
        keys, row = np.unique(
            np.concatenate([np.ravel_multi_index(key, shape) for key in (event_keys, post_keys)]),
            return_inverse=True,
        )
        n_items, n_topics = item_topics.shape
        chosen = sparse.csr_array(
            (events.weight, (row[: len(events)], events.item)), shape=(len(keys), n_items)
        )
        self.counts = np.ascontiguousarray(chosen @ item_topics, np.float32)
        cells = row[len(events) :] * n_topics + posts.feature
        np.add.at(self.counts.reshape(-1), cells, posts.count)
        user, self.domain, self.interval = np.array(np.unravel_index(keys, shape))
        self.starts = np.searchsorted(user, np.arange(len(users) + 1))
        self.n_domains = n_domains

    def windows(self, rows: np.ndarray, ago: np.ndarray, length: int) -> np.ndarray:
        """(rows, networks, length, topics), as each user's counts stood `ago` intervals back.

        Position 0 is the newest interval, and the last position also holds all older ones.
        """
        out = np.zeros((len(rows), self.n_domains, length, self.counts.shape[1]), np.float32)
        _fill_windows(out, rows, ago, self.starts, self.domain, self.interval, self.counts)
        return out

    def typical_count(self) -> np.ndarray:
        """(networks,) a user's mean count in an active interval, or 1 if there is none."""
        total = np.bincount(self.domain, self.counts.sum(axis=1), self.n_domains)
        active = np.bincount(self.domain, minlength=self.n_domains)
        return np.where(total > 0, total / np.maximum(active, 1), 1).astype(np.float32)


@kernel(nogil=True)
def _fill_windows(
    out: np.ndarray,
    rows: np.ndarray,
    ago: np.ndarray,
    starts: np.ndarray,
    domain: np.ndarray,
    interval: np.ndarray,
    counts: np.ndarray,
) -> None:
    for place, user in enumerate(rows):
        for row in range(starts[user], starts[user + 1]):
            age = interval[row] - ago[place]
            if age >= 0:
                cell = out[place, domain[row], min(age, out.shape[2] - 1)]
                for topic in range(len(cell)):
                    cell[topic] += counts[row, topic]


class PairNetwork(nn.Module):
    """A number from two vectors, through one hidden layer of twice their size."""

    def __init__(self, dimensions: int, dropout: float) -> None:
        super().__init__()
        self.left = nn.Linear(dimensions, 2 * dimensions)
        self.right = nn.Linear(dimensions, 2 * dimensions, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.out = nn.Linear(2 * dimensions, 1)

    def forward(self, one: Tensor, many: Tensor) -> Tensor:
        """(rows, n) from `one` (rows, k) and `many`, which is (rows, n, k) or a shared (n, k)."""
        hidden = (self.left(one)[:, None] + self.right(many)).relu_()
        # A row's pairs share a dropout mask, which spares most of the random numbers.
        kept = self.dropout(self.out.weight.expand(len(one), -1))
        return (hidden @ kept[:, :, None])[:, :, 0] + self.out.bias


class Tower(nn.Module):
    """One network's topic embeddings and attention (equations 1 to 8)."""

    def __init__(self, n_topics: int, settings: TowerSettings) -> None:
        super().__init__()
        self.topics = nn.Parameter(EMBEDDING_SPREAD * torch.randn(n_topics, settings.dimensions))
        self.attend = PairNetwork(settings.dimensions, settings.dropout)
        levels = [settings.short_term, settings.long_term, settings.long_short_term]
        self.levels_on: Tensor
        self.register_buffer("levels_on", torch.tensor(levels).float(), persistent=False)

    def forward(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """From `counts` (users, intervals, topics), newest first: preferences and attention.

        With sₜ = Σ_c counts[t, c] v_c and αₜ = sigmoid(φ(s₀, sₜ)), the preferences (users, 3, k)
        are s₀, Σ_{t>0} sₜ and Σ_{t>0} αₜ sₜ. The attention is α (users, intervals).
        """
        each = counts @ self.topics
        short, past = each[:, 0], each[:, 1:]
        attention = self.attend(short, each).sigmoid()
        long_short = (attention[:, 1:, None] * past).sum(dim=1)
        levels = torch.stack([short, past.sum(dim=1), long_short], dim=1)
        return levels * self.levels_on[:, None], attention


@dataclass(frozen=True)
class Preferences:
    """`new` and `existing` are (users, k); `attention` is (users, networks, intervals)."""

    new: Tensor
    existing: Tensor
    attention: Tensor

    def past_attention(self) -> list[np.ndarray]:
        """Per network, the weights (users, past intervals), newest first."""
        return list(self.attention[:, :, 1:].cpu().numpy().transpose(1, 0, 2))


class Towers(nn.Module):
    """A tower per network, joined for new users (equation 9) and existing ones (equation 10)."""

    def __init__(self, n_domains: int, n_topics: int, settings: TowerSettings) -> None:
        super().__init__()
        size = settings.dimensions
        self.towers = nn.ModuleList(Tower(n_topics, settings) for _ in range(n_domains))
        self.integrate = nn.Sequential(
            nn.Linear((1 + 3 * n_domains) * size, 2 * size),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(2 * size, size),
        )

    def forward(self, counts: Tensor, user_vectors: Tensor) -> Preferences:
        """`counts` is (users, networks, intervals, topics) and `user_vectors` (users, k)."""
        outputs = [tower(counts[:, domain]) for domain, tower in enumerate(self.towers)]
        levels, attention = (torch.stack(part, dim=1) for part in zip(*outputs, strict=True))
        return Preferences(
            new=levels[:, TARGET + 1 :].sum(dim=(1, 2)),
            existing=self.integrate(torch.cat([user_vectors, levels.flatten(1)], dim=1)),
            attention=attention,
        )


@contextmanager
def seeded(runtime: Runtime) -> Iterator[np.random.Generator]:
    """Seed torch for the block, and leave the caller's random state as it was."""
    device = torch.device(runtime.device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(runtime.seed)
        yield np.random.default_rng(runtime.seed)


def weights_of(network: nn.Module, label: str = "network") -> Arrays:
    return {f"{label}.{name}": w.cpu().numpy().copy() for name, w in network.state_dict().items()}


def load_weights(network: nn.Module, arrays: Arrays, label: str = "network") -> None:
    names = network.state_dict()
    network.load_state_dict({name: torch.tensor(arrays[f"{label}.{name}"]) for name in names})
