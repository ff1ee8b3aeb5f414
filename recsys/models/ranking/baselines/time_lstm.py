"""Time-LSTM as a ranker: a softmax over the next item, given a user's latest events."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Events, Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.adoptions import adoption_weights, is_adoption
from recsys.models.ranking.baselines.time_lstm_network import NextItemNetwork
from recsys.models.ranking.dense import DenseRanker

BATCH_WINDOWS = 96
SAMPLED_ITEMS = 256
STEPS_PER_POINT = 10


@dataclass(frozen=True)
class TimeLSTMSettings:
    """Training ends after `epochs` passes or `max_steps` updates, whichever comes first."""

    dimensions: int = 32
    window: int = 20
    epochs: int = 40
    max_steps: int = 200
    learning_rate: float = 0.02
    dropout: float = 0.5
    regularization: float = 3e-4
    half_life_days: float = 14.0
    count_launch_day: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "dimensions", "window", "epochs", "max_steps")
        require_positive(self, "learning_rate", "regularization", "half_life_days")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")


class TimeLSTM(DenseRanker[TimeLSTMSettings]):
    """Trains on windows of events, drawn the more often the more recently they end.

    The model has no calendar, so that is how it comes to favour what is adopted now.
    """

    settings_type = TimeLSTMSettings
    search_space = {
        "dimensions": (16, 32, 64),
        "max_steps": Range(50, 600),
        "learning_rate": Range(0.003, 0.05),
        "dropout": (0.1, 0.3, 0.5),
        "regularization": Range(1e-5, 3e-3),
        "half_life_days": Range(3.0, 1000.0),
        "count_launch_day": (True, False),
    }
    needs = frozenset({"time"})

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings, self.as_of = self.settings, data.timeline.as_of
        random, events = np.random.default_rng(self.runtime.seed), data.users.events
        # Events at one time come sorted by item, an order that the model must not learn.
        order = np.lexsort((random.random(len(events)), events.time, events.user))
        with torch.random.fork_rng():
            torch.manual_seed(self.runtime.seed)
            self.network = NextItemNetwork(data.n_items, settings.dimensions, settings.dropout)
            self.network.to(self.runtime.device)
            self._train(data.with_events(order[events.weight[order] > 0]), random)
        self.network.eval()

    def _train(self, data: Snapshot, random: np.random.Generator) -> None:
        settings, events = self.settings, data.users.events
        counted = is_adoption(data, settings.count_launch_day)
        recency = adoption_weights(data, settings.half_life_days, settings.count_launch_day)
        # Half of the drawn items follow the adoptions, and half are uniform.
        adopted = np.bincount(events.item, recency, data.n_items)
        chance = 1 / data.n_items + adopted / max(adopted.sum(), 1)
        chance /= chance.sum()
        log_chance = self._tensor(np.log(chance).astype(np.float32))
        self.network.outputs.bias.data.copy_(log_chance)

        recency *= np.diff(events.user, prepend=-1) == 0
        if not recency.any():
            return
        per_epoch = int(np.ceil(counted.sum() / (BATCH_WINDOWS * settings.window)))
        steps = min(settings.max_steps, settings.epochs * per_epoch)
        batch = min(BATCH_WINDOWS, np.count_nonzero(recency))
        all_ends = random.choice(len(events), (steps, batch), p=recency / recency.sum())
        all_drawn = random.choice(data.n_items, (steps, SAMPLED_ITEMS), p=chance)
        optimiser = self.network.optimiser(settings.regularization)
        for step, (ends, drawn) in enumerate(zip(all_ends, all_drawn, strict=True)):
            for group in optimiser.param_groups:
                group["lr"] = settings.learning_rate * (1 - step / steps)
            states, places, real = self._read(events, events.user[ends], ends, events.time[ends])
            predicted = real & counted[places + 1]
            following = self._tensor(events.item[places + 1][predicted]).long()
            loss = self._loss(states[self._tensor(predicted)], following, drawn, log_chance)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self.network.layer.constrain()
            if (steps - 1 - step) % STEPS_PER_POINT == 0:
                self.record("loss", loss.item())
                self.runtime.progress("time-lstm", step + 1, steps)

    def _loss(
        self, states: Tensor, following: Tensor, drawn: np.ndarray, log_chance: Tensor
    ) -> Tensor:
        """A softmax over the true item and drawn ones, corrected for their chance of a draw."""
        weight, bias = self.network.outputs.weight, self.network.outputs.bias - log_chance
        others = self._tensor(drawn)
        true = (states * weight.index_select(0, following)).sum(1) + bias.index_select(0, following)
        rest = torch.addmm(bias.index_select(0, others), states, weight.index_select(0, others).T)
        return (torch.logaddexp(true, rest.logsumexp(1)) - true).mean()

    def _read(
        self, events: Events, user: np.ndarray, ends: np.ndarray, until: np.ndarray
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Run each user's events just before the position `ends`; the last gap runs to `until`.

        Gives states (steps, batch, size), and the events' positions and which of them are not
        padding, both (steps, batch).
        """
        firsts = np.searchsorted(events.user, user)
        length = min(self.settings.window, (ends - firsts).max())
        places = ends + np.arange(-length, 0)[:, None]
        real, places = places >= firsts, np.maximum(places, firsts)
        days = np.diff(events.time[places], axis=0, append=until[None])
        gaps = np.log1p(np.maximum(days, 0)).astype(np.float32)
        return self.network(*map(self._tensor, (events.item[places], gaps, real))), places, real

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.runtime.device)

    @property
    def n_items(self) -> int:
        return self.network.inputs.num_embeddings

    @torch.no_grad()
    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        scores = np.zeros(allowed.shape, np.float32)
        events, rows = (
            users.events.where(users.events.weight > 0),
            np.flatnonzero(users.has_history),
        )
        if len(rows):
            ends = np.searchsorted(events.user, rows, side="right")
            states, _, _ = self._read(events, rows, ends, np.full(len(rows), self.as_of))
            scores[rows] = self.network.outputs(states[-1]).cpu().numpy()
        return scores

    def basis(self, users: Users) -> np.ndarray:
        return np.where(users.has_history, Basis.HISTORY, Basis.POPULAR)
