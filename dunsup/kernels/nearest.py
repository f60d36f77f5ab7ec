"""The nearest centre of each row, and the sums that Lloyd's step needs. O(n k d).

Float32 dot products find the nearest centre. A row whose two best scores are within their
rounding error is decided again from float64 differences, so every label is exact.
"""

import numpy as np

from dunsup.kernels.jit import Array, frozen, helper, kernel, routine
from dunsup.kernels.simd import (
    WIDE32,
    Vec,
    fma,
    higher,
    if_less,
    item,
    load,
    load_octet,
    lower,
    splat,
    store,
    total,
    totals,
)
from dunsup.kernels.tiles import fill_tile, lined

_EPSILON = 2.0**-24
_NOTHING = np.empty(0)


def nearest(rows: Array, centers: Array, factor: Array) -> Array:
    """(n,) labels for (n, d) rows and (k, d) centres. Column j counts `factor[j]` times over."""
    return _run(rows, _NOTHING, centers, factor, _NOTHING, _NOTHING)


def nearest_squares(rows: Array, centers: Array, factor: Array) -> tuple[Array, Array]:
    """(n,) labels, and (n,) squared distances to the centres."""
    squares = np.empty(len(rows) + 4)
    return _run(rows, _NOTHING, centers, factor, squares, _NOTHING), squares[: len(rows)]


def nearest_sums(rows: Array, weights: Array, centers: Array, factor: Array) -> tuple[Array, Array]:
    """(n,) labels, and (k, d + 2) weighted sums of `row - centre`, of its square, and of 1."""
    sums = np.zeros((len(centers), rows.shape[1] + 2))
    return _run(rows, weights, centers, factor, _NOTHING, sums.reshape(-1)), sums


def _run(
    rows: Array, weights: Array, centers: Array, factor: Array, squares: Array, sums: Array
) -> Array:
    labels = np.empty(len(rows) + WIDE32, np.int32)
    _nearest(frozen(rows), frozen(weights), frozen(centers), frozen(factor), labels, squares, sums)
    return labels[: len(rows)]


@helper
def _rank(score: Vec, index: int, best: Vec, second: Vec, label: Vec) -> tuple[Vec, Vec, Vec]:
    second = lower(higher(best, score), second)
    return lower(score, best), second, if_less(score, best, index, label)


@helper
def _screen(tile: Array, d: int, slopes: Array, biases: Array, error: float) -> Vec:
    """Each tile row's label, or NaN where float32 cannot tell."""
    best = second = splat(np.float32(np.inf), WIDE32)
    label = norm = splat(np.float32(0), WIDE32)
    for c in range(0, len(biases), 4):
        s0 = splat(item(biases, c), WIDE32)
        s1 = splat(item(biases, c + 1), WIDE32)
        s2 = splat(item(biases, c + 2), WIDE32)
        s3 = splat(item(biases, c + 3), WIDE32)
        for j in range(d):
            x = load(tile, j * WIDE32, WIDE32)
            at = c * d + 4 * j
            s0 = fma(x, item(slopes, at), s0)
            s1 = fma(x, item(slopes, at + 1), s1)
            s2 = fma(x, item(slopes, at + 2), s2)
            s3 = fma(x, item(slopes, at + 3), s3)
        best, second, label = _rank(s0, c, best, second, label)
        best, second, label = _rank(s1, c + 1, best, second, label)
        best, second, label = _rank(s2, c + 2, best, second, label)
        best, second, label = _rank(s3, c + 3, best, second, label)
    for j in range(d):
        x = load(tile, j * WIDE32, WIDE32)
        norm = fma(x, x, norm)
    # A score is within error * (|x|² + |c|²) of the truth, and the biases make it a lower bound.
    # For the winner |c|² <= 4|x|² + 2 best, so one distant centre does not widen the doubt.
    doubt = fma(fma(norm, 5.0, best + best), 2.1 * error, 1e-30)
    return if_less(doubt, second - best, label, np.nan)


@helper
def _gap(rows: Array, i: int, centers: Array, c: int, j: int, factor: Array) -> Vec:
    d = rows.shape[1]
    gap = load_octet(rows, i * d + j, d - j) - load(centers, c * len(factor) + j, 8)
    return gap * load(factor, j, 8)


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


@routine
def _exact_label(rows: Array, i: int, centers: Array, k: int, factor: Array) -> int:
    label, best = 0, np.inf
    for c in range(k):
        parts = splat(0.0, 8)
        for j in range(0, rows.shape[1], 8):
            gap = _gap(rows, i, centers, c, j, factor)
            parts = fma(gap, gap, parts)
        square = total(parts)
        if square < best:
            label, best = c, square
    return label


