"""The E-step of a Gaussian mixture, fused with the sums that the M-step needs.

It works on tiles of rows, in log space and float64, and holds no n x k array. A pass is
O(n k d²), or O(n k d) when the covariances are diagonal: those have shape (k, d, 1).
"""

import numpy as np

from dunsup.kernels.elementary import exp, log
from dunsup.kernels.jit import Array, helper, kernel
from dunsup.kernels.scatter import add_products
from dunsup.kernels.simd import (
    LANES,
    WIDE64,
    Vec,
    fma,
    higher,
    if_less,
    item,
    load,
    lower,
    splat,
    store,
    total,
    totals,
)
from dunsup.kernels.tiles import aligned_zeros, fill_tile

#: The columns of a component's sums. The moments are about its mean, and the second is d x m.
WEIGHT, SIZE, LIKELIHOOD, UNCERTAINTY, MOMENTS = range(5)
#: Per-row results need this much room past the last row.
MARGIN = 9 * 32
_PAIR = 2 * LANES


@helper
def _squares(tile: Array, r: int, means: Array, roots: Array, c: int) -> Vec:
    """Squared Mahalanobis distances of the tile's rows from r on."""
    (_, d, m), height = roots.shape, tile.shape[1]
    found = splat(0.0, WIDE64)
    for i in range(d):
        at = (c * d + i) * m
        if m == 1:
            z = (load(tile, i * height + r, WIDE64) - item(means, c * d + i)) * item(roots, at)
        else:
            z = splat(-item(means, c * d + i), WIDE64)
            for j in range(i + 1):
                z = fma(load(tile, j * height + r, WIDE64), item(roots, at + j), z)
        found = fma(z, z, found)
    return lower(found, 1e300)


@helper
def _add_diagonals(tile: Array, shares: Array, length: int, means: Array, sums: Array) -> None:
    """Add to every component's moments. Column by column, the operands stay in the nearest cache."""
    (k, d), height = means.shape, tile.shape[1]
    found = np.empty(4)
    for j in range(d):
        for c in range(0, k, 2):
            e = min(c + 1, k - 1)
            first = second = other_first = other_second = splat(0.0, _PAIR)
            for r in range(0, length, _PAIR):
                x = load(tile, j * height + r, _PAIR)
                gap = x - item(means, c * d + j)
                weighted = gap * load(shares, c * height + r, _PAIR)
                first, second = first + weighted, fma(weighted, gap, second)
                gap = x - item(means, e * d + j)
                weighted = gap * load(shares, e * height + r, _PAIR)
                other_first, other_second = other_first + weighted, fma(weighted, gap, other_second)
            store(found, 0, totals(first, second, other_first, other_second))
            for own in range(e - c + 1):
                sums[np.uint64(c + own), np.uint64(MOMENTS + j)] += item(found, 2 * own)
                sums[np.uint64(c + own), np.uint64(MOMENTS + d + j)] += item(found, 2 * own + 1)


@helper
def _fill_gaps(
    tile: Array, shares: Array, c: int, length: int, means: Array, gaps: Array, sums: Array
) -> None:
    """Add to a component's first moments, and fill `gaps` with the factors of its second ones."""
    d, height = means.shape[1], tile.shape[1]
    for j in range(d):
        first = splat(0.0, WIDE64)
        for r in range(0, length, WIDE64):
            gap = load(tile, j * height + r, WIDE64) - item(means, c * d + j)
            weighted = gap * load(shares, c * height + r, WIDE64)
            first = first + weighted
            store(gaps, j * height + r, gap)
            store(gaps, (gaps.shape[1] + j) * height + r, weighted)
        sums[c, MOMENTS + j] += total(first)


