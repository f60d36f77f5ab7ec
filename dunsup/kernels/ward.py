"""Ward's tree of weighted points, by the nearest-neighbour chain (Murtagh 1983). O(m² d)."""

import numpy as np

from dunsup.kernels.jit import Array, helper, kernel
from dunsup.kernels.simd import WIDE64, Vec, fma, if_less, item, load, lower, splat, store

#: With this many columns for each point, the points are quicker to merge in their own span.
_WIDE = 16


def as_columns(points: Array, factor: Array, *others: Array) -> Array:
    """A line for each coordinate of (m, d) points, and for each of `others`, padded with NaN."""
    m, d = points.shape
    columns = np.zeros((d + len(others), (m // WIDE64 + 1) * WIDE64 + 8))
    columns[:d, :m] = ((points - points[0]) * factor).T
    columns[d:, :m] = others
    columns[d:, m:] = np.nan
    return columns


@helper
def squares_from(columns: Array, d: int, a: int, first: int) -> Vec:
    """The squared distances from point `a` to the points from `first` on."""
    width, square = columns.shape[1], splat(0.0, WIDE64)
    for j in range(d):
        gap = load(columns, j * width + first, WIDE64) - item(columns, j * width + a)
        square = fma(gap, gap, square)
    return square


def _in_own_span(points: Array, factor: Array) -> Array:
    """(m, m) coordinates with the same distances, to eight digits."""
    used = np.flatnonzero((points != points[0]).any(axis=0))
    gaps = points.take(used, axis=1)
    gaps -= points[0, used]
    gaps *= factor[used]
    values, vectors = np.linalg.eigh(gaps @ gaps.T)
    return np.asarray(vectors * np.sqrt(values.clip(0)))


def ward_merges(points: Array, weights: Array, factor: Array) -> tuple[Array, Array]:
    """The merges from cheapest to dearest: (m - 1, 2) a point of each side, and (m - 1,) costs.

    A cost is the rise in the sum of squares. Each second point stands for no later cluster.
    """
    m, columns = len(points), as_columns(points, factor, 1 / weights)
    pairs, costs = np.empty((m - 1, 2), np.intp), np.empty(m - 1)
    _chain(
        columns, np.arange(m), np.arange(WIDE64, dtype=float), np.empty(2 * WIDE64), pairs, costs
    )
    order = np.argsort(costs, kind="stable")
    return pairs[order], costs[order]


def center_merges(centers: Array, weights: Array, factor: Array) -> tuple[Array, Array]:
    """The same for a seeding, in which eight digits are enough."""
    if centers.shape[1] > _WIDE * len(centers):
        centers, factor = _in_own_span(centers, factor), np.ones(len(centers))
    return ward_merges(centers, weights, factor)


def ward_merge(centers: Array, weights: Array, factor: Array, k: int) -> Array:
    """(k, d) what is left of (m, d) centres after the merges that raise the inertia least."""
    if len(centers) <= k:
        return centers
    pairs, _ = center_merges(centers, weights, factor)
    return merged(centers.copy(), weights.copy(), pairs[: len(centers) - k])


def merged(centers: Array, weights: Array, pairs: Array) -> Array:
    """The centres that these merges leave. It changes `centers` and `weights`."""
    _absorb(centers, weights, pairs)
    return centers[weights > 0]


@kernel
def _absorb(centers: Array, weights: Array, pairs: Array) -> None:
    for step in range(len(pairs)):
        a, b = pairs[step, 0], pairs[step, 1]
        weights[a] += weights[b]
        for j in range(centers.shape[1]):
            centers[a, j] += (centers[b, j] - centers[a, j]) * (weights[b] / weights[a])
        weights[b] = 0.0


@helper
def _cheapest(
    columns: Array, m: int, a: int, before: int, lanes: Array, spare: Array
) -> tuple[int, float]:
    """The cheapest partner of `a` among the first m. A tie goes to `before`, so chains end."""
    d, width = len(columns) - 1, columns.shape[1]
    own, columns[d, a] = columns[d, a], np.nan
    best, where, previous = splat(np.inf, WIDE64), splat(0.0, WIDE64), np.inf
    for first in range(0, m, WIDE64):
        cost = squares_from(columns, d, a, first) / (load(columns, d * width + first, WIDE64) + own)
        where, best = if_less(cost, best, load(lanes, 0, WIDE64) + first, where), lower(cost, best)
        if first <= before < first + WIDE64:
            store(spare, 0, cost)
            previous = spare[before - first]
    columns[d, a] = own
    store(spare, 0, best)
    store(spare, WIDE64, where)
    partner, least = before if before >= 0 else int(a == 0), previous
    for lane in range(WIDE64):
        if spare[lane] < least:
            partner, least = int(spare[WIDE64 + lane]), spare[lane]
    return partner, least


@kernel
def _chain(
    columns: Array, names: Array, lanes: Array, spare: Array, pairs: Array, costs: Array
) -> None:
    d, m = len(columns) - 1, len(names)
    chain, floors, length = np.zeros(m + 1, np.intp), np.zeros(m), 0
    for step in range(len(costs)):
        if length == 0:
            chain[0], length = 0, 1
        while True:
            a, before = chain[length - 1], chain[length - 2] if length > 1 else -1
            b, cost = _cheapest(columns, m, a, before, lanes, spare)
            for link in range(length - 2):  # rounding can close a longer loop
                b = before if chain[link] == b else b
            if b == before:
                break
            chain[length], length = b, length + 1
        a, b, length = min(a, b), max(a, b), length - 2
        # Rounding must not sort a merge before those that it is made of.
        costs[step] = floors[names[a]] = max(cost, floors[names[a]], floors[names[b]])
        pairs[step, 0], pairs[step, 1] = names[a], names[b]
        share = columns[d, a] / (columns[d, a] + columns[d, b])
        for j in range(d):
            columns[j, a] += (columns[j, b] - columns[j, a]) * share
        columns[d, a] = columns[d, b] * share
        m -= 1  # the last point fills the hole, so that the live ones stay side by side
        for j in range(d + 1):
            columns[j, b] = columns[j, m]
        names[b], columns[d, m] = names[m], np.nan
        for link in range(length):
            chain[link] = b if chain[link] == m else chain[link]
