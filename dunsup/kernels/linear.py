"""Centred rows times a few directions. O(n d k)."""

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.memory import pooled
from dunsup.kernels.simd import WIDE64, fma, item, load, splat, store
from dunsup.kernels.tiles import aligned_zeros, empty_tile, fill_tile, tile_for


def centred_dot(rows: Array, mean: Array, directions: Array) -> Array:
    """(n, k) `(rows - mean) @ directions.T`, summed in float64, in the precision of `rows`.

    Centring comes first, so a large mean costs no digits, and it needs no copy of the rows.
    """
    result = pooled((len(rows), len(directions)), rows.dtype)
    _dot(frozen(rows), frozen(mean), frozen(directions), result)
    return result


@kernel
def _dot(rows: Array, mean: Array, directions: Array, result: Array) -> None:
    (n, d), k = rows.shape, len(directions)
    shift, factor, tile = tile_for(mean, np.ones(d), WIDE64)
    found = aligned_zeros((k + 7) * WIDE64, np.float64)
    for first in range(0, n, WIDE64):
        fill_tile(rows, first, shift, factor, tile)
        for c in range(0, k, 4):
            b1, b2, b3 = min(c + 1, k - 1) * d, min(c + 2, k - 1) * d, min(c + 3, k - 1) * d
            s0 = s1 = s2 = s3 = splat(0.0, WIDE64)
            for j in range(d):
                x = load(tile, j * WIDE64, WIDE64)
                s0 = fma(x, item(directions, c * d + j), s0)
                s1 = fma(x, item(directions, b1 + j), s1)
                s2 = fma(x, item(directions, b2 + j), s2)
                s3 = fma(x, item(directions, b3 + j), s3)
            store(found, c * WIDE64, s0)
            store(found, (c + 1) * WIDE64, s1)
            store(found, (c + 2) * WIDE64, s2)
            store(found, (c + 3) * WIDE64, s3)
        empty_tile(found, WIDE64, 0, k, first, result)
