"""CUDA's rules about devices, on a machine without a GPU.

The CPU does the arithmetic. Memory that was asked for on "cuda" carries a tag, which results
inherit, and a call that CUDA would refuse raises CUDA's error. Only a real GPU shows rounding,
the order of sums, missing kernels and memory. The rules hold in the calling thread, and not
inside a backward pass.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
MOVES = {"to", "cpu", "cuda", "type_as"}
MAY_SHARE_MEMORY = MOVES | {"as_tensor", "asarray", "sparse_coo_tensor", "sparse_csr_tensor"}
ABOUT_THE_FIRST_ARGUMENT = {"copy_", "__deepcopy__", "__set__", "view_as", "expand_as"}
UNCHECKED = {"device", "_parse_to", "_has_compatible_shallow_copy_type"}
TAKE_NO_HOST_SCALAR = {"cat", "stack"}
COLLECTIVES = {"all_reduce", "broadcast"}

CpuGenerator = torch.Generator


@contextmanager
def real_or_simulated_gpu():
    """Gives the device's name."""
    if torch.cuda.is_available():
        yield "cuda"
        return
    # The simulated GPU draws from the CPU's generator, so that is the state to save and restore.
    random_state = patch.multiple(
        torch.cuda,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )
    with random_state, patch.object(torch, "Generator", Generator), DeviceRules():
        yield "cuda"


class Generator(CpuGenerator):
    """Remembers the device that it was made for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.for_gpu = names_gpu(device)
        return generator


class DeviceRules(TorchFunctionMode):
    """Sees each call into torch, but not the calls that it makes in turn."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name == "__get__":
            return read_attribute(function, args[0])
        if name in ("numpy", "__array__") and on_gpu(args[0]) and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in COLLECTIVES and not on_gpu(args[0]):
            raise RuntimeError("No backend type associated with device type cpu")  # as NCCL does
        if name in MOVES or kwargs.get("device") is not None:
            result, to_gpu = move_or_create(function, args, kwargs)
        else:
            to_gpu = runs_on_gpu(name, args, kwargs)
            result = function(*args, **kwargs)
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "for_gpu", False) != to_gpu:
            raise RuntimeError("Expected the tensor's device type for generator")
        return tagged(result) if to_gpu else result


def read_attribute(getter, tensor):
    if not on_gpu(tensor):
        return getter(tensor)
    answers, name = {"device": GPU, "is_cuda": True, "is_cpu": False}, getter.__self__.__name__
    return answers[name] if name in answers else tagged(getter(tensor))


def move_or_create(function, args, kwargs):
    """Calls a function that says where its result goes. Returns that, and whether to the GPU."""
    name = function.__name__
    from_gpu = bool(args) and isinstance(args[0], Tensor) and on_gpu(args[0])
    if name in ("cpu", "cuda"):
        result, to_gpu = args[0], name == "cuda"
    else:
        places = [a for a in (*args[1:], kwargs.get("device")) if is_place(a)]
        to_gpu = names_gpu(places[-1]) if places else from_gpu
        args = [CPU if isinstance(a, str | torch.device) else a for a in args]
        result = function(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))
    return result.clone() if name in MAY_SHARE_MEMORY and to_gpu != from_gpu else result, to_gpu


def runs_on_gpu(name, args, kwargs):
    """Raises if the arguments are on devices that CUDA does not let this function combine."""
    if name in ABOUT_THE_FIRST_ARGUMENT or name.startswith("new_"):
        return on_gpu(args[0])
    if name in ("__getitem__", "__setitem__"):
        # A GPU takes indices from the host, and assigning to a slice is a copy from anywhere.
        tensor, index, *values = args
        parts = index if isinstance(index, tuple) else (index,)
        is_slice = not any(isinstance(part, Tensor | np.ndarray | list) for part in parts)
        args = (tensor, [] if on_gpu(tensor) else index, [] if is_slice else values)
    tensors = list(tensors_in((args, tuple(kwargs.values()))))
    on_host = [tensor for tensor in tensors if not on_gpu(tensor)]
    if len(on_host) == len(tensors):
        return False
    in_place = name.endswith("_") and not name.endswith("__")
    for tensor in on_host:
        if tensor.dim() or name in TAKE_NO_HOST_SCALAR or (in_place and tensor is args[0]):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
    return True


def is_place(argument):
    return isinstance(argument, str | torch.device | Tensor)


def names_gpu(place):
    return on_gpu(place) if isinstance(place, Tensor) else torch.device(place).type == "cuda"


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from tensors_in(part)


def memory_of(tensor):
    """The tag is on the storage, so that views, `.data` and parameters have it too."""
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor.untyped_storage()


def on_gpu(tensor):
    return hasattr(memory_of(tensor), "on_simulated_gpu")


def tagged(result):
    for tensor in tensors_in(result):
        memory_of(tensor).on_simulated_gpu = True
    return result
