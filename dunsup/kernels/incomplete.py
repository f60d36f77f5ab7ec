"""The E-step for rows with holes or categories. O(n k (d² + m³)) for m holes, or O(n k d) if diagonal.

Every row can have its own pattern, so a vector spans components and not rows. A hole is filled by
its conditional mean, and adds its conditional covariance (Ghahramani and Jordan 1994). Gaps are
scaled so that each precision matrix has a unit diagonal, which keeps its pivots in range.
"""

import math
from typing import NamedTuple

import numpy as np

from dunsup.kernels.elementary import exp, log
from dunsup.kernels.gaussian import LIKELIHOOD, MOMENTS, SIZE, UNCERTAINTY, WEIGHT
from dunsup.kernels.jit import Array, frozen, helper, kernel
from dunsup.kernels.memory import aligned
from dunsup.kernels.simd import (
    LANES,
    Vec,
    fma,
    higher,
    if_less,
    item,
    least,
    load,
    lower,
    or_zero,
    splat,
    store,
    total,
)
from dunsup.kernels.tiles import aligned_zeros

#: Within so many rows, those with as many holes go one after another, so that branches are foreseen.
_CHUNK = 1024
#: A pivot is at least this, and so many of them multiply without underflow.
_LEAST_PIVOT, _PIVOTS = 1e-15, 16
#: The rows of a tile, unless its scratch space would pass this many floats.
_TILE, _TILE_FLOATS = 16, 4096
#: No row is less likely than this, which is still above the lanes that hold no component.
_LEAST_SCORE = -1e299
_NOTHING = np.empty((0, 0))


class Packed(NamedTuple):
    """A mixture, in groups of as many components as a vector has lanes. That is the last axis."""

    numeric: Array  # (d,) the columns that are numbers
    coded: Array  # (q,) and those that are level numbers
    starts: Array  # (q + 1,) of each one's levels
    frame: Array  # (2, d) shift and factor
    constants: Array  # (groups, lanes)
    means: Array  # (groups, d, lanes)
    scales: Array  # (groups, d, lanes)
    peaks: Array  # (groups, d, lanes) each column's part of the constant
    precisions: Array  # (groups, d * d or 0, lanes)
    tables: Array  # (groups, levels, lanes) log probabilities


