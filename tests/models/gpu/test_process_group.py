"""Exchanges between workers that train on GPUs.

NCCL needs a GPU for each worker, so it is tested with one worker, and only on a real GPU.
Otherwise gloo carries the tensors.
"""

import socket
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import distributed

from recsys.models.torch_group import TorchProcessGroup
from recsys.training.ranking import train_ranker
from tests.models.gpu.simulation import real_or_simulated_gpu
from tests.models.gpu.test_rankers import DATA, taste_found, unfitted
from tests.models.process_groups import Workers
from tests.models.ranking.planted import GROUPS
from tests.models.rating import generated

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


def train_on_half_of_the_users(_):
    with real_or_simulated_gpu() as device:
        group, (rated, _) = TorchProcessGroup(device), generated.planted()
        own = replace(rated, ratings=rated.ratings.where(rated.ratings.user % 2 == group.rank))
        rater = generated.fitted("rlt", own, device=device, group=group)
        ranker = unfitted("unified", device, group)
        users = DATA.users.select(np.arange(group.rank, DATA.n_users, 2))
        train_ranker(ranker, replace(DATA, users=users), validate=True)
        return rater.state_dict(), ranker.state_dict()


@pytest.mark.slow
def test_two_workers_end_with_the_same_good_models(tmp_path):
    with closing(Workers(2, tmp_path)) as workers:
        first, second = workers.run(train_on_half_of_the_users)
    np.testing.assert_equal(second, first)
    rated, test = generated.planted()
    rater, ranker = generated.fitted("rlt", rated), unfitted("unified", "cpu")
    for model, arrays in zip((rater, ranker), first, strict=True):
        model.load_state_dict(arrays)
    assert generated.rmse(generated.predict(rater, rated, test), test.rating) < 0.3
    assert taste_found(ranker) > 2 / GROUPS
