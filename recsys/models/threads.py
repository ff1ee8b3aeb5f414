"""Share work out among threads, and limit torch's own."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numba
import torch

THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
PartT = TypeVar("PartT")
ResultT = TypeVar("ResultT")


def in_threads(work: Callable[[PartT], ResultT], parts: Sequence[PartT]) -> list[ResultT]:
    """`work` on each part, in Numba's number of threads. It must release the GIL to gain."""
    if min(THREADS, len(parts)) <= 1:
        return [work(part) for part in parts]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, parts))


@contextmanager
def torch_threads(most: int) -> Iterator[None]:
    """Between short operations they spin or sleep, which costs more than they save."""
    available = torch.get_num_threads()
    torch.set_num_threads(min(available, most))
    try:
        yield
    finally:
        torch.set_num_threads(available)
