"""Tiles: a few rows, shifted, scaled and laid out column by column, so a vector spans rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.kernels.jit import Array, helper, routine
from dunsup.kernels.transpose import flip, unflip


def pooled(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An unfilled array from Arrow's allocator, which reuses its pages and aligns to cache lines.

    NumPy's returns large blocks to the system at once, and a fresh page costs more than its rows.
    """
    if (dtype := np.dtype(dtype)).hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * dtype.itemsize))


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two lines costs two loads."""
    array = pooled(shape, dtype)
    array.fill(0)
    return array


def taken(values: Array, rows: Array) -> Array:
    """`values[rows]`, in pooled memory. The row numbers are not checked."""
    return values.take(rows, 0, pooled((len(rows), *values.shape[1:]), values.dtype), "clip")


def joined(pieces: Sequence[Array]) -> Array:
    """The rows of arrays of one type, in pooled memory if there are several."""
    if len(pieces) == 1:
        return pieces[0]
    shape = (sum(map(len, pieces)), *pieces[0].shape[1:])
    return np.concatenate(pieces, out=pooled(shape, pieces[0].dtype))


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


@routine
def tile_for(shift: Array, factor: Array, height: int) -> tuple[Array, Array, Array]:
    """For kernels: the padded `shift` and `factor`, and the float64 tile, that `fill_tile` takes."""
    width = (len(shift) + 10) // 8 * 8  # with three spare lines, for kernels that work in blocks
    shifts, factors = np.zeros(width), np.zeros(width)
    for j in range(len(shift)):
        shifts[j], factors[j] = shift[j], factor[j]
    return shifts, factors, lined(width * height, np.float64).reshape(width, height)


@helper
def empty_tile(tile: Array, height: int, column: int, count: int, first: int, rows: Array) -> None:
    """Set `rows[first + i, column + j]` to `tile[j, i]`, for j up to `count`, within `rows`.

    `tile` must have room for a whole multiple of eight lines.
    """
    for i in range(0, min(height, len(rows) - first), 8):
        for j in range(0, count, 8):
            unflip(tile, j * height + i, height, rows, first + i, column + j)
