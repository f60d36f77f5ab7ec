"""The nearest centre of each row, and the sums that Lloyd's step needs. O(n k d).

Float32 dot products find the nearest centre. A row whose two best scores are within their
rounding error is decided again from float64 differences, so every label is exact.
"""

from typing import NamedTuple

import numpy as np

from dunsup.kernels.jit import Array, frozen, helper, kernel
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
    prefetch,
    splat,
    store,
    total,
)
from dunsup.kernels.tiles import fill_tile

_EPSILON = 2.0**-24


class Nearest(NamedTuple):
    """Rows matched with centres."""

    labels: Array  # (n,)
    squares: Array  # (n,) squared distance to the centre
    sums: Array  # (k, d + 2) weighted sums of row - centre, of the squares, and of the weights


def nearest(rows: Array, weights: Array, centers: Array, factor: Array) -> Nearest:
    """Match rows (n, d) with centres (k, d), measuring column j in units of `1 / factor[j]`."""
    n, d = rows.shape
    result = Nearest(np.empty(n, np.int32), np.empty(n), np.empty((len(centers), d + 2)))
    _nearest(frozen(rows), frozen(weights), frozen(centers), frozen(factor), *result)
    return result


@helper
def _rank(score: Vec, index: int, best: Vec, second: Vec, label: Vec) -> tuple[Vec, Vec, Vec]:
    second = lower(higher(best, score), second)
    return lower(score, best), second, if_less(score, best, index, label)


@helper
def _screen(tile: Array, d: int, slopes: Array, biases: Array, error: float, found: Array) -> None:
    """Write each tile row's label, or -1 where float32 cannot tell."""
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
    store(found, 0, if_less(doubt, second - best, label, -1.0))


@helper
def _exact_label(rows: Array, i: int, centers: Array, factor: Array) -> int:
    d, width = rows.shape[1], centers.shape[1]
    label, best = 0, np.inf
    for c in range(len(centers)):
        square = splat(0.0, 8)
        for j in range(0, d, 8):
            gap = load_octet(rows, i * d + j, d - j) - load(centers, c * width + j, 8)
            gap = gap * load(factor, j, 8)
            square = fma(gap, gap, square)
        if total(square) < best:
            label, best = c, total(square)
    return label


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
    k, width = len(given_centers), (d + 7) // 8 * 8
    centers, sums = np.zeros((k, width)), np.zeros((k, width + 8))
    factor, origin, shrunk = np.zeros(width), np.zeros(width), np.zeros(width)
    for c in range(k):
        for j in range(d):
            factor[j], centers[c, j] = given_factor[j], given_centers[c, j]
    # Screening is sharpest near its origin. Any row's centre is a fair guess at the bulk of
    # the data, which the mean of the centres is not when one of them is far off.
    home = _exact_label(rows, n // 2, centers, factor) if n else 0
    reach = 1e-150
    for c in range(k):
        for j in range(d):
            reach = max(reach, abs((centers[c, j] - centers[home, j]) * factor[j]))
    for j in range(d):
        origin[j], shrunk[j] = centers[home, j], factor[j] / reach

    error = 2.0 * (d + 6) * _EPSILON
    biases = np.zeros((k + 3) // 4 * 4, np.float32)
    slopes = np.zeros(len(biases) * d, np.float32)
    for c in range(len(biases)):
        norm = 0.0 if c < k else np.inf
        for j in range(d if c < k else 0):
            value = (centers[c, j] - origin[j]) * shrunk[j]
            slopes[c // 4 * 4 * d + 4 * j + c % 4] = -2.0 * value
            norm += value * value
        biases[c] = norm * (1.0 - error)

    memory = np.zeros(width * WIDE32 + 16, np.float32)
    skip = (64 - memory.ctypes.data % 64) // 4
    tile = memory[int(skip) : int(skip) + width * WIDE32].reshape(width, WIDE32)
    found = np.zeros(WIDE32, np.float32)
    for first in range(0, n, WIDE32):
        fill_tile(rows, first, origin, shrunk, tile)
        _screen(tile, d, slopes, biases, error, found)
        for i in range(first, min(first + WIDE32, n)):
            label = np.int64(item(found, i - first))
            if label < 0:
                label = _exact_label(rows, i, centers, factor)
            weight, square, at = item(weights, i), splat(0.0, 8), label * (width + 8)
            for j in range(0, d, 8):
                prefetch(rows, (i + 2 * WIDE32) * d + j)
                gap = load_octet(rows, i * d + j, d - j) - load(centers, label * width + j, 8)
                store(sums, at + j, fma(gap, weight, load(sums, at + j, 8)))
                gap = gap * load(factor, j, 8)
                square = fma(gap, gap, square)
            distance = total(square)
            labels[np.uint64(i)], squares[np.uint64(i)] = label, distance
            sums[np.uint64(label), np.uint64(width)] += weight * distance
            sums[np.uint64(label), np.uint64(width + 1)] += weight
    for c in range(k):
        for j in range(d + 2):
            result[c, j] = sums[c, j if j < d else width + j - d]
