"""Weighted ranks and quantiles, O(n d log n), and histograms, O(n d), column by column."""

from collections.abc import Sequence

import numpy as np

from dunsup.kernels.columns import row_major
from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.simd import lanes_below, load, lowest_bit


def mid_ranks(rows: Array, weights: Array) -> Array:
    """(n, d) the weight below each value in its column, and half of the weight that ties with it."""
    columns = np.array(rows.T, float, order="C")
    _replace(columns, columns.argsort(), frozen(weights))
    return row_major(columns.T)


def quantiles(
    rows: Array,
    weights: Array,
    levels: Sequence[float],
    groups: Array | None = None,
    count: int = 1,
) -> Array:
    """(levels, count + 1, d) R's default quantiles of each group, and then of all the rows.

    A weight counts as repeats of its row, and NaN is skipped.
    """
    groups = np.zeros(len(rows), np.intp) if groups is None else groups.astype(np.intp)
    columns = np.array(rows.T, float, order="C")
    found = np.empty((len(levels), count + 1, rows.shape[1]))
    orders = columns.argsort()
    for level, result in zip(levels, found, strict=True):
        _quantiles(columns, orders, frozen(weights), groups, float(level), result)
    return found


def bin_weights(rows: Array, weights: Array, columns: Array, edges: Array) -> Array:
    """(columns, e + 3) the weight in each bin of e <= 16 rising edges, and last that of NaN.

    A tie at the lowest edge, such as a spike of zeros, is apart from what lies below.
    """
    padded, counts = np.full((len(edges), 16), np.inf), np.zeros((len(edges), edges.shape[1] + 3))
    padded[:, : edges.shape[1]] = edges.astype(rows.dtype)
    _count(frozen(rows), frozen(weights), frozen(columns), padded, counts)
    return counts


@kernel
def _count(rows: Array, weights: Array, columns: Array, edges: Array, counts: Array) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            x = np.float64(rows[i, np.uint64(columns[j])])
            below = lanes_below(load(edges, 16 * j, 8), x)
            below |= lanes_below(load(edges, 16 * j + 8, 8), x) << 8
            place = lowest_bit(~below) + (x >= edges[j, 0]) if x == x else counts.shape[1] - 1
            counts[j, np.uint64(place)] += weights[i]


@kernel
def _replace(columns: Array, orders: Array, weights: Array) -> None:
    d, n = columns.shape
    for j in range(d):
        first, below, tied = 0, 0.0, 0.0
        for i in range(n):
            tied += weights[orders[j, i]]
            if i + 1 == n or columns[j, orders[j, i + 1]] != columns[j, orders[j, i]]:
                for each in range(first, i + 1):
                    columns[j, orders[j, each]] = below + tied / 2
                first, below, tied = i + 1, below + tied, 0.0


@kernel
def _quantiles(
    columns: Array, orders: Array, weights: Array, groups: Array, level: float, result: Array
) -> None:
    (d, n), whole = columns.shape, len(result) - 1
    for j in range(d):
        state = np.zeros((whole + 1, 6))
        rows, mass, reached, rank = state[:, 0], state[:, 1], state[:, 2], state[:, 3]
        below, above = state[:, 4], state[:, 5]
        for i in range(n):
            for group in (groups[i], whole):
                if not np.isnan(columns[j, i]):
                    rows[group], mass[group] = rows[group] + 1, mass[group] + weights[i]
        for group in range(whole + 1):  # weights can be shares, and not repeats
            rank[group] = (max(rows[group], mass[group]) - 1) * level
            mass[group] = max(1.0, rows[group] / mass[group])
        for i in orders[j, : int(rows[whole])]:
            for group in (groups[i], whole):
                if reached[group] <= np.floor(rank[group]) + 1:
                    above[group] = columns[j, i]
                    if reached[group] <= np.floor(rank[group]):
                        below[group] = columns[j, i]
                    reached[group] += weights[i] * mass[group]
        for group in range(whole + 1):
            found = below[group] + (above[group] - below[group]) * (rank[group] % 1)
            result[group, j] = found if rows[group] else np.nan