def _grouped(values: Array, fill: float = 0.0) -> Array:
    flat = values.reshape(len(values), -1)
    groups = -(-len(flat) // LANES)
    whole, result = (
        np.full((groups * LANES, flat.shape[1]), fill),
        aligned((groups, flat.shape[1], LANES)),
    )
    whole[: len(flat)] = flat
    result[:] = whole.reshape(groups, LANES, -1).transpose(0, 2, 1) if flat.size else 0
    return frozen(result)


def packed(
    levels: Array, frame: Array, constants: Array, means: Array, roots: Array, tables: Array
) -> Packed:
    """From the arrays that `expect` takes, the count of `levels` in each column (0 for a number), and probabilities."""
    (k, d, m), coded = roots.shape, np.flatnonzero(levels)
    precisions = roots.transpose(0, 2, 1) @ roots if m > 1 else np.empty((k, 0, 0))
    scales = np.sqrt(precisions.diagonal(axis1=1, axis2=2)) if m > 1 else roots[:, :, 0]
    if m > 1:
        precisions /= scales[:, :, None] * scales[:, None, :]
    peaks = np.log(scales) - math.log(2 * math.pi) / 2
    columns = (
        np.flatnonzero(levels == 0),
        coded,
        np.cumsum([0, *levels[coded]]),
        frame[:, :d].copy(),
    )
    rest = (_grouped(a) for a in (means, scales, peaks, precisions, np.log(tables)))
    return Packed(*columns, _grouped(constants, -1e300), *rest)


def incomplete_sums(rows: Array, weights: Array, model: Packed, k: int) -> Array:
    """The sums of `expect`, followed by the weight of each level."""
    (groups, d, _), levels = model.means.shape, model.tables.shape[1]
    m = d if model.precisions.size else 1
    found = aligned((groups, MOMENTS + d + d * m + levels, LANES))
    _expect(frozen(rows), frozen(weights), model, found, _NOTHING, _NOTHING)
    sums = found.transpose(0, 2, 1).reshape(groups * LANES, -1)[:k].copy()
    back = 1 / model.scales.transpose(0, 2, 1).reshape(groups * LANES, d)[:k]
    sums[:, MOMENTS : MOMENTS + d] *= back
    second = sums[:, MOMENTS + d : MOMENTS + d + d * m].reshape(k, d, m)
    if m > 1:
        second = second + np.tril(second, -1).transpose(0, 2, 1)
    second = second * back[:, :, None] * (back[:, None, :] if m > 1 else back[:, :, None])
    sums[:, MOMENTS + d : MOMENTS + d + d * m] = second.reshape(k, -1)
    return sums


def incomplete_results(rows: Array, model: Packed, results: Array) -> None:
    """Fill the `results` of `expect`."""
    _expect(frozen(rows), frozen(np.empty(0)), model, np.empty((0, 0, 0)), results, _NOTHING)


def completed(rows: Array, model: Packed) -> Array:
    """(n, d) numbers, with each hole's conditional expectation, in the mixture's own space."""
    result = np.zeros((len(rows), len(model.numeric)))
    _expect(frozen(rows), frozen(np.empty(0)), model, np.empty((0, 0, 0)), _NOTHING, result)
    return result


@helper
def _get(array: Array, at: int) -> Vec:
    return load(array, at * LANES, LANES)


@helper
def _set(array: Array, at: int, value: Vec) -> None:
    store(array, at * LANES, value)


@helper
def _add(array: Array, at: int, value: Vec) -> None:
    _set(array, at, _get(array, at) + value)


@helper
def _invert(matrix: Array, at: int, m: int) -> Vec:
    """Gauss and Jordan's inverse, in place, of the (m, m) matrix from `at`. Returns its log determinant."""
    logs, product = splat(0.0, LANES), splat(1.0, LANES)
    for p in range(m):
        pivot = higher(_get(matrix, at + p * m + p), _LEAST_PIVOT)
        product, inverse = product * pivot, 1.0 / pivot
        if p % _PIVOTS == _PIVOTS - 1:
            logs, product = logs + log(product), splat(1.0, LANES)
        _set(matrix, at + p * m + p, splat(1.0, LANES))
        for b in range(m):
            _set(matrix, at + p * m + b, _get(matrix, at + p * m + b) * inverse)
        for a in range(m):
            if a != p:
                times = 0.0 - _get(matrix, at + a * m + p)
                _set(matrix, at + a * m + p, splat(0.0, LANES))
                for b in range(m):
                    _set(
                        matrix,
                        at + a * m + b,
                        fma(times, _get(matrix, at + p * m + b), _get(matrix, at + a * m + b)),
                    )
    return logs + log(product)


@helper
def _correlated(
    precisions: Array,
    g: int,
    own: int,
    d: int,
    holes: Array,
    at: int,
    m: int,
    gaps: Array,
    inverses: Array,
    pulls: Array,
) -> Vec:
    """Fill the gaps and conditional covariance of the m holes from `at`. Returns what correlations add to the score."""
    cross, first, inverse = splat(0.0, LANES), g * d * d, own * d * d
    for a in range(1, d):
        line = splat(0.0, LANES)
        for b in range(a):
            line = fma(_get(precisions, first + a * d + b), _get(gaps, own * d + b), line)
        cross = fma(line, _get(gaps, own * d + a), cross)
    if m == 0:
        return 0.0 - cross
    for a in range(m):
        line, row = splat(0.0, LANES), first + item(holes, at + a) * d
        for b in range(d):
            line = fma(_get(precisions, row + b), _get(gaps, own * d + b), line)
        _set(pulls, a, line)
        for b in range(m):
            _set(inverses, inverse + a * m + b, _get(precisions, row + item(holes, at + b)))
    change = _invert(inverses, inverse, m)
    for a in range(m):
        line = splat(0.0, LANES)
        for b in range(m):
            line = line - _get(inverses, inverse + a * m + b) * _get(pulls, b)
        _set(gaps, own * d + item(holes, at + a), line)
        change = fma(line, _get(pulls, a), change)
    return change * -0.5 - cross


@helper
def _by_holes(rows: Array, first: int, numeric: Array, is_diagonal: bool) -> Array:
    counts = np.zeros(min(_CHUNK, len(rows) - first), np.int64)
    ends, order = np.zeros(len(numeric) + 2, np.int64), np.empty(len(counts), np.int64)
    for i in range(len(counts)):
        for j in range(0 if is_diagonal else len(numeric)):
            counts[i] += np.isnan(item(rows, (first + i) * rows.shape[1] + item(numeric, j)))
        ends[counts[i] + 1] += 1
    for count in range(1, len(ends)):
        ends[count] += ends[count - 1]
    for i in range(len(counts)):
        order[ends[counts[i]]] = first + i
        ends[counts[i]] += 1
    return order


@kernel
def _expect(
    rows: Array, weights: Array, model: Packed, sums: Array, results: Array, filled: Array
) -> None:
    numeric, coded, starts, frame, constants, means, scales, peaks, precisions, tables = model
    (groups, d, _), levels, width, q = means.shape, tables.shape[1], rows.shape[1], len(coded)
    is_diagonal, stride = precisions.size == 0, sums.shape[1]
    # Each step is taken for a tile of rows, whose long chains of arithmetic then overlap.
    tile = max(1, min(_TILE, _TILE_FLOATS // (precisions.size + means.size + 1)))
    gaps, scores = (
        aligned_zeros(tile * means.size, np.float64),
        aligned_zeros(tile * groups * LANES, np.float64),
    )
    inverses, pulls = (
        aligned_zeros(tile * precisions.size, np.float64),
        aligned_zeros(d * LANES, np.float64),
    )
    values, holes, cells = (
        np.empty(d),
        np.empty(tile * d + 1, np.int64),
        np.empty(tile * q + 1, np.int64),
    )
    counts, known, tops, masses, labels = (
        np.empty(tile, np.int64),
        np.empty(tile, np.int64),
        np.empty(_TILE),
        np.ones(_TILE),
        np.empty(_TILE),
    )
    lanes, excesses, likelihood, uncertainty = np.arange(LANES) * 1.0, np.empty(_TILE), 0.0, 0.0
    for first in range(0, len(rows), _CHUNK):
        order = _by_holes(rows, first, numeric, is_diagonal)
        for place in range(0, len(order), tile):
            height = min(tile, len(order) - place)
            for r in range(height):
                i, m, found = item(order, place + r), 0, 0
                for j in range(d):
                    x = (item(rows, i * width + item(numeric, j)) - item(frame, j)) * item(
                        frame, d + j
                    )
                    values[np.uint64(j)], holes[np.uint64(r * d + m)] = x, j
                    m += np.isnan(x)
                for j in range(q):
                    level = item(rows, i * width + item(coded, j))
                    cells[np.uint64(r * q + found)] = item(starts, j) + int(
                        level if level >= 0 else 0
                    )
                    found += level >= 0
                counts[np.uint64(r)], known[np.uint64(r)], lowest = m, found, splat(np.inf, LANES)
                for g in range(groups):
                    score, squares, own = _get(constants, g), splat(0.0, LANES), r * groups + g
                    for j in range(d):
                        gap = or_zero(
                            (item(values, j) - _get(means, g * d + j)) * _get(scales, g * d + j)
                        )
                        squares = fma(gap, gap, squares)
                        _set(gaps, own * d + j, gap)
                    for a in range(m):
                        score = score - _get(peaks, g * d + item(holes, r * d + a))
                    score = fma(squares, -0.5, score)
                    if not is_diagonal:
                        score = score + _correlated(
                            precisions, g, own, d, holes, r * d, m, gaps, inverses, pulls
                        )
                    for j in range(found):
                        score = score + _get(tables, g * levels + item(cells, r * q + j))
                    score = higher(
                        score, lower(_get(constants, g), _LEAST_SCORE)
                    )  # after an overflow too
                    _set(scores, own, score)
                    lowest = lower(0.0 - score, lowest)
                tops[np.uint64(r)] = -least(lowest)
            for r in range(height):
                shares, best = splat(0.0, LANES), splat(np.inf, LANES)
                for g in range(groups):
                    behind = _get(scores, r * groups + g) - item(tops, r)
                    best = lower(if_less(behind, 0.0, np.inf, _get(lanes, 0) + g * LANES), best)
                    _set(scores, r * groups + g, exp(behind))
                    shares = shares + _get(scores, r * groups + g)
                masses[np.uint64(r)], labels[np.uint64(r)] = total(shares), least(best)
            for r in range(_TILE // LANES):
                _set(excesses, r, log(_get(masses, r)))
            for r in range(height):
                i, m, mass, excess = (
                    item(order, place + r),
                    item(counts, r),
                    item(masses, r),
                    item(excesses, r),
                )
                if len(results):
                    results[0, i], results[1, i], results[2, i] = (
                        tops[r] + excess,
                        labels[r],
                        1 / mass,
                    )
                    for c in range(len(results) - 3):
                        results[3 + c, i] = scores[r * groups * LANES + c] / mass
                for g in range(groups if len(filled) else 0):
                    for j in range(d):
                        move = _get(gaps, (r * groups + g) * d + j) / higher(
                            _get(scales, g * d + j), 1e-300
                        )
                        filled[i, j] += (
                            total((_get(means, g * d + j) + move) * _get(scores, r * groups + g))
                            / mass
                        )
                if not len(sums):
                    continue
                weight = item(weights, i)
                likelihood, uncertainty = (
                    likelihood + weight * (item(tops, r) + excess),
                    uncertainty + weight * excess,
                )
                for g in range(groups):
                    own, at = r * groups + g, g * stride
                    share, second = _get(scores, own) * (weight / mass), at + MOMENTS + d
                    away = _get(lanes, 0) + (g * LANES - item(labels, r))
                    _add(sums, at + SIZE, if_less(away * away, 0.5, weight, 0.0))
                    _add(sums, at + WEIGHT, share)
                    for a in range(d):
                        weighted = _get(gaps, own * d + a) * share
                        _add(sums, at + MOMENTS + a, weighted)
                        if is_diagonal:
                            _add(sums, second + a, weighted * _get(gaps, own * d + a))
                        for b in range(0 if is_diagonal else a + 1):
                            _add(sums, second + a * d + b, weighted * _get(gaps, own * d + b))
                    for a in range(m):
                        hole = item(holes, r * d + a)
                        if is_diagonal:
                            _add(sums, second + hole, share)
                        for b in range(0 if is_diagonal else a + 1):
                            _add(
                                sums,
                                second + hole * d + item(holes, r * d + b),
                                share * _get(inverses, own * d * d + a * m + b),
                            )
                    for j in range(item(known, r)):
                        _add(sums, at + stride - levels + item(cells, r * q + j), share)
    if len(sums):
        sums[0, LIKELIHOOD, 0], sums[0, UNCERTAINTY, 0] = likelihood, uncertainty
