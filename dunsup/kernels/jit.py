"""The one wrapper around Numba's compiler."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it assumes away NaN, and the vector code already fixes the order of its sums.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk where a folder is writable."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Compile a function that only kernels call, into its callers."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )


def routine(function: Function) -> Function:
    """Compile a function that only kernels call, once, however many places call it."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def frozen(array: Array) -> Array:
    """A read-only, C-ordered view, so that a kernel compiles once for all its callers' inputs."""
    if not array.flags.writeable and array.flags.c_contiguous:
        return array
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
