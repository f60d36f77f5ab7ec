"""Dissimilarities between rows and points, from float64 differences. O(n m d).

Each formula is written once, for one point against a tile of rows. Matrices, nearest points
and sums by cluster are three loops around it.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dunsup.kernels.columns import all_finite, row_major
from dunsup.kernels.jit import Array, frozen, helper, kernel
from dunsup.kernels.simd import (
    WIDE32,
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
from dunsup.kernels.tiles import aligned, fill_tile, padded, pooled, whole_octets

_ROWS = WIDE32


class Formula(IntEnum):
    """How the differences of the columns are put together."""

    EUCLIDEAN = 0
    HALF_SQUARES = 1  # the cosine distance of unit vectors
    MANHATTAN = 2
    CHEBYSHEV = 3
    HAMMING = 4
    GOWER = 5  # the weighted mean of min(|difference|, 1) over the columns that count


class Ruler(NamedTuple):
    """A formula, applied to `(x - shift) * factor`."""

    formula: Formula
    shift: Array  # (d,)
    factor: Array  # (d,)
    weights: Array | None = None  # (d,) for Gower
    asymmetric: Array | None = None  # (d,) columns that do not count where both values are 0
    empty: float = np.nan  # for a pair in which no column counts


def _arguments(
    ruler: Ruler, rows: Array, points: Array
) -> tuple[Array, Array, Array, Array, int, Array, Array]:
    d = rows.shape[1]
    columns = np.zeros((3, d))  # each one's weight, what it takes for it not to count, and `empty`
    columns[0], columns[2] = 1.0 if ruler.weights is None else ruler.weights, ruler.empty
    if ruler.formula == Formula.GOWER:
        for values in (rows, points):
            if not all_finite(values):
                columns[1, np.isnan(np.ones(len(values)) @ values)] = 1
        if ruler.asymmetric is not None:
            columns[1, ruler.asymmetric] = 2
    scaled = np.ascontiguousarray((points - ruler.shift) * ruler.factor)
    tile = aligned((whole_octets(d), _ROWS))
    return (
        frozen(rows),
        padded(ruler.shift),
        padded(ruler.factor),
        scaled,
        int(ruler.formula),
        columns,
        tile,
    )


def fill(
    ruler: Ruler, points: Array, rows: Array, out: Array, starts: Array, firsts: Array
) -> None:
    """Set `out[starts[c] + i]` to the dissimilarity of point c and row i, for i from `firsts[c]`.

    `out` is flat, so this serves square and condensed matrices alike.
    """
    _fill(*_arguments(ruler, rows, points), out, frozen(starts), frozen(firsts), np.empty(_ROWS))


def to_points(ruler: Ruler, rows: Array, points: Array) -> Array:
    """(n, m) from each of (n, d) rows to each of (m, d) points, in the precision of `rows`."""
    by_row = len(points) >= 2 * _ROWS  # the vectors run along whichever side is long enough
    outer, inner = (rows, points) if by_row else (points, rows)
    out = pooled((len(outer), len(inner)), rows.dtype)
    for first in range(0, len(outer), 512):
        starts = np.arange(first, min(first + 512, len(outer))) * len(inner)
        fill(
            ruler, outer[first : first + 512], inner, out.reshape(-1), starts, np.zeros_like(starts)
        )
    return out if by_row else row_major(out.T)


def closest(ruler: Ruler, rows: Array, points: Array) -> tuple[Array, Array]:
    """(n,) the first nearest point of each row, and (n,) how far it is: -1 and NaN if none compares."""
    found = pooled((2, len(rows) + _ROWS))
    _closest(*_arguments(ruler, rows, points), found)
    labels, gaps = found[0, : len(rows)].astype(np.int32), found[1, : len(rows)]
    return labels, gaps


def sums_by_label(
    ruler: Ruler, rows: Array, points: Array, labels: Array, weights: Array, k: int
) -> Array:
    """(k, n) each row's weighted sum of dissimilarities to the points with each label.

    `labels` and `weights` are (m, q): a point counts towards q of the labels.
    """
    sums = aligned((k, -(-len(rows) // _ROWS) * _ROWS))
    _sums(*_arguments(ruler, rows, points), frozen(labels.astype(np.intp)), frozen(weights), sums)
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
def _measure(tile: Array, points: Array, c: int, formula: int, columns: Array) -> Vec:
    d = points.shape[1]
    at, found = c * d, splat(0.0, _ROWS)
    if formula <= 1:
        for j in range(d):
            gap = load(tile, j * _ROWS, _ROWS) - item(points, at + j)
            found = fma(gap, gap, found)
        return root(found) if formula == 0 else found * 0.5
    if formula == 5:
        return _gower(tile, points, at, columns)
    for j in range(d):
        gap = magnitude(load(tile, j * _ROWS, _ROWS) - item(points, at + j))
        if formula == 2:
            found = found + gap
        elif formula == 3:
            found = higher(found, gap)
        else:
            found = found + if_less(0.0, gap, item(columns, j), 0.0)
    return found


@kernel
def _fill(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    tile: Array,
    out: Array,
    starts: Array,
    firsts: Array,
    spare: Array,
) -> None:
    n = len(rows)
    for first in range(firsts[0], n, _ROWS):
        fill_tile(rows, first, shift, factor, tile)
        for c in range(len(points)):
            found = _measure(tile, points, c, formula, columns)
            if first >= firsts[c] and first + _ROWS <= n:
                store(out, starts[c] + first, found)
            else:
                store(spare, 0, found)
                for i in range(max(first, firsts[c]), min(first + _ROWS, n)):
                    out[starts[c] + i] = spare[i - first]


@kernel
def _closest(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    tile: Array,
    result: Array,
) -> None:
    for first in range(0, len(rows), _ROWS):
        fill_tile(rows, first, shift, factor, tile)
        label, best = splat(-1.0, _ROWS), splat(np.inf, _ROWS)
        for c in range(len(points)):
            found = _measure(tile, points, c, formula, columns)
            label, best = if_less(found, best, c, label), lower(found, best)
        store(result, first, label)
        store(result, result.shape[1] + first, if_less(label, 0.0, np.nan, best))


@kernel
def _sums(
    rows: Array,
    shift: Array,
    factor: Array,
    points: Array,
    formula: int,
    columns: Array,
    tile: Array,
    labels: Array,
    weights: Array,
    sums: Array,
) -> None:
    for first in range(0, len(rows), _ROWS):
        fill_tile(rows, first, shift, factor, tile)
        for c in range(len(points)):
            found = _measure(tile, points, c, formula, columns)
            for q in range(c * labels.shape[1], (c + 1) * labels.shape[1]):
                at = item(labels, q) * sums.shape[1] + first
                store(sums, at, fma(found, item(weights, q), load(sums, at, _ROWS)))