@kernel
def expect(
    rows: Array,
    weights: Array,
    frame: Array,
    constants: Array,
    means: Array,
    roots: Array,
    sums: Array,
    results: Array,
) -> None:
    """Add the rows to `sums`, or else fill `results`: one of the two has no rows.

    `frame` is the padded shift and factor of the columns. `roots` are the inverses of the
    covariances' Cholesky factors. The rows of `results` get each row's log density, label and
    largest membership, and then all k memberships if there is room.
    """
    n, (k, d, m) = len(rows), roots.shape
    height = min(MARGIN if d < 24 else 160, (n + 31) // 32 * 32)
    tile = aligned_zeros(frame.shape[1] * height, np.float64).reshape(frame.shape[1], height)
    shares = aligned_zeros((k + 1) * height, np.float64)  # and after them, the rows' own weights
    tallies = aligned_zeros(2 * k * WIDE64, np.float64)
    side = d + 3 if m > 1 and len(sums) else 0
    gaps = aligned_zeros(2 * side * height, np.float64).reshape(2, side, height)
    products = np.zeros((k, side, side))
    offsets = np.zeros((k, d))
    for c in range(k):
        for i in range(d):
            offsets[c, i] = means[c, i] if m == 1 else 0.0
            for j in range(i + 1 if m > 1 else 0):
                offsets[c, i] += roots[c, i, j] * means[c, j]

    likelihood = uncertainty = splat(0.0, WIDE64)
    for first in range(0, n, height):
        fill_tile(rows, first, frame[0], frame[1], tile)
        length = min(height, (n - first + 31) // 32 * 32)
        for r in range(length if len(sums) else 0):
            shares[np.uint64(k * height + r)] = item(weights, first + r) if first + r < n else 0.0
        for r in range(0, length, WIDE64):
            top, label = splat(-np.inf, WIDE64), splat(0.0, WIDE64)
            for c in range(k):
                score = fma(_squares(tile, r, offsets, roots, c), -0.5, item(constants, c))
                top, label = higher(score, top), if_less(top, score, c, label)
                store(shares, c * height + r, score)
            mass = splat(0.0, WIDE64)
            for c in range(k):
                share = exp(load(shares, c * height + r, WIDE64) - top)
                mass = mass + share
                store(shares, c * height + r, share)
            excess = log(mass)
            if len(sums):
                weight = load(shares, k * height + r, WIDE64)
                likelihood = fma(weight, top + excess, likelihood)
                uncertainty = fma(weight, excess, uncertainty)
                scale = weight / mass
                for c in range(k):
                    share, at = load(shares, c * height + r, WIDE64) * scale, 2 * c * WIDE64
                    store(shares, c * height + r, share)
                    store(tallies, at, load(tallies, at, WIDE64) + share)
                    own = if_less((label - c) * (label - c), 0.5, weight, 0.0)
                    store(tallies, at + WIDE64, load(tallies, at + WIDE64, WIDE64) + own)
            else:
                at, stride, scale = first + r, results.shape[1], 1.0 / mass
                store(results, at, top + excess)
                store(results, at + stride, label)
                store(results, at + 2 * stride, scale)
                for c in range(len(results) - 3):
                    store(
                        results, at + (3 + c) * stride, load(shares, c * height + r, WIDE64) * scale
                    )
        if m == 1 and len(sums):
            _add_diagonals(tile, shares, length, means, sums)
        for c in range(len(sums) if m > 1 else 0):
            _fill_gaps(tile, shares, c, length, means, gaps, sums)
            add_products(gaps[0], gaps[1], d, length, products[c])

    for c in range(len(sums)):
        sums[c, WEIGHT] = total(load(tallies, 2 * c * WIDE64, WIDE64))
        sums[c, SIZE] = total(load(tallies, (2 * c + 1) * WIDE64, WIDE64))
        sums[c, LIKELIHOOD], sums[c, UNCERTAINTY] = (
            (total(likelihood), total(uncertainty)) if c == 0 else (0.0, 0.0)
        )
        for i in range(d if m > 1 else 0):
            for j in range(d):
                sums[c, MOMENTS + d + i * d + j] = products[c, min(i, j), max(i, j)]
