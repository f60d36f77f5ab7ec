"""Dissimilarities between rows and points, from float64 differences. O(n m d).

Each formula is written once, for a few points against a tile of rows. Matrices, nearest points
and sums by cluster are loops around it.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dunsup.kernels.columns import all_finite
from dunsup.kernels.jit import Array, frozen, helper, kernel, routine
from dunsup.kernels.memory import aligned, pooled
from dunsup.kernels.simd import (
    WIDE32,
    WIDE64,
    Vec,
    fma,
    higher,
    if_less,
    item,
    load,
    lower,
    magnitude,
    root,
    splat,
    store,
)
from dunsup.kernels.tiles import aligned_zeros, empty_tile, fill_tile, tile_for

_ROWS, _POINTS = WIDE32, 16
_NOTHING = frozen(np.empty((0, 0)))


class Formula(IntEnum):
    """How the differences of the columns are put together."""

    EUCLIDEAN = 0
    HALF_SQUARES = 1  # the cosine distance of unit vectors
    MANHATTAN = 2
    CHEBYSHEV = 3
    HAMMING = 4
    GOWER = 5  # the weighted mean of min(|difference|, 1) over the columns that count


class KernelMetric(NamedTuple):
    """A formula, applied to `(x - shift) * factor`."""

    formula: Formula
    shift: Array  # (d,)
    factor: Array  # (d,)
    weights: Array | None = None  # (d,) for Gower
    asymmetric: Array | None = None  # (d,) columns that do not count where both values are 0
    empty: float = np.nan  # for a pair in which no column counts


def _arguments(
    kernel_metric: KernelMetric, rows: Array, points: Array
) -> tuple[Array, Array, Array, Array, int, Array]:
    columns = _NOTHING  # each one's weight, what it takes for it not to count, and `empty`
    if kernel_metric.formula >= Formula.HAMMING:
        columns = np.zeros((3, rows.shape[1]))
        columns[0], columns[2] = (
            1.0 if kernel_metric.weights is None else kernel_metric.weights,
            kernel_metric.empty,
        )
    if kernel_metric.formula == Formula.GOWER:
        for values in (rows, points):
            if not all_finite(values):
                columns[1, np.isnan(np.ones(len(values)) @ values)] = 1
        if kernel_metric.asymmetric is not None:
            columns[1, kernel_metric.asymmetric] = 2
    scaled = np.subtract(points, kernel_metric.shift, order="C")
    scaled *= kernel_metric.factor
    shift, factor = frozen(kernel_metric.shift), frozen(kernel_metric.factor)
    return frozen(rows), shift, factor, scaled, int(kernel_metric.formula), frozen(columns)


def fill(
    kernel_metric: KernelMetric,
    points: Array,
    rows: Array,
    out: Array,
    starts: Array,
    firsts: Array,
) -> None:
    """Set `out[starts[c] + i]` to the dissimilarity of point c and row i, for i from `firsts[c]`.

    `out` is flat, so this serves square and condensed matrices alike. `firsts` never falls.
    """
    _fill(*_arguments(kernel_metric, rows, points), out, frozen(starts), frozen(firsts))


def to_points(kernel_metric: KernelMetric, rows: Array, points: Array) -> Array:
    """(n, m) from each of (n, d) rows to each of (m, d) points, in the precision of `rows`."""
    out = pooled((len(rows), len(points)), rows.dtype)
    _to_points(*_arguments(kernel_metric, rows, points), out)
    return out


def closest(kernel_metric: KernelMetric, rows: Array, points: Array) -> tuple[Array, Array]:
    """(n,) the first nearest point of each row, and (n,) how far it is: -1 and NaN if none compares."""
    found = pooled((2, len(rows) + _ROWS))
    _closest(*_arguments(kernel_metric, rows, points), found)
    labels, gaps = found[0, : len(rows)].astype(np.int32), found[1, : len(rows)]
    return labels, gaps


def sums_by_label(
    kernel_metric: KernelMetric, rows: Array, points: Array, labels: Array, weights: Array, k: int
) -> Array:
    """(k, n) each row's weighted sum of dissimilarities to the points with each label.

    `labels` and `weights` are (m, q): a point counts towards q of the labels.
    """
    sums = aligned((k, -(-len(rows) // _ROWS) * _ROWS))
    _sums(
        *_arguments(kernel_metric, rows, points),
        frozen(labels.astype(np.intp)),
        frozen(weights),
        sums,
    )
    return sums[:, : len(rows)]


@helper
def _gower(tile: Array, points: Array, at: int, columns: Array) -> Vec:
    d = points.shape[1]
    top = bottom = splat(0.0, _ROWS)
    always = 0.0
    for j in range(d):
        x, y = load(tile, j * _ROWS, _ROWS), item(points, at + j)
        weight, care = item(columns, j), item(columns, d + j)
        gap = lower(1.0, magnitude(x - y))
        if care == 0:
            always += weight
        else:
            counts = if_less(gap, 2.0, weight, 0.0)  # NaN is not less
            if care == 2 and y == 0:
                counts = if_less(0.0, gap, weight, 0.0)
            bottom, gap = bottom + counts, higher(gap, 0.0)
        top = fma(gap, weight, top)
    bottom = bottom + always
    return if_less(0.0, bottom, top / bottom, item(columns, 2 * d))


@helper
def _squares(tile: Array, points: Array, c: int, out: Array, at: int) -> None:
    """For points c to c + 3 at once, since a load then serves four times the arithmetic."""
    m, d = points.shape
    b1, b2, b3 = min(c + 1, m - 1) * d, min(c + 2, m - 1) * d, min(c + 3, m - 1) * d
    for half in range(0, _ROWS, WIDE64):
        s0 = s1 = s2 = s3 = splat(0.0, WIDE64)
        for j in range(d):
            x = load(tile, j * _ROWS + half, WIDE64)
            gap = x - item(points, c * d + j)
            s0 = fma(gap, gap, s0)
            gap = x - item(points, b1 + j)
            s1 = fma(gap, gap, s1)
            gap = x - item(points, b2 + j)
            s2 = fma(gap, gap, s2)
            gap = x - item(points, b3 + j)
            s3 = fma(gap, gap, s3)
        store(out, at + half, s0)
        store(out, at + half + _ROWS, s1)
        store(out, at + half + 2 * _ROWS, s2)
        store(out, at + half + 3 * _ROWS, s3)


@helper
def _magnitudes(tile: Array, points: Array, at: int, formula: int, columns: Array) -> Vec:
    found = splat(0.0, _ROWS)
    for j in range(points.shape[1]):
        gap = magnitude(load(tile, j * _ROWS, _ROWS) - item(points, at + j))
        if formula == Formula.MANHATTAN.value:
            found = found + gap
        elif formula == Formula.CHEBYSHEV.value:
            found = higher(found, gap)
        else:
            found = found + if_less(0.0, gap, item(columns, j), 0.0)
    return found


@routine
def _measure(tile: Array, points: Array, c: int, formula: int, columns: Array, out: Array) -> int:
    """Fill a line of `out` for each of the next few points from c. Returns how many."""
    count, d = min(_POINTS, len(points) - c), points.shape[1]
    for p in range(count):
        if formula <= Formula.HALF_SQUARES.value:
            if p % 4 == 0:
                _squares(tile, points, c + p, out, p * _ROWS)
            found = load(out, p * _ROWS, _ROWS)
            found = root(found) if formula == Formula.EUCLIDEAN.value else found * 0.5
        elif formula == Formula.GOWER.value:
            found = _gower(tile, points, (c + p) * d, columns)
        else:
            found = _magnitudes(tile, points, (c + p) * d, formula, columns)
        store(out, p * _ROWS, found)
    return count


@kernel
def _fill(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    out: Array,
    starts: Array,
    firsts: Array,
) -> None:
    (shifts, factors, tile), n = tile_for(shift, factor, _ROWS), len(rows)
    found = aligned_zeros(_POINTS * _ROWS, np.float64)
    for first in range(firsts[0], n, _ROWS):
        fill_tile(rows, first, shifts, factors, tile)
        for c in range(0, len(points), _POINTS):
            if firsts[c] >= first + _ROWS:
                break
            for p in range(_measure(tile, points, c, formula, columns, found)):
                if first >= firsts[c + p] and first + _ROWS <= n:
                    store(out, starts[c + p] + first, load(found, p * _ROWS, _ROWS))
                else:
                    for i in range(max(first, firsts[c + p]), min(first + _ROWS, n)):
                        out[starts[c + p] + i] = found[p * _ROWS + i - first]


@kernel
def _to_points(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    out: Array,
) -> None:
    shifts, factors, tile = tile_for(shift, factor, _ROWS)
    found = aligned_zeros(_POINTS * _ROWS, np.float64)
    for first in range(0, len(rows), _ROWS):
        fill_tile(rows, first, shifts, factors, tile)
        for c in range(0, len(points), _POINTS):
            count = _measure(tile, points, c, formula, columns, found)
            empty_tile(found, _ROWS, c, count, first, out)


@kernel
def _closest(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    out: Array,
) -> None:
    shifts, factors, tile = tile_for(shift, factor, _ROWS)
    found = aligned_zeros(_POINTS * _ROWS, np.float64)
    for first in range(0, len(rows), _ROWS):
        fill_tile(rows, first, shifts, factors, tile)
        label, best = splat(-1.0, _ROWS), splat(np.inf, _ROWS)
        for c in range(0, len(points), _POINTS):
            for p in range(_measure(tile, points, c, formula, columns, found)):
                gap = load(found, p * _ROWS, _ROWS)
                label, best = if_less(gap, best, c + p, label), lower(gap, best)
        store(out, first, label)
        store(out, out.shape[1] + first, if_less(label, 0.0, np.nan, best))


@kernel
def _sums(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    labels: Array,
    weights: Array,
    sums: Array,
) -> None:
    (shifts, factors, tile), each = tile_for(shift, factor, _ROWS), labels.shape[1]
    found = aligned_zeros(_POINTS * _ROWS, np.float64)
    for first in range(0, len(rows), _ROWS):
        fill_tile(rows, first, shifts, factors, tile)
        for c in range(0, len(points), _POINTS):
            for p in range(_measure(tile, points, c, formula, columns, found)):
                gap = load(found, p * _ROWS, _ROWS)
                for q in range((c + p) * each, (c + p + 1) * each):
                    at = item(labels, q) * sums.shape[1] + first
                    store(sums, at, fma(gap, item(weights, q), load(sums, at, _ROWS)))
