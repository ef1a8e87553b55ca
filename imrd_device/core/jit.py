"""The Numba settings of every kernel: serial, cached on disk, and free of the interpreter lock."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorise. Unlike fastmath=True it keeps NaN and infinity meaningful.
_REORDER = {"contract", "reassoc", "nsz", "arcp"}


def _compiled(function: F, fastmath: set[str] | bool) -> F:
    compiler = partial(numba.njit, nogil=True, error_model="numpy", fastmath=fastmath)
    try:
        return cast(F, compiler(cache=True)(function))
    except RuntimeError:  # No folder can be written to, as in some containers.
        return cast(F, compiler()(function))


def kernel(function: F) -> F:
    """Compile with strict floating point."""
    return _compiled(function, False)


def vector_kernel(function: F) -> F:
    """Compile with sums free to be reordered, so that they use vector instructions."""
    return _compiled(function, _REORDER)
