"""The part that is trained: how much each feature counts. It has no weight per user or item."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.signals import Signals

OUTLIER = 8.0


class Reranker(nn.Module):
    """A linear score and a network that corrects it, for users with a history or for new ones.

    The linear weights start from, and decay towards, the feature groups' priors: in demand and
    like the user. So a log with little to learn from still gets sensible lists.
    """

    prior: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, signals: Signals, settings: UnifiedSettings, existing: bool) -> None:
        super().__init__()
        width, size = len(signals.prior), settings.hidden
        self.register_buffer("prior", torch.tensor(signals.prior))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))
        self.shift = nn.Parameter(torch.zeros(width))
        self.hidden: Any = nn.Sequential(
            nn.Linear(width, size),
            nn.ReLU(inplace=True),
            nn.Linear(size, size),
            nn.ReLU(inplace=True),
        )
        self.out = nn.Parameter(torch.zeros(size))
        self.terms: Any = nn.ModuleDict(
            {
                name: _Centred(group.network(settings, existing), group.item_inputs.shape[1])
                for name, group in signals.trained.items()
            }
        )

    def calibrate(self, sample: Tensor) -> None:
        """Standardise the columns by `sample` (pairs, columns). A constant one teaches nothing,
        so it keeps its prior and stays out of the network. One that has a scale keeps it.
        """
        (spread, mean), is_new = torch.std_mean(sample, dim=0, correction=0), self.scale == 0
        self.mean = torch.where(is_new, mean, self.mean)
        self.scale = torch.where(is_new & (spread > 1e-5), 1 / spread, self.scale)

    @torch.no_grad()
    def centre_on(self, user_inputs: Mapping[str, Tensor]) -> None:
        """Fix each trained group's mean user from a sample. Training takes it from each batch,
        but a score may not depend on who else is scored.
        """
        for name, term in self.terms.items():
            term.mean = term.network(user_inputs[name])[0].mean(dim=0)

    def forward(self, columns: Tensor) -> Tensor:
        """Scores (...) from `columns` (..., columns), without the trained groups' terms."""
        inputs = self._standardised(columns)
        # With more dimensions, a layer gives a view, and autograd copies it for an in-place ReLU.
        hidden = self.hidden(inputs.flatten(0, -2)).view(*inputs.shape[:-1], len(self.out))
        learned = inputs @ self.shift + hidden @ self.out
        return columns @ self.prior - self.mean @ self.prior + learned

    def lifts(self, columns: Tensor, parts: Sequence[slice]) -> Tensor:
        """(parts, ...): what the scores lose when those columns take their mean; 0 if all are 0.

        Their inputs are then 0, so the first layer only loses their share of its sums.
        """
        inputs, first, rest = self._standardised(columns), self.hidden[0], self.hidden[1:]
        sums, lifts = first(inputs), []
        whole = rest(sums.clone()) @ self.out
        for part in parts:
            own, standard = columns[..., part], inputs[..., part]
            linear = (own - self.mean[part]) @ self.prior[part] + standard @ self.shift[part]
            without = rest(sums - standard @ first.weight[:, part].T) @ self.out
            lifts.append((linear + (whole - without)) * own.any(dim=-1))
        return torch.stack(lifts)

    def _standardised(self, columns: Tensor) -> Tensor:
        inputs = (columns - self.mean).mul_(self.scale)  # addcmul takes four times as long
        return inputs.clamp_(-OUTLIER, OUTLIER)

    def trained_terms(
        self, user_inputs: Mapping[str, Tensor], item_inputs: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """What the trained groups add to the scores (users, n), and their penalty.

        `item_inputs` are (users, n, size).
        """
        added = penalties = self.out.new_zeros(())
        for name, term in self.terms.items():
            vectors, penalty = term(user_inputs[name])
            added = added + (vectors[:, None] @ item_inputs[name].mT)[:, 0]
            penalties = penalties + penalty.sum()
        return added, penalties

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.mean.device)


class _Centred(nn.Module):
    """Takes off the mean user's vector, which would learn what used to be in fashion."""

    mean: Tensor

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.zeros(size))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        vectors, penalty = self.network(inputs)
        return vectors - (vectors.mean(dim=0) if self.training else self.mean), penalty
