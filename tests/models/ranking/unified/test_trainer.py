from copy import deepcopy

import torch

from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.trainer import AdamW


def test_the_optimiser_steps_as_torchs_does_also_past_unused_weights():
    torch.manual_seed(0)
    settings, inputs = UnifiedSettings(), torch.randn(8, 3)
    ours = torch.nn.ModuleList([torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)])
    theirs, optimiser = deepcopy(ours), AdamW(list(ours.parameters()), settings)
    reference = torch.optim.AdamW(
        theirs.parameters(), settings.learning_rate, weight_decay=settings.weight_decay
    )
    for used in (0, 0, 1, 0):
        reference.zero_grad()
        for network, own in ((ours, optimiser), (theirs, reference)):
            network[used](inputs).square().sum().backward()
            own.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
