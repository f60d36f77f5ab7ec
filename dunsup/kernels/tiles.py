"""Tiles: a few rows, shifted, scaled and laid out column by column, so a vector spans rows."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.kernels.jit import Array, helper
from dunsup.kernels.transpose import flip


def pooled(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An unfilled array from Arrow's allocator, which reuses its pages and aligns to cache lines.

    NumPy's returns large blocks to the system at once, and a fresh page costs more than its rows.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two lines costs two loads."""
    array = pooled(shape, dtype)
    array.fill(0)
    return array


def whole_octets(count: int) -> int:
    """`count`, rounded up to a multiple of eight."""
    return (count + 7) // 8 * 8


def padded(values: Array) -> Array:
    """A float64 copy, with zeros that fill the last axis to a multiple of eight."""
    result = np.zeros((*values.shape[:-1], whole_octets(values.shape[-1])))
    result[..., : values.shape[-1]] = values
    return result


@helper
def fill_tile(rows: Array, first: int, shift: Array, factor: Array, tile: Array) -> None:
    """Set `tile[j, i]` to `(rows[first + i, j] - shift[j]) * factor[j]`. The last row repeats."""
    for i in range(0, tile.shape[1], 64 // tile.itemsize):
        for j in range(0, rows.shape[1], 8):
            flip(rows, first + i, j, shift, factor, tile, i)


@helper
def lined(size: int, dtype: Any) -> Array:
    """For kernels: `size` zeros that start on a cache line."""
    memory = np.zeros(size + 16, dtype)
    start = np.int64(64 - memory.ctypes.data % 64) // memory.itemsize
    return memory[start : start + size]
