"""Time-LSTM as a ranker: a softmax over the next item, given a user's latest events."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Events, Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.adoptions import adoption_weights, is_adoption
from recsys.models.ranking.dense import DenseRanker

BATCH_WINDOWS = 96
SAMPLED_ITEMS = 256
STEPS_PER_POINT = 10


class TimeLSTMLayer(nn.Module):
    """Time-LSTM 3 (Zhu et al. 2017): an LSTM with coupled gates and two gates on the time gap.

    With x the input, Δ the gap from it to the next event, and ⊙ left out:

    i  = σ(W_xi x + W_hi h + w_ci c + b_i)
    g  = tanh(W_xg x + W_hg h + b_g)
    T1 = σ(W_x1 x + σ(w_t1 Δ) + b_1), with w_t1 ≤ 0
    T2 = σ(W_x2 x + σ(w_t2 Δ) + b_2)
    c̃  = (1 − i T1) c + i T1 g
    c' = (1 − i) c + i T2 g
    o  = σ(W_xo x + w_to Δ + W_ho h + w_co c̃ + b_o)
    h' = o tanh(c̃)
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(size, 5 * size)  # i, g, o, T1, T2
        self.from_state = nn.Linear(size, 3 * size, bias=False)  # i, g, o
        self.from_gap = nn.Parameter(-0.1 * torch.rand(3, size))  # o, T1, T2
        self.from_cell = nn.Parameter(torch.zeros(2, size))  # i, o

    @torch.no_grad()
    def constrain(self) -> None:
        """Call after each update: the older an item is, the less it may show in the output."""
        self.from_gap[1].clamp_(max=0)

    def forward(self, inputs: Tensor, gaps: Tensor, real: Tensor) -> Tensor:
        """h (steps, batch, size). `gaps` and `real` are (steps, batch); padding comes first."""
        x_i, x_g, x_o, x_1, x_2 = self.from_input(inputs).chunk(5, dim=-1)
        gap_o, gap_1, gap_2 = (gaps[..., None] * weight for weight in self.from_gap)
        # With both time gates shut, the cell and the state stay at 0 through the padding.
        first = torch.sigmoid(x_1 + gap_1.sigmoid()) * real[..., None]
        second = torch.sigmoid(x_2 + gap_2.sigmoid()) * real[..., None]
        cell_i, cell_o = self.from_cell
        state = cell = inputs.new_zeros(inputs.shape[1:])
        states = []
        for to_i, to_g, to_o, t1, t2 in zip(x_i, x_g, x_o + gap_o, first, second, strict=True):
            h_i, h_g, h_o = self.from_state(state).chunk(3, dim=-1)
            gate, new = torch.sigmoid(to_i + h_i + cell_i * cell), torch.tanh(to_g + h_g)
            shown = torch.lerp(cell, new, gate * t1)
            cell = torch.lerp(cell, t2 * new, gate)
            state = torch.sigmoid(to_o + h_o + cell_o * shown) * torch.tanh(shown)
            states.append(state)
        return torch.stack(states)


class NextItemNetwork(nn.Module):
    """An item has one vector, as input and as output, since most items have few events."""

    def __init__(self, n_items: int, size: int, dropout: float) -> None:
        super().__init__()
        self.inputs = nn.Embedding(n_items, size)
        nn.init.normal_(self.inputs.weight, std=0.1)
        self.layer = TimeLSTMLayer(size)
        self.dropout = nn.Dropout(dropout)
        self.outputs = nn.Linear(size, n_items)
        self.outputs.weight = self.inputs.weight

    def optimiser(self, item_decay: float) -> torch.optim.Optimizer:
        optimiser = torch.optim.Adam([self.outputs.bias, *self.layer.parameters()], fused=True)
        optimiser.add_param_group({"params": [self.inputs.weight], "weight_decay": item_decay})
        return optimiser

    def forward(self, items: Tensor, gaps: Tensor, real: Tensor) -> Tensor:
        """States (steps, batch, size), which `outputs` turns into logits of the next item."""
        return self.dropout(self.layer(self.dropout(self.inputs(items)), gaps, real))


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
