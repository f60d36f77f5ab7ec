"""Column statistics and layout changes for a batch of rows. O(n d)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.memory import pooled
from dunsup.kernels.simd import (
    fma,
    higher,
    item,
    load,
    load_octet,
    lower,
    prefetch,
    splat,
    store,
    total,
)
from dunsup.kernels.tiles import whole_octets
from dunsup.kernels.transpose import columns_to_rows

_FEW_ROWS, _FEW_VALUES = 64, 6000


def all_finite(rows: Array) -> bool:
    """Whether no value is NaN or infinite."""
    return bool(_zero_if_finite(frozen(rows)) == 0)


def reciprocal(scales: Array) -> Array:
    """`1 / scales`, and 0 where a scale is not positive, so that such a column stays out."""
    return np.asarray(np.divide(1, scales, out=np.zeros(scales.shape), where=scales > 0))


def column_sums(rows: Array, weights: Array) -> Array:
    """(4, d): weighted sums of `row - rows[0]` and of its squares, then minima and maxima."""
    d = rows.shape[1]
    result = np.zeros((4, whole_octets(d)))
    result[2], result[3] = np.inf, -np.inf
    _column_sums(frozen(rows), frozen(weights), result)
    return result[:, :d]


def side_by_side(columns: Sequence[Array], dtype: Any) -> Array:
    """(n, d) in C order, from d columns of length n."""
    columns = [np.ascontiguousarray(column, dtype) for column in columns]
    if len(columns) == 1 or len(columns[0]) < _FEW_ROWS:
        return np.column_stack(columns)
    return _interleaved([column.ctypes.data for column in columns], len(columns[0]), dtype)


def row_major(rows: Array) -> Array:
    """`rows` in C order. Many times quicker than NumPy on a tall column-major array."""
    n, d = rows.shape
    is_small = n < _FEW_ROWS or rows.size < _FEW_VALUES
    if rows.flags.c_contiguous or is_small or rows.strides[0] != rows.itemsize:
        return np.ascontiguousarray(rows)
    return _interleaved(rows.ctypes.data + rows.strides[1] * np.arange(d), n, rows.dtype)


def _interleaved(starts: Any, n: int, dtype: Any) -> Array:
    """The caller keeps the memory at `starts` alive."""
    addresses = np.full(whole_octets(len(starts)), starts[0], np.intp)
    addresses[: len(starts)] = starts
    rows = pooled((n, len(starts)), dtype)
    _interleave(addresses, rows)
    return rows


@kernel
def _zero_if_finite(rows: Array) -> float:
    a = b = splat(0.0, 8)
    for at in range(0, rows.size, 16):
        prefetch(rows, at + 512)
        prefetch(rows, at + 520)
        a = fma(load_octet(rows, at, min(rows.size - at, 8)), 0.0, a)
        b = fma(load_octet(rows, at + 8, min(rows.size - at - 8, 8)), 0.0, b)
    return total(a + b)


@kernel
def _column_sums(rows: Array, weights: Array, result: Array) -> None:
    n, d = rows.shape
    width = result.shape[1]
    for first in range(0, n, 32):
        for j in range(0, d, 8):
            origin = load_octet(rows, j, d - j)
            sums = squares = other_sums = other_squares = splat(0.0, 8)
            low, high = load(result, 2 * width + j, 8), load(result, 3 * width + j, 8)
            for i in range(first, min(first + 32, n)):
                prefetch(rows, (i + 32) * d + j)
                x = load_octet(rows, i * d + j, d - j)
                low, high = lower(x, low), higher(x, high)
                weighted = (x - origin) * item(weights, i)
                # Two totals take turns, so that neither waits for its last addition.
                sums, other_sums = other_sums + weighted, sums
                squares, other_squares = fma(weighted, x - origin, other_squares), squares
            store(result, j, load(result, j, 8) + (sums + other_sums))
            store(result, width + j, load(result, width + j, 8) + (squares + other_squares))
            store(result, 2 * width + j, low)
            store(result, 3 * width + j, high)


@kernel
def _interleave(addresses: Array, rows: Array) -> None:
    n, d = rows.shape
    for first in range(0, n, 64):
        for j in range(0, d, 8):
            for i in range(first, min(first + 64, n), 8):
                columns_to_rows(addresses, min(i, n - 8), j, rows)
