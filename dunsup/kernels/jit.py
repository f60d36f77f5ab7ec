"""The one wrapper around Numba's compiler."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it assumes away NaN, and the vector code already fixes the order of its sums.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@cache
def _source_hash() -> str:
    """A hash of every file in this package."""
    sources = [file for file in files("dunsup.kernels").iterdir() if file.name.endswith(".py")]
    hashes = sorted(hashlib.sha256(file.read_bytes()).digest() for file in sources)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:12]


@cache
def _remove_stale_code(folder: str) -> None:
    for file in Path(folder).glob("*.nb[ic]"):
        if _source_hash() not in file.name:
            with suppress(OSError):
                file.unlink()


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk where a folder is writable."""
    # Numba watches only the kernel's own file, not its helpers'. It names its cache files after this.
    function.__qualname__ += f"_{_source_hash()}"
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))
    if not numba.config.DISABLE_JIT:
        _remove_stale_code(compiled.stats.cache_path)
    return cast(Function, compiled)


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
    if not isinstance(array, np.ndarray):  # sparse rows freeze their own arrays
        return array
    if not array.flags.writeable and array.flags.c_contiguous:
        return array
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
