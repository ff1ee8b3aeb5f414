import numpy as np
import torch
from scipy.special import expit

from recsys.models.ranking.baselines.time_lstm import TimeLSTM, TimeLSTMLayer, TimeLSTMSettings
from tests.models.ranking.planted import AS_OF, lists_for, snapshot_of, weekly


def literal_states(layer, inputs, gaps):
    weights = {name: value.detach().numpy() for name, value in layer.named_parameters()}
    w_xi, w_xg, w_xo, w_x1, w_x2 = np.split(weights["from_input.weight"], 5)
    b_i, b_g, b_o, b_1, b_2 = np.split(weights["from_input.bias"], 5)
    w_hi, w_hg, w_ho = np.split(weights["from_state.weight"], 3)
    (w_to, w_t1, w_t2), (w_ci, w_co) = weights["from_gap"], weights["from_cell"]
    h = c = np.zeros(inputs.shape[1])
    for x, gap in zip(inputs, gaps, strict=True):
        i = expit(w_xi @ x + w_hi @ h + w_ci * c + b_i)
        g = np.tanh(w_xg @ x + w_hg @ h + b_g)
        t1 = expit(w_x1 @ x + expit(gap * w_t1) + b_1)
        t2 = expit(w_x2 @ x + expit(gap * w_t2) + b_2)
        shown = (1 - i * t1) * c + i * t1 * g
        c = (1 - i) * c + i * t2 * g
        o = expit(w_xo @ x + gap * w_to + w_ho @ h + w_co * shown + b_o)
        h = o * np.tanh(shown)
        yield h


def test_the_layer_follows_the_equations_and_ignores_padding():
    torch.manual_seed(0)
    layer = TimeLSTMLayer(4)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    inputs, gaps = torch.randn(6, 2, 4), 3 * torch.rand(6, 2)
    padding = [0, 2]
    states = layer(inputs, gaps, torch.arange(6)[:, None] >= torch.tensor(padding)).detach()
    for row, first in enumerate(padding):
        expected = literal_states(layer, inputs[first:, row].numpy(), gaps[first:, row].numpy())
        np.testing.assert_allclose(states[first:, row], list(expected), atol=1e-5)


def test_learns_that_what_follows_depends_on_the_gap():
    def history(user, gap, last_day):
        return [(user, 0, last_day - gap - 1), (user, 1, last_day - gap)]

    rows = []
    for user in range(40):
        gap, following = (1, 2) if user % 2 else (60, 3)
        rows += [*history(user, gap, AS_OF - 1), (user, following, AS_OF - 1)]
    rows += history(40, 1, AS_OF) + history(41, 60, AS_OF)
    data = snapshot_of(rows, 42, 6, weekly(2))
    ranker = TimeLSTM(TimeLSTMSettings(epochs=60, count_launch_day=True))
    ranker.fit(data)

    lists, _ = lists_for(ranker, data, data.users.select(np.array([40, 41])), n=1)
    assert lists.tolist() == [[2], [3]]
    assert (ranker.network.layer.from_gap[1] <= 0).all()
