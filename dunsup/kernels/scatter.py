"""Sums of products of a tile's columns. O(n d²)."""

import numpy as np

from dunsup.kernels.jit import Array, frozen, helper, kernel
from dunsup.kernels.simd import LANES, fma, load, splat, store, totals
from dunsup.kernels.tiles import aligned, fill_tile, padded, pooled, whole_octets

#: Above this many columns a tile outgrows the cache, and BLAS is quicker.
_MOST_COLUMNS = 200
#: Rows in a tile. Not a power of two, whose columns would share their cache sets.
HEIGHT = 136


def centred_products(rows: Array, weights: Array | None, mean: Array) -> Array:
    """(d, d) the weighted sum of the outer products of `row - mean`, in float64."""
    n, d = rows.shape
    if d > _MOST_COLUMNS:
        centred = centred_rows(rows, weights, mean)
        return np.asarray(centred.T @ centred)
    roots = pooled((n + HEIGHT,))
    roots[:n], roots[n:] = 1.0 if weights is None else np.sqrt(weights), 0.0
    tile, result = aligned((whole_octets(d + 2), HEIGHT)), np.zeros((d + 2, d + 3))
    _products(
        frozen(rows), roots, weights is not None, padded(mean), padded(np.ones(d)), tile, result
    )
    return result[:d, :d].copy()


def centred_rows(rows: Array, weights: Array | None, mean: Array) -> Array:
    """(n, d) `sqrt(weight) * (row - mean)`, in float64."""
    centred = np.subtract(rows, mean, out=pooled(rows.shape))
    if weights is not None:
        centred *= np.sqrt(weights)[:, None]
    return centred


@helper
def add_products(left: Array, right: Array, d: int, length: int, result: Array) -> None:
    """Add `left[:d, :length] @ right[:d, :length].T` to `result`, on and above the diagonal.

    The work goes in blocks of three by three, so the tiles need two spare rows, and `result`
    two spare rows and three spare columns.
    """
    height = left.shape[1]
    for i in range(0, d, 3):
        for j in range(i, d, 3):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = splat(0.0, LANES)
            for r in range(0, length, LANES):
                at = j * height + r
                b0, b1 = load(right, at, LANES), load(right, at + height, LANES)
                b2 = load(right, at + 2 * height, LANES)
                a = load(left, i * height + r, LANES)
                s00, s01, s02 = fma(a, b0, s00), fma(a, b1, s01), fma(a, b2, s02)
                a = load(left, (i + 1) * height + r, LANES)
                s10, s11, s12 = fma(a, b0, s10), fma(a, b1, s11), fma(a, b2, s12)
                a = load(left, (i + 2) * height + r, LANES)
                s20, s21, s22 = fma(a, b0, s20), fma(a, b1, s21), fma(a, b2, s22)
            at = i * result.shape[-1] + j
            store(result, at, load(result, at, 4) + totals(s00, s01, s02))
            at += result.shape[-1]
            store(result, at, load(result, at, 4) + totals(s10, s11, s12))
            at += result.shape[-1]
            store(result, at, load(result, at, 4) + totals(s20, s21, s22))


@kernel
def _products(
    rows: Array, roots: Array, weighted: bool, mean: Array, ones: Array, tile: Array, result: Array
) -> None:
    (n, d), height = rows.shape, tile.shape[1]
    for first in range(0, n, height):
        fill_tile(rows, first, mean, ones, tile)
        for j in range(d if weighted or first + height > n else 0):
            for r in range(0, height, LANES):
                at = j * height + r
                store(tile, at, load(tile, at, LANES) * load(roots, first + r, LANES))
        add_products(tile, tile, d, height, result)
    for i in range(d):
        for j in range(i):
            result[i, j] = result[j, i]
