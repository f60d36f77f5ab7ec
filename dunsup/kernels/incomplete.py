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
    splat,
    store,
    total,
)
from dunsup.kernels.tiles import aligned_zeros

#: Within so many rows, those with as many holes go one after another, so that branches are foreseen.
_CHUNK = 1024
#: A pivot is at least this, and so many of them multiply without underflow.
_LEAST_PIVOT, _PIVOTS = 1e-15, 16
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
    return Packed(*columns, _grouped(constants, -1e300), *rest)  # type: ignore[call-arg]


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
    d: int,
    holes: Array,
    m: int,
    gaps: Array,
    inverses: Array,
    pulls: Array,
) -> Vec:
    """Fill the holes' gaps and conditional covariance. Returns what the correlations add to the score."""
    cross, first = splat(0.0, LANES), g * d * d
    for a in range(1, d):
        line = splat(0.0, LANES)
        for b in range(a):
            line = fma(_get(precisions, first + a * d + b), _get(gaps, g * d + b), line)
        cross = fma(line, _get(gaps, g * d + a), cross)
    if m == 0:
        return 0.0 - cross
    for a in range(m):
        line, row = splat(0.0, LANES), first + item(holes, a) * d
        for b in range(d):
            line = fma(_get(precisions, row + b), _get(gaps, g * d + b), line)
        _set(pulls, a, line)
        for b in range(m):
            _set(inverses, first + a * m + b, _get(precisions, row + item(holes, b)))
    change = _invert(inverses, first, m)
    for a in range(m):
        line = splat(0.0, LANES)
        for b in range(m):
            line = line - _get(inverses, first + a * m + b) * _get(pulls, b)
        _set(gaps, g * d + item(holes, a), line)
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
    (groups, d, _), levels, width = means.shape, tables.shape[1], rows.shape[1]
    is_diagonal, stride = precisions.size == 0, sums.shape[1]
    gaps, scores = (
        aligned_zeros(groups * d * LANES, np.float64),
        aligned_zeros(groups * LANES, np.float64),
    )
    inverses, pulls = (
        aligned_zeros(precisions.size, np.float64),
        aligned_zeros(d * LANES, np.float64),
    )
    values, holes, cells = (
        np.empty(d),
        np.empty(d + 1, np.int64),
        np.empty(len(coded) + 1, np.int64),
    )
    lanes, likelihood, uncertainty = np.arange(LANES) * 1.0, 0.0, 0.0
    for first in range(0, len(rows), _CHUNK):
        order = _by_holes(rows, first, numeric, is_diagonal)
        for place in range(len(order)):
            i, m, known = item(order, place), 0, 0
            for j in range(d):
                x = (item(rows, i * width + item(numeric, j)) - item(frame, j)) * item(frame, d + j)
                values[np.uint64(j)], holes[np.uint64(m)] = x, j
                m += np.isnan(x)
            for j in range(len(coded)):
                level = item(rows, i * width + item(coded, j))
                cells[np.uint64(known)] = item(starts, j) + int(level if level >= 0 else 0)
                known += level >= 0
            lowest = splat(np.inf, LANES)
            for g in range(groups):
                score, squares = _get(constants, g), splat(0.0, LANES)
                for j in range(d):
                    gap = (item(values, j) - _get(means, g * d + j)) * _get(scales, g * d + j)
                    score = if_less(-np.inf, gap, score, score - _get(peaks, g * d + j))
                    gap = lower(higher(if_less(-np.inf, gap, gap, 0.0), -1e100), 1e100)
                    squares = fma(gap, gap, squares)
                    _set(gaps, g * d + j, gap)
                score = fma(squares, -0.5, score)
                if not is_diagonal:
                    score = score + _correlated(precisions, g, d, holes, m, gaps, inverses, pulls)
                for j in range(known):
                    score = score + _get(tables, g * levels + item(cells, j))
                _set(scores, g, score)
                lowest = lower(0.0 - score, lowest)
            top, masses, labels = -least(lowest), splat(0.0, LANES), splat(np.inf, LANES)
            for g in range(groups):
                labels = lower(
                    if_less(_get(scores, g), top, np.inf, _get(lanes, 0) + g * LANES), labels
                )
                _set(scores, g, exp(_get(scores, g) - top))
                masses = masses + _get(scores, g)
            mass, label = total(masses), int(least(labels))
            excess = math.log(mass)
            if len(results):
                results[0, i], results[1, i], results[2, i] = top + excess, label, 1 / mass
                for c in range(len(results) - 3):
                    results[3 + c, i] = scores[c] / mass
            for g in range(groups if len(filled) else 0):
                for j in range(d):
                    own = _get(means, g * d + j) + _get(gaps, g * d + j) / higher(
                        _get(scales, g * d + j), 1e-300
                    )
                    filled[i, j] += total(own * _get(scores, g)) / mass
            if not len(sums):
                continue
            weight = item(weights, i)
            likelihood, uncertainty = (
                likelihood + weight * (top + excess),
                uncertainty + weight * excess,
            )
            for g in range(groups):
                share, at = _get(scores, g) * (weight / mass), g * stride
                away = _get(lanes, 0) + (g * LANES - label)
                _set(
                    sums, at + SIZE, _get(sums, at + SIZE) + if_less(away * away, 0.5, weight, 0.0)
                )
                _set(sums, at + WEIGHT, _get(sums, at + WEIGHT) + share)
                second = at + MOMENTS + d
                for a in range(d):
                    gap = _get(gaps, g * d + a)
                    weighted = gap * share
                    _set(sums, at + MOMENTS + a, _get(sums, at + MOMENTS + a) + weighted)
                    if is_diagonal:
                        unknown = share * np.isnan(item(values, a))
                        _set(sums, second + a, _get(sums, second + a) + fma(weighted, gap, unknown))
                    for b in range(0 if is_diagonal else a + 1):
                        cell = second + a * d + b
                        _set(sums, cell, fma(weighted, _get(gaps, g * d + b), _get(sums, cell)))
                for a in range(0 if is_diagonal else m):
                    for b in range(a + 1):
                        cell = second + item(holes, a) * d + item(holes, b)
                        _set(
                            sums,
                            cell,
                            fma(share, _get(inverses, g * d * d + a * m + b), _get(sums, cell)),
                        )
                for j in range(known):
                    cell = at + stride - levels + item(cells, j)
                    _set(sums, cell, _get(sums, cell) + share)
    if len(sums):
        sums[0, LIKELIHOOD, 0], sums[0, UNCERTAINTY, 0] = likelihood, uncertainty
