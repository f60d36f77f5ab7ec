"""Tiles: a few rows, shifted, scaled and laid out column by column, so a vector spans rows."""

import numpy as np

from dunsup.kernels.jit import Array, helper
from dunsup.kernels.simd import flip


def aligned(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Zeros that start on a cache line. A vector that straddles two lines costs two loads."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + size].view(dtype).reshape(shape)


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
    for i in range(0, tile.shape[1], 8):
        for j in range(0, rows.shape[1], 8):
            flip(rows, first + i, j, shift, factor, tile, i)
