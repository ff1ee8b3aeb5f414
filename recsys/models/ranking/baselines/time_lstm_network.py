"""Time-LSTM 3 (Zhu et al. 2017): an LSTM with coupled gates and two gates on the time gap."""

import torch
from torch import Tensor, nn


class TimeLSTMLayer(nn.Module):
    """With x the input, Δ the gap from it to the next event, and ⊙ left out:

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
