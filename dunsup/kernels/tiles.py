"""Tiles: a few rows, shifted, scaled and laid out column by column, so a vector spans rows."""

from typing import Any

import numpy as np

from dunsup.kernels.jit import Array, helper, routine
from dunsup.kernels.transpose import load_transposed, store_transposed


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
            load_transposed(rows, first + i, j, shift, factor, tile, i)


@helper
def aligned_zeros(size: int, dtype: Any) -> Array:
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
    return shifts, factors, aligned_zeros(width * height, np.float64).reshape(width, height)


@helper
def empty_tile(tile: Array, height: int, column: int, count: int, first: int, rows: Array) -> None:
    """Set `rows[first + i, column + j]` to `tile[j, i]`, for j up to `count`, within `rows`.

    `tile` must have room for a whole multiple of eight lines.
    """
    for i in range(0, min(height, len(rows) - first), 8):
        for j in range(0, count, 8):
            store_transposed(tile, j * height + i, height, rows, first + i, column + j)
