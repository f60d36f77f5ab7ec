"""The nearest centre of each row, with its distance or the sums that Lloyd's step needs. O(n k d).

Rows go through in tiles. `screening` labels most of a tile from float32 dot products, and the few
rows that it cannot tell are decided from float64 differences. So every label is exact. A NaN
is a hole, which counts for nothing.
"""

import numpy as np

from dunsup.kernels.cluster_sums import add_rows, new_sums, unpack_sums
from dunsup.kernels.jit import Array, frozen, helper, kernel, routine
from dunsup.kernels.screening import screen, screen_for
from dunsup.kernels.simd import (
    WIDE32,
    Vec,
    fma,
    item,
    load,
    load_octet,
    or_zero,
    splat,
    store,
    total,
    totals,
)
from dunsup.kernels.tiles import aligned_zeros, fill_tile

_NOTHING = np.empty(0)
#: Rows are summed a span at a time: at most this many rows and values, so they are still in the cache.
_SPAN_ROWS, _SPAN_VALUES = 2048, 32768


def nearest(rows: Array, centers: Array, factor: Array) -> Array:
    """(n,) labels for (n, d) rows and (k, d) centres. Column j counts `factor[j]` times over."""
    return _run(rows, _NOTHING, centers, factor, _NOTHING, _NOTHING)


def nearest_squares(rows: Array, centers: Array, factor: Array) -> tuple[Array, Array]:
    """(n,) labels, and (n,) squared distances to the centres."""
    squares = np.empty(len(rows) + 4)  # they are stored four at a time
    return _run(rows, _NOTHING, centers, factor, squares, _NOTHING), squares[: len(rows)]


def nearest_sums(rows: Array, weights: Array, centers: Array, factor: Array) -> tuple[Array, Array]:
    """(n,) labels, and (k, d + 2) weighted sums of `row - centre`, of its square, and of 1."""
    sums = np.zeros((len(centers), rows.shape[1] + 2))
    return _run(rows, weights, centers, factor, _NOTHING, sums.reshape(-1)), sums


def _run(
    rows: Array, weights: Array, centers: Array, factor: Array, squares: Array, sums: Array
) -> Array:
    labels = np.empty(len(rows) + WIDE32, np.int32)  # they are stored a tile at a time
    _nearest(frozen(rows), frozen(weights), frozen(centers), frozen(factor), labels, squares, sums)
    return labels[: len(rows)]


@helper
def _padded(centers: Array, factor: Array) -> tuple[Array, Array]:
    """Both, in rows of whole octets. The first spare lane is for `cluster_sums`."""
    k, d = centers.shape
    width = (d + 8) // 8 * 8
    wide_centers, wide_factor = aligned_zeros(k * width, np.float64), np.zeros(width)
    for c in range(k):
        for j in range(d):
            wide_centers[c * width + j], wide_factor[j] = centers[c, j], factor[j]
        wide_centers[c * width + d] = -1.0
    return wide_centers, wide_factor


@helper
def _gap(rows: Array, i: int, centers: Array, c: int, j: int, factor: Array) -> Vec:
    """Eight scaled differences of row i from padded centre c, from column j on."""
    d = rows.shape[1]
    gap = load_octet(rows, i * d + j, d - j) - load(centers, c * len(factor) + j, 8)
    return or_zero(gap) * load(factor, j, 8)


@routine
def _exact_label(rows: Array, i: int, centers: Array, factor: Array) -> int:
    """Of equally near centres, the first."""
    label, best = 0, np.inf
    for c in range(len(centers) // len(factor)):
        parts = splat(0.0, 8)
        for j in range(0, rows.shape[1], 8):
            gap = _gap(rows, i, centers, c, j, factor)
            parts = fma(gap, gap, parts)
        square = total(parts)
        if square < best:
            label, best = c, square
    return label


@helper
def _decided(
    screened: Vec, rows: Array, first: int, centers: Array, factor: Array, scratch: Array
) -> Vec:
    """The labels of the tile that starts at row `first`, with each NaN replaced by the exact one."""
    if total(screened) >= 0:
        return screened
    store(scratch, 0, screened)
    for i in range(WIDE32):
        if not scratch[i] >= 0:
            scratch[i] = _exact_label(rows, min(first + i, len(rows) - 1), centers, factor)
    return load(scratch, 0, WIDE32)


@helper
def _four_squares(rows: Array, i: int, centers: Array, labels: Array, factor: Array) -> Vec:
    """From row i on, to each row's own centre. The last row repeats."""
    last = len(rows) - 1
    s0 = s1 = s2 = s3 = splat(0.0, 8)
    for j in range(0, rows.shape[1], 8):
        g0 = _gap(rows, i, centers, item(labels, i), j, factor)
        g1 = _gap(rows, min(i + 1, last), centers, item(labels, i + 1), j, factor)
        g2 = _gap(rows, min(i + 2, last), centers, item(labels, i + 2), j, factor)
        g3 = _gap(rows, min(i + 3, last), centers, item(labels, i + 3), j, factor)
        s0, s1, s2, s3 = fma(g0, g0, s0), fma(g1, g1, s1), fma(g2, g2, s2), fma(g3, g3, s3)
    return totals(s0, s1, s2, s3)


@kernel
def _nearest(
    rows: Array,
    weights: Array,
    given_centers: Array,
    given_factor: Array,
    labels: Array,
    squares: Array,
    result: Array,
) -> None:
    """Fill `labels`, and `squares` and the flat `result` unless they are empty."""
    n, d = rows.shape
    centers, factor = _padded(given_centers, given_factor)
    k, width = len(given_centers), len(factor)
    # Screening is sharpest near its origin. Any row's centre is a fair guess at the bulk of
    # the data, which the mean of the centres is not when one of them is far off.
    home = _exact_label(rows, n // 2, centers, factor) if n else 0
    origin, shrink, slopes, biases = screen_for(given_centers, factor, home)

    tile = aligned_zeros(width * WIDE32, np.float32).reshape(width, WIDE32)
    scratch, sums = np.zeros(WIDE32, np.float32), new_sums(k if len(result) else 0, width)
    span, summed = min(_SPAN_ROWS, _SPAN_VALUES // width), 0
    members = np.zeros(span + WIDE32, np.int64)
    for first in range(0, n, WIDE32):
        last = min(first + WIDE32, n)
        fill_tile(rows, first, origin, shrink, tile)
        screened = screen(tile, d, slopes, biases)
        store(labels, first, _decided(screened, rows, first, centers, factor, scratch))
        if len(squares):
            for i in range(first, last, 4):
                store(squares, i, _four_squares(rows, i, centers, labels, factor))
        if len(result) and (last == n or last - summed >= span):
            add_rows(rows, weights, labels, summed, last, centers, k, members, sums)
            summed = last
    if len(result):
        unpack_sums(sums, factor, k, d, result)
