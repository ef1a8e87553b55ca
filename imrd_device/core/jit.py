"""The Numba settings of every kernel: serial, cached on disk, and free of the interpreter lock."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorise. Unlike fastmath=True it keeps NaN and infinity meaningful.
_REORDER = {"contract", "reassoc", "nsz", "arcp"}


def kernel(function: F) -> F:
    """Compile with strict floating point."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def vector_kernel(function: F) -> F:
    """Compile with sums free to be reordered, so that they use vector instructions."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_REORDER)(function))
