"""Column moments by group, skipping NaN. O(n d)."""

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.simd import fma, if_less, item, load, load_octet, magnitude, store
from dunsup.kernels.tiles import whole_octets


def group_moments(rows: Array, weights: Array, groups: Array, count: int) -> Array:
    """(3, count, d): the weight, mean and sum of squared deviations of each group's values."""
    d = rows.shape[1]
    sums = np.zeros((count, whole_octets(d) // 8, 4, 8))
    sums[:, :, 0] = np.nan
    _sums(frozen(rows), frozen(weights), frozen(groups), sums)
    origin, weight, first, second = sums.transpose(2, 0, 1, 3).reshape(4, count, -1)[:, :, :d]
    gap = first / np.maximum(weight, 1e-300)
    return np.array(
        [weight, np.where(weight > 0, origin, 0) + gap, np.maximum(second - first * gap, 0)]
    )


@kernel
def _sums(rows: Array, weights: Array, groups: Array, sums: Array) -> None:
    n, d = rows.shape
    for i in range(n):
        for j in range(0, d, 8):
            at = (item(groups, i) * sums.shape[1] * 8 + j) * 4
            x, origin = load_octet(rows, i * d + j, d - j), load(sums, at, 8)
            # Each group's first value is its origin, so that a large mean costs no digits.
            origin = if_less(magnitude(origin), np.inf, origin, x)
            weight = if_less(magnitude(x), np.inf, item(weights, i), 0.0)
            gap = if_less(0.0, weight, x - origin, 0.0)
            store(sums, at, origin)
            store(sums, at + 8, load(sums, at + 8, 8) + weight)
            store(sums, at + 16, fma(gap, weight, load(sums, at + 16, 8)))
            store(sums, at + 24, fma(gap * weight, gap, load(sums, at + 24, 8)))
