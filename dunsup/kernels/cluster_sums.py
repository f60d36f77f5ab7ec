"""Each cluster's weighted sums of `row - centre` and of its square, in float64.

Centres are padded to whole octets, with -1 in the first spare lane. Rows read as 0 there, so that
lane's sum is the cluster's weight. The sums alternate: an octet of gaps, then one of their squares.
"""

import numpy as np

from dunsup.kernels.jit import Array, helper
from dunsup.kernels.simd import fma, item, load, load_octet, or_zero, splat, store
from dunsup.kernels.tiles import aligned_zeros

#: With up to this many clusters, neighbouring rows often share one, and would wait on its counter.
_FEW_CLUSTERS = 8


@helper
def new_sums(k: int, width: int) -> Array:
    """Zeros for k centres of this padded width."""
    return aligned_zeros(2 * k * width, np.float64)


@helper
def _sort_by_label(labels: Array, first: int, last: int, k: int, members: Array) -> Array:
    """A counting sort of rows `first` to `last` into `members`. Returns where each cluster ends."""
    ways = 4 if k <= _FEW_CLUSTERS else 1  # counters for each cluster, at which rows take turns
    ends = np.zeros(ways * k + 1, np.int64)
    for i in range(first, last):  # an unsigned index is not tested for being negative
        ends[np.uint64(item(labels, i) * ways + (i & ways - 1) + 1)] += 1
    for c in range(1, len(ends)):
        ends[c] += ends[c - 1]
    for i in range(first, last):
        counter = np.uint64(item(labels, i) * ways + (i & ways - 1))
        members[np.uint64(ends[counter])] = i
        ends[counter] += 1
    return ends[ways - 1 : ways * k : ways]


@helper
def add_rows(
    rows: Array,
    weights: Array,
    labels: Array,
    first: int,
    last: int,
    centers: Array,
    k: int,
    members: Array,
    sums: Array,
) -> None:
    """Add rows `first` to `last`. `members` is scratch space for as many.

    It takes one cluster at a time, so that its sums stay in registers, and two rows at once.
    """
    ends = _sort_by_label(labels, first, last, k, members)
    d, width, low = rows.shape[1], len(centers) // k, 0
    for c in range(k):
        high = ends[c]
        for j in range(0, width if high > low else 0, 8):
            center, at = load(centers, c * width + j, 8), 2 * (c * width + j)
            gaps, squares = load(sums, at, 8), load(sums, at + 8, 8)
            other_gaps = other_squares = splat(0.0, 8)
            for m in range(low, high, 2):
                i, other = item(members, m), item(members, min(m + 1, high - 1))
                gap = or_zero(load_octet(rows, i * d + j, d - j) - center)
                weighted = gap * item(weights, i)
                gaps, squares = gaps + weighted, fma(weighted, gap, squares)
                gap = or_zero(load_octet(rows, other * d + j, d - j) - center)
                weighted = gap * (item(weights, other) if m + 1 < high else 0.0)
                other_gaps, other_squares = other_gaps + weighted, fma(weighted, gap, other_squares)
            store(sums, at, gaps + other_gaps)
            store(sums, at + 8, squares + other_squares)
        low = high


@helper
def unpack_sums(sums: Array, factor: Array, k: int, d: int, result: Array) -> None:
    """Fill the flat (k, d + 2) `result`: the gaps, their scaled sum of squares, and the weight."""
    for c in range(k):
        row = c * (d + 2)
        for j in range(d + 1):
            at = 2 * (c * len(factor) + j // 8 * 8) + j % 8
            if j < d:
                result[row + j] = sums[at]
                result[row + d] += sums[at + 8] * factor[j] * factor[j]
            else:
                result[row + d + 1] = sums[at]
