import subprocess
import sys
from copy import deepcopy

import torch

from recsys.models.adamw import AdamW


def test_it_takes_the_steps_of_torchs_own_class_and_leaves_unused_weights_alone():
    torch.manual_seed(0)
    ours = torch.nn.ModuleList(torch.nn.Linear(3, 1) for _ in range(2))
    theirs, inputs = deepcopy(ours), torch.randn(6, 5, 3)
    own = AdamW(ours.parameters(), 0.1, 0.3)
    reference = torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.3)
    own.step()
    for batch, layer in zip(inputs, [0, 0, 1, 0, 1, 1], strict=True):
        reference.zero_grad()
        for network, optimiser in [(ours, own), (theirs, reference)]:
            network[layer](batch).square().sum().backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_it_does_not_import_torchs_compiler():
    code = (
        "import sys, torch; from recsys.models.adamw import AdamW; "
        "w = torch.nn.Parameter(torch.ones(1)); w.backward(); AdamW([w], 0.1, 0).step(); "
        "print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
