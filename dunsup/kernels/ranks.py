"""Weighted ranks, column by column. O(n d log n)."""

import numpy as np

from dunsup.kernels.columns import row_major
from dunsup.kernels.jit import Array, frozen, kernel


def mid_ranks(rows: Array, weights: Array) -> Array:
    """(n, d) the weight below each value in its column, and half of the weight that ties with it."""
    columns = np.array(rows.T, float, order="C")
    _replace(columns, columns.argsort(), frozen(weights))
    return row_major(columns.T)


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
