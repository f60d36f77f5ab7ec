"""Trees from a square matrix, by the nearest-neighbour chain (Murtagh 1983). O(n²).

A merge changes a row and a column of the matrix. A column is a cache miss for each entry, so each
row catches up on the merges that it missed only when it is next read.
"""

import numpy as np

from dunsup.kernels.jit import Array, helper, kernel
from dunsup.kernels.simd import WIDE64, item, lanes_below, least, load

#: The linkages in which no merge brings a cluster nearer to a third. Ward's takes squares.
CHAINED = {"complete": 0, "average": 1, "weighted": 2, "ward": 3, "ward.D": 3}
_COMPLETE, _AVERAGE, _WEIGHTED, _WARD = range(4)


@helper
def _joint(rule: int, x: float, y: float, a: float, b: float, own: float, gap: float) -> float:
    """Lance and Williams's update, for a cluster at x and y from two that have the weights a and b."""
    if rule == _COMPLETE:
        return max(x, y)
    if rule == _WARD:
        return ((a + own) * x + (b + own) * y - own * gap) / (a + b + own)
    return a * x + b * y


@helper
def _catch_up(
    row: Array, size: float, rule: int, pairs: Array, facts: Array, start: int, stop: int
) -> None:
    for t in range(start, stop):
        a, b = np.uint64(item(pairs, 2 * t)), np.uint64(item(pairs, 2 * t + 1))
        weights = item(facts, 3 * t), item(facts, 3 * t + 1)
        row[a] = _joint(rule, row[a], row[b], weights[0], weights[1], size, item(facts, 3 * t + 2))
        row[b] = np.inf


@helper
def _nearest(row: Array, before: int) -> int:
    """The first least entry. A tie goes to `before`, so that chains end."""
    n, best, first = len(row), row[before] if before >= 0 else np.inf, len(row)
    whole = n - n % WIDE64
    for at in range(0, whole, WIDE64):
        if lanes_below(load(row, at, WIDE64), best):
            best, first = least(load(row, at, WIDE64)), at
    for at in range(whole, n):
        if row[at] < best:
            best, first = row[at], at
    while first < n and row[first] != best:
        first += 1
    return first if first < n else before


@kernel
def chain_merges(matrix: Array, sizes: Array, rule: int, pairs: Array, heights: Array) -> None:
    """Fill the merges, which a stable sort by height puts in order. It overwrites `matrix` and `sizes`."""
    n = len(matrix)
    facts, floors = np.zeros((n, 3)), np.zeros(n)  # each merge's two weights, and its gap
    known, chain = np.zeros(n, np.intp), np.zeros(n + 1, np.intp)
    is_linked, length, first = np.zeros(n, np.bool_), 0, 0
    for i in range(n):
        matrix[i, i] = np.inf
    for step in range(n - 1):
        if length == 0:
            while sizes[first] == 0:
                first += 1
            chain[0], length, is_linked[first] = first, 1, True
        while True:
            a, before = chain[length - 1], chain[length - 2] if length > 1 else -1
            _catch_up(matrix[a], sizes[a], rule, pairs, facts, known[a], step)
            known[a] = step
            b = _nearest(matrix[a], before)
            if b < 0:  # all that is left is infinitely far
                b = a + 1
                while sizes[b] == 0:
                    b += 1
            if is_linked[b]:  # which rounding can make an earlier link than the last
                break
            chain[length], length, is_linked[b] = b, length + 1, True
        _catch_up(matrix[before], sizes[before], rule, pairs, facts, known[before], step)
        gap, length = matrix[a, before], length - 2
        a, b = max(a, before), min(a, before)
        both = sizes[a] + sizes[b]
        p, q = (sizes[a], sizes[b]) if rule == _WARD else (sizes[a] / both, sizes[b] / both)
        p, q = (0.5, 0.5) if rule == _WEIGHTED else (p, q)
        kept, gone = matrix[a], matrix[b]
        for j in range(n):
            kept[j] = _joint(rule, kept[j], gone[j], p, q, sizes[j], gap)
        pairs[step, 0], pairs[step, 1] = a, b
        facts[step, 0], facts[step, 1], facts[step, 2] = p, q, gap
        # Rounding must not sort a merge before those that it is made of.
        heights[step] = floors[a] = max(gap, floors[a], floors[b])
        sizes[a], sizes[b], known[a], is_linked[a] = both, 0.0, step + 1, False
