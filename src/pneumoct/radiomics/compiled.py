"""Compiling kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def kernel(function: Kernel) -> Kernel:
    """Compiled on first use, cached on disk, and run without the interpreter's lock."""
    try:
        return cast(Kernel, numba.njit(function, cache=True, nogil=True, error_model="numpy"))
    except RuntimeError:
        # Neither the install nor the home folder is writable, so there is nowhere to cache.
        return cast(Kernel, numba.njit(function, nogil=True, error_model="numpy"))
