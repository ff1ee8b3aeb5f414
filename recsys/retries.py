"""Try again after a passing failure of storage, a database or the tracker."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

T = TypeVar("T")
# Seconds before each further try. A longer outage is for the scheduler to wait out.
WAITS: tuple[float, ...] = (1, 2, 4, 8, 15)


def retried(action: Callable[[], T], is_passing: Callable[[BaseException], bool]) -> T:
    """The result of `action`, which must be safe to repeat.

    An error for which `is_passing` is false is raised at once, and one that lasts is raised as it
    is after the last of `WAITS`.
    """
    return Retrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and is_passing(error)),
        wait=wait_chain(*map(wait_fixed, WAITS or [0])),
        stop=stop_after_attempt(len(WAITS) + 1),
        reraise=True,
    )(action)
