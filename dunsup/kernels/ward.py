"""Greedy merging of weighted centres by Ward's criterion. About O(m² d)."""

import numpy as np

from dunsup.kernels.jit import Array, helper, kernel
from dunsup.kernels.simd import WIDE64, fma, item, load, splat, store


def ward_merge(centers: Array, weights: Array, factor: Array, k: int) -> Array:
    """(k, d) what is left of (m, d) centres after the merges that raise the inertia least."""
    m, d = centers.shape
    columns = np.zeros((d, -(-m // WIDE64) * WIDE64))
    columns[:, :m] = centers.T
    weights = weights.copy()
    _merge(columns, weights, factor * factor, k, np.empty(columns.shape[1]))
    return np.ascontiguousarray(columns[:, :m].T[weights > 0])


@helper
def _cheapest(
    columns: Array, weights: Array, scale: Array, a: int, squares: Array
) -> tuple[int, float]:
    d, width = columns.shape
    for first in range(0, width, WIDE64):
        square = splat(0.0, WIDE64)
        for j in range(d):
            gap = load(columns, j * width + first, WIDE64) - item(columns, j * width + a)
            square = fma(gap * item(scale, j), gap, square)
        store(squares, first, square)
    partner, least = a, np.inf
    for b in range(len(weights)):
        cost = squares[b] * weights[a] * weights[b] / (weights[a] + weights[b])
        if cost < least and b != a and weights[b] > 0:
            partner, least = b, cost
    return partner, least


@kernel
def _merge(columns: Array, weights: Array, scale: Array, k: int, squares: Array) -> None:
    m = len(weights)
    # A merge never makes any other merge cheaper, so a stale cost is a lower bound.
    partners, costs = np.zeros(m, np.int64), np.zeros(m)
    fresh, left = np.zeros(m, np.int64), m
    while left > k:
        a = -1
        for c in range(m):
            if weights[c] > 0 and (a < 0 or costs[c] < costs[a]):
                a = c
        if not fresh[a]:
            partners[a], costs[a] = _cheapest(columns, weights, scale, a, squares)
            fresh[a] = 1
            continue
        b = partners[a]
        for j in range(len(columns)):
            columns[j, a] += (columns[j, b] - columns[j, a]) * (
                weights[b] / (weights[a] + weights[b])
            )
        weights[a], weights[b], left = weights[a] + weights[b], 0.0, left - 1
        for c in range(m):
            if partners[c] == a or partners[c] == b:
                fresh[c] = 0