@helper
def _list_by_label(labels: Array, first: int, last: int, k: int, members: Array) -> Array:
    """Sort rows `first` to `last` into `members`. Returns where each cluster ends."""
    ways = 4 if k <= 8 else 1  # rows take turns at counters, or each would wait for the last
    ends = np.zeros(ways * k + 1, np.int64)
    for i in range(first, last):
        ends[np.uint64(item(labels, i) * ways + (i & ways - 1) + 1)] += 1
    for c in range(1, len(ends)):
        ends[c] += ends[c - 1]
    for i in range(first, last):
        counter = np.uint64(item(labels, i) * ways + (i & ways - 1))
        members[np.uint64(ends[counter])] = i
        ends[counter] += 1
    return ends[ways - 1 : ways * k : ways]


@helper
def _add_clusters(
    rows: Array, weights: Array, members: Array, ends: Array, centers: Array, sums: Array
) -> None:
    """One cluster at a time, so that its sums stay in registers. Two rows at once hide the latency."""
    d, width, low = rows.shape[1], len(centers) // len(ends), 0
    for c in range(len(ends)):
        high = ends[c]
        for j in range(0, width if high > low else 0, 8):
            center, at = load(centers, c * width + j, 8), 2 * (c * width + j)
            first, second = load(sums, at, 8), load(sums, at + 8, 8)
            other_first = other_second = splat(0.0, 8)
            for m in range(low, high, 2):
                i, other = item(members, m), item(members, min(m + 1, high - 1))
                gap = load_octet(rows, i * d + j, d - j) - center
                weighted = gap * item(weights, i)
                first, second = first + weighted, fma(weighted, gap, second)
                gap = load_octet(rows, other * d + j, d - j) - center
                weighted = gap * (item(weights, other) if m + 1 < high else 0.0)
                other_first, other_second = other_first + weighted, fma(weighted, gap, other_second)
            store(sums, at, first + other_first)
            store(sums, at + 8, second + other_second)
        low = high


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
    n, d = rows.shape
    k, width = len(given_centers), (d + 8) // 8 * 8  # with a spare lane, for the weights
    centers, sums = lined(k * width, np.float64), lined(2 * k * width, np.float64)
    factor, origin, shrunk = np.zeros(width), np.zeros(width), np.zeros(width)
    for c in range(k):
        for j in range(d):
            factor[j], centers[c * width + j] = given_factor[j], given_centers[c, j]
        centers[c * width + d] = -1.0
    # Screening is sharpest near its origin. Any row's centre is a fair guess at the bulk of
    # the data, which the mean of the centres is not when one of them is far off.
    home = _exact_label(rows, n // 2, centers, k, factor) if n else 0
    reach = 1e-150
    for c in range(k):
        for j in range(d):
            reach = max(reach, abs((given_centers[c, j] - given_centers[home, j]) * factor[j]))
    for j in range(d):
        origin[j], shrunk[j] = given_centers[home, j], factor[j] / reach

    error = 2.0 * (d + 6) * _EPSILON
    biases = np.zeros((k + 3) // 4 * 4, np.float32)
    slopes = np.zeros(len(biases) * d, np.float32)
    for c in range(len(biases)):
        norm = 0.0 if c < k else np.inf
        for j in range(d if c < k else 0):
            value = (given_centers[c, j] - origin[j]) * shrunk[j]
            slopes[c // 4 * 4 * d + 4 * j + c % 4] = -2.0 * value
            norm += value * value
        biases[c] = norm * (1.0 - error)

    tile = lined(width * WIDE32, np.float32).reshape(width, WIDE32)
    found = np.zeros(WIDE32, np.float32)
    span, summed = min(2048, 32768 // width), 0  # rows that are still in the cache when summed
    members = np.zeros(span + WIDE32, np.int64)
    for first in range(0, n, WIDE32):
        last = min(first + WIDE32, n)
        fill_tile(rows, first, origin, shrunk, tile)
        screened = _screen(tile, d, slopes, biases, error)
        if not total(screened) >= 0:
            store(found, 0, screened)
            for i in range(WIDE32):
                if not found[i] >= 0:
                    found[i] = _exact_label(rows, min(first + i, n - 1), centers, k, factor)
            screened = load(found, 0, WIDE32)
        store(labels, first, screened)
        for i in range(first, last if len(squares) else 0, 4):
            store(squares, i, _four_squares(rows, i, centers, labels, factor))
        if len(result) and (last == n or last - summed >= span):
            ends = _list_by_label(labels, summed, last, k, members)
            _add_clusters(rows, weights, members, ends, centers, sums)
            summed = last
    for c in range(k if len(result) else 0):
        for j in range(d + 1):
            at = 2 * (c * width + j // 8 * 8) + j % 8
            result[c * (d + 2) + j + j // d] = sums[at]
            result[c * (d + 2) + d] += sums[at + 8] * factor[j] * factor[j]
