"""Exchanges between workers that train on GPUs.

NCCL takes one worker a GPU, so it is tested with one. Without a GPU, gloo stands in for it.
"""

import socket

import numpy as np
import pytest
import torch
from torch import distributed

from recsys.models.torch_group import TorchProcessGroup

TYPES = [bool, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64]


@pytest.fixture(scope="module")
def joined():
    with pytest.MonkeyPatch.context() as environment:
        for library in ("GLOO", "NCCL"):
            environment.setenv(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
        yield
        distributed.destroy_process_group()


@pytest.fixture
def group(joined, gpu):
    return TorchProcessGroup(gpu)


@pytest.mark.parametrize("exchange", ["sum", "max", "agree", "gather"])
def test_arrays_come_back_whole(group, exchange):
    for dtype in TYPES:
        table = (np.arange(6).reshape(2, 3) / 3 * 2).astype(dtype)
        for values in (table, table.T, table[:0], table[:, :0], table[0]):
            np.testing.assert_array_equal(getattr(group, exchange)(values), values, strict=True)


@pytest.mark.parametrize("exchange", ["sum", "agree"])
def test_tensors_come_back_as_copies_on_their_own_device(group, gpu, exchange):
    for device in (gpu, "cpu"):
        table = torch.arange(6, dtype=torch.float64, device=device).reshape(2, 3) / 3
        for values in (table, table.T, table[:0], table.sum(), table > 1):
            found = getattr(group, exchange)(values)
            assert found is not values and found.device == values.device
            assert found.dtype == values.dtype and torch.equal(found, values)


def test_totals_keep_double_precision(group):
    assert (group.total(0.1), group.count(2**40 + 1)) == (0.1, 2**40 + 1)
