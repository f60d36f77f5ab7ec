"""Distances from sparse rows: to dense centres, and to other sparse rows."""

from typing import Any

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.memory import aligned, pooled
from dunsup.kernels.simd import fma, if_less, item, least, load, lower, splat, store
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_linear import TABLE_LANES, table_of

#: A difference of sums that is under this share of them is rounding.
_ROUNDING = 1e-14
#: The metrics that add up a term for each column, or are a function of such a sum.
SPARSE_METRICS = ("euclidean", "manhattan", "cosine", "binary", "hamming")
_PRODUCT, _MAGNITUDE, _DIFFERENCE = range(3)


class SparseCenters:
    """(k, d) centres, laid out for sparse rows. Column j counts `factor[j]` times over."""

    def __init__(self, centers: Array, factor: Array) -> None:
        self._centers, self._scale, self._table = centers, frozen(factor**2), table_of(centers)
        self._norms: tuple[bytes | None, Array] = None, np.empty(0)

    def _search(self, rows: SparseRows, matrix: Array) -> tuple[Array, Array]:
        (pattern, norms), full = self._norms, np.flatnonzero(rows.is_full).tobytes()
        if pattern != full:
            norms = np.zeros(self._table.shape[1])
            _norms(self._table, self._scale * ~rows.is_full, norms)
            norms[len(self._centers) :] = np.inf
            self._norms = full, norms
        labels, squares = np.empty(len(rows), np.int32), np.empty(len(rows))
        _nearest(
            *rows.arrays, rows.is_full, self._scale, self._table, norms, labels, squares, matrix
        )
        return labels, squares

    def squares(self, rows: SparseRows) -> tuple[Array, Array]:
        """(n,) labels, and (n,) squared distances to those centres."""
        return self._search(rows, np.empty((0, 0)))

    def distances(self, rows: SparseRows) -> Array:
        """(n, k)."""
        self._search(rows, matrix := pooled((len(rows), self._table.shape[1])))
        return np.sqrt(matrix[:, : len(self._centers)].clip(0))

    def sums(self, rows: SparseRows, weights: Array) -> tuple[Array, Array]:
        """As `nearest_sums`."""
        (labels, squares), sums = self.squares(rows), aligned((len(self._centers), rows.width + 2))
        _sums(*rows.arrays, frozen(weights), rows.is_full, labels, squares, self._centers, sums)
        return labels, sums


def sparse_between(name: str, factor: Array, rows: SparseRows, points: SparseRows) -> Array:
    """(n, m) dissimilarities, from the entries that two rows share and each row's own sum."""
    origin = np.zeros(rows.width)
    if name in ("euclidean", "manhattan") and len(points):
        origin = rows.is_full * points.is_full * points[:1].csr.toarray()[0].astype(float)
    rows, points = (
        r.with_data((r.data - origin[r.columns]) * factor[r.columns]) for r in (rows, points)
    )
    if name == "binary":
        rows, points = (r.with_data((r.data != 0) * 1.0) for r in (rows, points))
    kind = {"manhattan": _MAGNITUDE, "hamming": _DIFFERENCE}.get(name, _PRODUCT)
    term: Any = [np.square, np.abs, lambda data: data != 0][kind]
    own, other = (r.row_sums(term(r.data)) for r in (rows, points))
    by_column, shared = SparseRows.of(points.csr.T), aligned((len(rows), len(points)))
    _shared(*rows.arrays, *by_column.arrays, kind, shared)
    if name == "cosine":  # a row of zeros is at 1 from the rest, and at 0 from its like
        shared /= np.sqrt(np.where(own > 0, own, 1))[:, None] * np.sqrt(
            np.where(other > 0, other, 1)
        )
        shared[np.ix_(own == 0, other == 0)] = 1
        return np.where(shared < 1 - _ROUNDING, 1 - shared, 0.0)
    both = own[:, None] + other
    gaps = both - 2 * shared
    gaps[gaps <= _ROUNDING * both] = 0
    if name == "binary":
        return np.asarray(gaps / np.maximum(both - shared, 1))
    return np.sqrt(gaps, out=gaps) if name == "euclidean" else gaps


@kernel
def _norms(table: Array, scale: Array, norms: Array) -> None:
    for j in range(len(table)):
        for c in range(len(norms)):
            norms[c] += table[j, c] * table[j, c] * scale[j]


@kernel
def _nearest(
    starts: Array,
    columns: Array,
    data: Array,
    is_full: Array,
    scale: Array,
    table: Array,
    norms: Array,
    labels: Array,
    squares: Array,
    matrix: Array,
) -> None:
    width, lanes = table.shape[1], np.arange(TABLE_LANES) * 1.0
    for i in range(len(labels)):
        best, where, own = splat(np.inf, TABLE_LANES), splat(0.0, TABLE_LANES), 0.0
        for c in range(0, width, TABLE_LANES):
            sums, own = load(norms, c, TABLE_LANES), 0.0
            for e in range(item(starts, i), item(starts, i + 1)):
                j, x = np.uint64(item(columns, e)), np.float64(item(data, e))
                line = load(table, np.int64(j) * width + c, TABLE_LANES)
                if is_full[j]:
                    sums = fma((line - x) * scale[j], line - x, sums)
                else:
                    sums, own = fma(line, -2 * x * scale[j], sums), own + x * x * scale[j]
            where, best = (
                if_less(sums, best, load(lanes, 0, TABLE_LANES) + c, where),
                lower(sums, best),
            )
            if len(matrix):
                store(matrix, i * width + c, sums + own)
        lowest = least(best)
        labels[i] = least(if_less(lowest, best, np.inf, where))
        squares[i] = lowest + own if lowest + own > _ROUNDING * own else 0.0


@kernel
def _sums(
    starts: Array,
    columns: Array,
    data: Array,
    weights: Array,
    is_full: Array,
    labels: Array,
    squares: Array,
    centers: Array,
    sums: Array,
) -> None:
    k, d = centers.shape
    for i in range(len(labels)):
        c, weight = np.uint64(labels[i]), weights[i]
        for e in range(starts[i], starts[i + 1]):
            j = np.uint64(item(columns, e))
            sums[c, j] += weight * (item(data, e) - (centers[c, j] if is_full[j] else 0.0))
        sums[c, d] += weight * squares[i]
        sums[c, d + 1] += weight
    for cluster in range(k):
        own, center, weight = sums[cluster], centers[cluster], sums[cluster, d + 1]
        for column in range(d):
            own[column] -= 0.0 if is_full[column] else weight * center[column]


@kernel
def _shared(
    starts: Array,
    columns: Array,
    data: Array,
    firsts: Array,
    points: Array,
    values: Array,
    kind: int,
    shared: Array,
) -> None:
    """Half of what each pair's shared entries take off the sum of the two rows' own terms."""
    for i in range(len(shared)):
        for e in range(starts[i], starts[i + 1]):
            x, j = data[e], columns[e]
            for at in range(firsts[j], firsts[j + 1]):
                y, p = item(values, at), np.uint64(item(points, at))
                if kind == _PRODUCT:
                    shared[i, p] += x * y
                elif x * y > 0 and kind == _MAGNITUDE:
                    shared[i, p] += min(abs(x), abs(y))
                elif x != 0 and y != 0 and kind == _DIFFERENCE:
                    shared[i, p] += 1.0 if x == y else 0.5
