"""A group of several workers, over torch.distributed's process group."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, distributed

from recsys.data.process_group import ProcessGroup, ValuesT


class TorchProcessGroup(ProcessGroup):
    def __init__(self, device: str) -> None:
        super().__init__(distributed.get_rank(), distributed.get_world_size())
        self._device = device

    def sum(self, values: ValuesT) -> ValuesT:
        return self._exchange(values, distributed.all_reduce)

    def max(self, values: np.ndarray) -> np.ndarray:
        largest = distributed.ReduceOp.MAX
        return self._exchange(values, lambda tensor: distributed.all_reduce(tensor, largest))

    def agree(self, values: ValuesT) -> ValuesT:
        return self._exchange(values, lambda tensor: distributed.broadcast(tensor, 0))

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """As a sum of bytes that only one worker fills in, which is exact for any type and size."""
        sizes = self.sum(len(rows) * (np.arange(self.size) == self.rank))
        everyone, first = (
            np.zeros((sizes.sum(), *rows.shape[1:]), rows.dtype),
            sizes[: self.rank].sum(),
        )
        everyone[first : first + len(rows)] = rows
        return self.sum(everyone.ravel().view(np.uint8)).view(rows.dtype).reshape(everyone.shape)

    def _exchange(self, values: ValuesT, in_place: Callable[[Tensor], object]) -> ValuesT:
        """On the group's device, since NCCL takes nothing from the host."""
        if isinstance(values, np.ndarray):
            tensor = torch.from_numpy(np.array(values, order="C")).to(self._device)
        else:
            tensor = values.to(self._device, copy=True).contiguous()
        if tensor.numel():
            in_place(tensor)
        return tensor.cpu().numpy() if isinstance(values, np.ndarray) else tensor.to(values.device)
