"""Arrays from Arrow's allocator, which reuses its pages and aligns them to cache lines.

NumPy's returns large blocks to the system at once, and a fresh page costs more than its rows.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows, stacked


def pooled(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An unfilled array."""
    if (dtype := np.dtype(dtype)).hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * dtype.itemsize))


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two lines costs two loads."""
    array = pooled(shape, dtype)
    array.fill(0)
    return array


def taken(values: Any, rows: Array) -> Any:
    """`values[rows]`, in pooled memory. The row numbers are not checked."""
    if isinstance(values, SparseRows):
        return values[rows]
    return values.take(rows, 0, pooled((len(rows), *values.shape[1:]), values.dtype), "clip")


def joined(pieces: Sequence[Any]) -> Any:
    """The rows of arrays of one type, in pooled memory if there are several."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], SparseRows):
        return stacked(pieces)
    shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
    return np.concatenate(pieces, out=pooled(shape, pieces[0].dtype))
