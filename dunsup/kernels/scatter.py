"""Sums of products of a tile's columns. O(n d²)."""

import numpy as np

from dunsup.kernels.jit import Array, frozen, helper, kernel
from dunsup.kernels.memory import pooled
from dunsup.kernels.simd import LANES, fma, load, splat, store, totals
from dunsup.kernels.tiles import aligned_zeros, fill_tile, tile_for

#: Above this many columns a tile outgrows the cache, and BLAS is quicker.
_MOST_COLUMNS = 400
#: Rows in a tile. Never a power of two, whose lines would share their cache sets.
_HEIGHT = 136
_NOTHING = np.empty(0)


def centred_products(rows: Array, weights: Array | None, mean: Array) -> Array:
    """(d, d) the weighted sum of the outer products of `row - mean`, in float64."""
    n, d = rows.shape
    if d <= 4 and n > 10_000 and weights is None:  # a tile takes eight columns, so rows go abreast
        abreast, whole = 8 // d, n - n % (8 // d)
        wide = centred_products(rows[:whole].reshape(-1, abreast * d), None, np.tile(mean, abreast))
        rest = centred_products(rows[whole:], None, mean)
        return np.asarray(wide.reshape(abreast, d, abreast, d).trace(axis1=0, axis2=2) + rest)
    if d > _MOST_COLUMNS:
        centred = centred_rows(rows, weights, mean)
        return np.asarray(centred.T @ centred)
    roots, result = _NOTHING if weights is None else np.sqrt(weights), np.empty((d, d))
    _products(frozen(rows), roots, frozen(mean), result)
    return result


def centred_rows(rows: Array, weights: Array | None, mean: Array) -> Array:
    """(n, d) `sqrt(weight) * (row - mean)`, in float64."""
    centred = np.subtract(rows, mean, out=pooled(rows.shape))
    if weights is not None:
        centred *= np.sqrt(weights)[:, None]
    return centred


@helper
def add_products(left: Array, right: Array, d: int, length: int, result: Array) -> None:
    """Add `left[:d, :length] @ right[:d, :length].T` to `result`, on and above the diagonal.

    The work goes in blocks of three by four, so the tiles and `result` need three spare lines.
    """
    height, width = left.shape[1], result.shape[-1]
    for i in range(0, d, 3):
        for j in range(i, d, 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = splat(0.0, LANES)
            s20 = s21 = s22 = s23 = splat(0.0, LANES)
            for r in range(0, length, LANES):
                a0, a1 = load(left, i * height + r, LANES), load(left, (i + 1) * height + r, LANES)
                a2 = load(left, (i + 2) * height + r, LANES)
                b = load(right, j * height + r, LANES)
                s00, s10, s20 = fma(a0, b, s00), fma(a1, b, s10), fma(a2, b, s20)
                b = load(right, (j + 1) * height + r, LANES)
                s01, s11, s21 = fma(a0, b, s01), fma(a1, b, s11), fma(a2, b, s21)
                b = load(right, (j + 2) * height + r, LANES)
                s02, s12, s22 = fma(a0, b, s02), fma(a1, b, s12), fma(a2, b, s22)
                b = load(right, (j + 3) * height + r, LANES)
                s03, s13, s23 = fma(a0, b, s03), fma(a1, b, s13), fma(a2, b, s23)
            at = i * width + j
            store(result, at, load(result, at, 4) + totals(s00, s01, s02, s03))
            store(result, at + width, load(result, at + width, 4) + totals(s10, s11, s12, s13))
            at += 2 * width
            store(result, at, load(result, at, 4) + totals(s20, s21, s22, s23))


@kernel
def _products(rows: Array, roots: Array, mean: Array, result: Array) -> None:
    n, d = rows.shape
    height = min(_HEIGHT, n // 16 * 16 + 24)
    shift, factor, tile = tile_for(mean, np.ones(d), height)
    scales, sums = aligned_zeros(height, np.float64), np.zeros((d + 3, d + 3))
    for first in range(0, n, height):
        fill_tile(rows, first, shift, factor, tile)
        if len(roots) or first + height > n:
            for r in range(height):
                scales[r] = 0.0 if first + r >= n else roots[first + r] if len(roots) else 1.0
            for j in range(d):
                for r in range(0, height, LANES):
                    at = j * height + r
                    store(tile, at, load(tile, at, LANES) * load(scales, r, LANES))
        add_products(tile, tile, d, min(height, n - first), sums)
    for i in range(d):
        for j in range(d):
            result[i, j] = sums[min(i, j), max(i, j)]
