"""Compile loops with Numba, also where nothing can be written."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached on disk unless neither the code's folder nor the home is writable."""
    options["no_cfunc_wrapper"] = True  # no kernel is passed as a value, and each takes time

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Numba looks for the cache's folder at once, and found none
            return numba.njit(**options)(function)

    return compiled
