"""What the simulated GPU refuses and allows. On a real GPU, this shows that they are its rules."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

# Each takes three ones on the GPU, and three on the host.
REFUSED = {
    "arithmetic": lambda gpu, host: gpu + host,
    "a result": lambda gpu, host: (gpu * 2).exp() @ host,
    "a view": lambda gpu, host: gpu[None].T[:, 0] * host,
    "one of several results": lambda gpu, host: host[gpu.sort().indices],
    "a keyword": lambda gpu, host: torch.add(gpu, other=host),
    "a list": lambda gpu, host: torch.cat([gpu, host]),
    "stacked scalars": lambda gpu, host: torch.stack([gpu.sum(), host.sum()]),
    "into a host scalar": lambda gpu, host: host.sum().add_(gpu.sum()),
    "a forgotten device": lambda gpu, host: gpu * torch.arange(3),
    "a forgotten module": lambda gpu, host: nn.Linear(3, 1)(gpu),
    "a forgotten input": lambda gpu, host: nn.Linear(3, 1).to(gpu.device)(host),
    "index_select": lambda gpu, host: gpu.index_select(0, host.long()),
    "scattered values": lambda gpu, host: gpu.__setitem__(torch.arange(3), host),
    "a sparse matrix": lambda gpu, host: gpu[None].to_sparse() @ host[:, None],
    "a host generator": lambda gpu, host: gpu.normal_(generator=torch.Generator()),
    "a GPU generator": lambda gpu, host: torch.rand(3, generator=torch.Generator(gpu.device)),
}
ON_THE_GPU = {
    "a host scalar": lambda gpu, host: gpu * host.sum(),
    "host indices": lambda gpu, host: gpu[host.long()][np.arange(2)],
    "to a device": lambda gpu, host: host.to(gpu.device, torch.float64),
    "to a type": lambda gpu, host: gpu.to(torch.float64),
    "to a tensor": lambda gpu, host: host.to(gpu),
    "cuda": lambda gpu, host: host.cuda(),
    "from NumPy": lambda gpu, host: torch.as_tensor(host.numpy(), device="cuda"),
    "alike": lambda gpu, host: torch.zeros_like(gpu) + gpu.new_ones(3),
    "a copy": lambda gpu, host: gpu.copy_(host),
    "a deep copy": lambda gpu, host: deepcopy([host, gpu])[1],
    "a gradient": lambda gpu, host: torch.autograd.grad(gpu.requires_grad_().sum(), gpu)[0],
    "a generator": lambda gpu, host: gpu.normal_(generator=torch.Generator("cuda").manual_seed(1)),
}
ON_THE_HOST = {
    "cpu": lambda gpu, host: gpu.cpu(),
    "to a device": lambda gpu, host: gpu.to("cpu"),
    "to a tensor": lambda gpu, host: gpu.to(host),
    "alike": lambda gpu, host: torch.zeros_like(gpu, device="cpu"),
    "a copy": lambda gpu, host: host.copy_(gpu),
    "a filled slice": lambda gpu, host: (host.__setitem__(slice(3), gpu), host)[1],
    "what was moved": lambda gpu, host: (host.to(gpu.device), host)[1],
}


@pytest.fixture
def ones(gpu):
    return torch.ones(3, device=gpu), torch.ones(3)


@pytest.mark.parametrize("case", REFUSED)
def test_devices_do_not_mix(case, ones):
    REFUSED[case](torch.ones(3), torch.ones(3))
    with pytest.raises(RuntimeError, match="device"):
        REFUSED[case](*ones)


@pytest.mark.parametrize("case", ON_THE_GPU)
def test_numpy_cannot_read_what_is_on_the_gpu(case, ones):
    result = ON_THE_GPU[case](*ones)
    assert result.is_cuda and result.device == torch.device("cuda:0")
    for read in (torch.Tensor.numpy, np.asarray):
        with pytest.raises(TypeError, match="cuda:0"):
            read(result)


@pytest.mark.parametrize("case", ON_THE_HOST)
def test_numpy_reads_what_is_on_the_host(case, ones):
    assert ON_THE_HOST[case](*ones).numpy().shape == (3,)


def test_a_move_copies_the_memory(gpu):
    array = np.zeros(3)
    moved = torch.as_tensor(array, device=gpu).add_(1)
    moved.cpu().add_(1)
    assert (array.tolist(), moved.tolist()) == ([0] * 3, [1] * 3)


def test_a_forked_generator_is_put_back(gpu):
    with torch.random.fork_rng(devices=[torch.device(gpu)]):
        inside = torch.rand(3, device=gpu)
    assert torch.equal(torch.rand(3, device=gpu), inside)


def averaged_network(device, options, average):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Embedding(5, 4), nn.LayerNorm(4), nn.Linear(4, 1)).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), 0.1, **options)
    averaged = AveragedModel(network, multi_avg_fn=average)
    for _ in range(3):
        optimiser.zero_grad()
        network(torch.arange(5, device=device)).square().mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        averaged.update_parameters(network)
    return deepcopy(averaged.module)


@pytest.mark.parametrize("average", [None, get_ema_multi_avg_fn(0.5)], ids=["mean", "ema"])
@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": True}], ids=str)
def test_torchs_training_tools_work(gpu, options, average):
    expected, network = (averaged_network(device, options, average) for device in ("cpu", gpu))
    assert all(weight.is_cuda for weight in network.parameters())
    torch.testing.assert_close(network.cpu().state_dict(), expected.state_dict())
    network.to(gpu).load_state_dict(expected.state_dict())
    assert all(weight.is_cuda for weight in network.state_dict().values())
