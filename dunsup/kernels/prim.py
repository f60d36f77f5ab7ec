"""The minimum spanning tree of points (Prim 1957), which is their single-linkage tree. O(m² d)."""

import numpy as np

from dunsup.kernels.jit import Array, kernel
from dunsup.kernels.simd import WIDE64, if_less, load, lower, splat, store
from dunsup.kernels.ward import as_columns, squares_from


def spanning_tree(points: Array, factor: Array) -> tuple[Array, Array]:
    """The merges from shortest to longest: (m - 1, 2) a point of each side, and (m - 1,) lengths."""
    m = len(points)
    order, squares = np.empty(m, np.intp), np.empty(m)
    _grow(as_columns(points, factor, np.full(m, np.inf), np.arange(m)), order, squares)
    # In the order that Prim adds them, each cluster's points are side by side.
    steps = np.argsort(squares[1:], kind="stable")
    return np.column_stack([order[steps], order[steps + 1]]), np.sqrt(squares[steps + 1])


@kernel
def _grow(columns: Array, order: Array, squares: Array) -> None:
    """After the coordinates, `columns` has each point's squared gap from the tree, and its number."""
    d, width = len(columns) - 2, columns.shape[1]
    spare, a = np.zeros(WIDE64), 0
    for step in range(len(order)):
        order[step], squares[step] = columns[d + 1, a], columns[d, a]
        m = len(order) - step - 1  # the points outside the tree stay side by side
        for j in range(d + 2):
            columns[j, a], columns[j, m] = columns[j, m], columns[j, a]
        columns[d, m] = np.nan
        best = number = where = splat(np.inf, WIDE64)
        for first in range(0, m, WIDE64):
            at = d * width + first
            gap = lower(squares_from(columns, d, m, first), load(columns, at, WIDE64))
            store(columns, at, gap)
            best = lower(gap, best)
        store(spare, 0, best)
        least = spare.min()
        for first in range(0, m, WIDE64):  # of equally near points, the first in the input goes in
            gap = load(columns, d * width + first, WIDE64)
            own = load(columns, (d + 1) * width + first, WIDE64)
            own = if_less(least, lower(gap, np.inf), np.inf, own)
            where, number = if_less(own, number, first, where), lower(own, number)
        store(spare, 0, number)
        lane = int(spare.argmin())
        store(spare, 0, where)
        a = int(spare[lane]) + lane if m else 0
