"""Centred rows times a few directions. O(n d k)."""

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.simd import WIDE64, fma, item, load, splat, store
from dunsup.kernels.tiles import aligned, fill_tile, padded, pooled, whole_octets


def centred_dot(rows: Array, mean: Array, directions: Array) -> Array:
    """(n, k) `(rows - mean) @ directions.T`, summed in float64, in the precision of `rows`.

    Centring comes first, so a large mean costs no digits, and it needs no copy of the rows.
    """
    k, d = directions.shape
    grouped = np.zeros((whole_octets(k), d))
    grouped[:k] = directions
    result = pooled((len(rows), k), rows.dtype)
    tile, found = aligned((whole_octets(d), WIDE64)), aligned((len(grouped), WIDE64))
    _dot(frozen(rows), padded(mean), padded(np.ones(d)), grouped, tile, found, result)
    return result


@kernel
def _dot(
    rows: Array,
    mean: Array,
    ones: Array,
    directions: Array,
    tile: Array,
    found: Array,
    result: Array,
) -> None:
    (n, d), k = rows.shape, result.shape[1]
    for first in range(0, n, WIDE64):
        fill_tile(rows, first, mean, ones, tile)
        for c in range(0, k, 4):
            s0 = s1 = s2 = s3 = splat(0.0, WIDE64)
            for j in range(d):
                x = load(tile, j * WIDE64, WIDE64)
                s0 = fma(x, item(directions, c * d + j), s0)
                s1 = fma(x, item(directions, (c + 1) * d + j), s1)
                s2 = fma(x, item(directions, (c + 2) * d + j), s2)
                s3 = fma(x, item(directions, (c + 3) * d + j), s3)
            store(found, c * WIDE64, s0)
            store(found, (c + 1) * WIDE64, s1)
            store(found, (c + 2) * WIDE64, s2)
            store(found, (c + 3) * WIDE64, s3)
        for i in range(min(WIDE64, n - first)):
            for c in range(k):
                result[np.uint64(first + i), np.uint64(c)] = item(found, c * WIDE64 + i)
