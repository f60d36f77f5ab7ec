"""Column statistics and layout changes for a batch of rows. O(n d)."""

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.simd import fma, higher, item, load, load_octet, lower, splat, store, total
from dunsup.kernels.tiles import whole_octets


def all_finite(rows: Array) -> bool:
    """Whether no value is NaN or infinite."""
    return bool(_zero_if_finite(frozen(rows)) == 0)


def column_sums(rows: Array, weights: Array) -> Array:
    """(4, d): weighted sums of `row - rows[0]` and of its squares, then minima and maxima."""
    d = rows.shape[1]
    result = np.zeros((4, whole_octets(d)))
    result[2], result[3] = np.inf, -np.inf
    _column_sums(frozen(rows), frozen(weights), result)
    return result[:, :d]


def row_major(rows: Array) -> Array:
    """`rows` in C order. Several times quicker than NumPy on a tall column-major array."""
    if rows.flags.c_contiguous or rows.size < 4096 or rows.strides[0] != rows.itemsize:
        return np.ascontiguousarray(rows)
    result = np.empty(rows.shape, rows.dtype)
    _transpose(frozen(rows.T), result)
    return result


@kernel
def _zero_if_finite(rows: Array) -> float:
    a = b = splat(0.0, 8)
    for at in range(0, rows.size, 16):
        a = fma(load_octet(rows, at, min(rows.size - at, 8)), 0.0, a)
        b = fma(load_octet(rows, at + 8, min(rows.size - at - 8, 8)), 0.0, b)
    return total(a + b)


@kernel
def _column_sums(rows: Array, weights: Array, result: Array) -> None:
    n, d = rows.shape
    width = result.shape[1]
    for first in range(0, n, 16):
        for j in range(0, d, 8):
            origin = load_octet(rows, j, d - j)
            sums = squares = splat(0.0, 8)
            low, high = load(result, 2 * width + j, 8), load(result, 3 * width + j, 8)
            for i in range(first, min(first + 16, n)):
                x = load_octet(rows, i * d + j, d - j)
                low, high = lower(x, low), higher(x, high)
                weighted = (x - origin) * item(weights, i)
                sums, squares = sums + weighted, fma(weighted, x - origin, squares)
            store(result, j, load(result, j, 8) + sums)
            store(result, width + j, load(result, width + j, 8) + squares)
            store(result, 2 * width + j, low)
            store(result, 3 * width + j, high)


@kernel
def _transpose(columns: Array, rows: Array) -> None:
    d, n = columns.shape
    whole = n // 8 * 8
    for first in range(0, whole, 8):
        for j in range(d):
            for i in range(8):
                rows[np.uint64(first + i), np.uint64(j)] = item(columns, j * n + first + i)
    for i in range(whole, n):
        for j in range(d):
            rows[i, j] = columns[j, i]
