"""Share work out among threads, and limit torch's own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import starmap
from threading import current_thread
from typing import TypeVar

import numba

THREADS: int = vars(numba.config)["NUMBA_NUM_THREADS"]
_POOL = "recsys-work"
PartT = TypeVar("PartT")
ResultT = TypeVar("ResultT")


def in_threads(work: Callable[[PartT], ResultT], parts: Sequence[PartT]) -> list[ResultT]:
    """`work` on each part, in Numba's number of threads. It must release the GIL to gain."""
    if len(parts) <= 1 or not _has_idle_cores():
        return [work(part) for part in parts]
    with ThreadPoolExecutor(THREADS, _POOL) as pool:
        return list(pool.map(work, parts))


def two_at_a_time(work: Callable[..., ResultT], arguments: Iterable[tuple]) -> list[ResultT]:
    """`work` on each of the `arguments`, which are made only as they are needed, and dropped."""
    if not _has_idle_cores():
        return list(starmap(work, arguments))
    futures: list[Future[ResultT]] = []
    with ThreadPoolExecutor(2, _POOL) as pool:
        for each in arguments:
            futures.append(pool.submit(work, *each))
            if len(futures) > 2:
                futures[-3].result()
    return [each.result() for each in futures]


def in_order_and_apart(
    work: Callable[[PartT], object], in_order: Sequence[PartT], apart: Sequence[PartT]
) -> None:
    """This thread works through `in_order`, and then joins one more thread on `apart`.

    Two are enough where each part takes much memory.
    """
    waiting = list(apart)
    next_parts = iter(waiting)  # which gives each part to one thread

    def take_parts() -> None:
        for part in next_parts:
            work(part)

    with ThreadPoolExecutor(1, _POOL) as pool:
        helping = pool.submit(take_parts) if _has_idle_cores() else None
        try:
            for part in in_order:
                work(part)
            take_parts()
        finally:
            waiting.clear()
        if helping:
            helping.result()


def _has_idle_cores() -> bool:
    """The threads of a pool have taken them."""
    return THREADS > 1 and not current_thread().name.startswith(_POOL)


@contextmanager
def torch_threads(most: int) -> Iterator[None]:
    """Between short operations they spin or sleep, which costs more than they save."""
    import torch  # here, so that a process that only predicts ratings never loads it

    available = torch.get_num_threads()
    torch.set_num_threads(min(available, most))
    try:
        yield
    finally:
        torch.set_num_threads(available)
