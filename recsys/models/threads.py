"""Limit torch's threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def torch_threads(most: int) -> Iterator[None]:
    """Between short operations they spin or sleep, which costs more than they save."""
    available = torch.get_num_threads()
    torch.set_num_threads(min(available, most))
    try:
        yield
    finally:
        torch.set_num_threads(available)
