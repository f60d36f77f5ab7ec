"""Moments and products of sparse rows, centred implicitly. The time is by entries, not by columns.

Columns that every row has are centred entry by entry, so a large offset there costs no digits.
"""

import numpy as np

from dunsup.kernels.jit import Array, frozen, helper, kernel
from dunsup.kernels.memory import aligned, pooled
from dunsup.kernels.simd import Vec, fma, item, load, splat, store
from dunsup.kernels.sparse import SparseRows

#: A table has a line for each column, in whole vectors of this many values.
TABLE_LANES = 16
#: A Gram matrix wider than this outgrows the cache, and is filled a line at a time, from so many entries.
_CACHED_WIDTH, _CHUNK_ENTRIES = 350, 60_000


def table_of(vectors: Array) -> Array:
    """(d, padded k) from (k, d)."""
    k, d = vectors.shape
    table = pooled((d, -(-k // TABLE_LANES) * TABLE_LANES))
    _transpose(frozen(vectors), table)
    return frozen(table)


def entry_moments(rows: SparseRows, weights: Array) -> Array:
    """(6, d) of each column's entries: their weight, the first, the sums of gaps from that and of
    their squares, the least and the largest."""
    sums = aligned((rows.width, 6))
    _moments(*rows.arrays, frozen(weights), sums)
    return sums.T


def sparse_products(rows: SparseRows, weights: Array, mean: Array, weight: float) -> Array:
    """(d, d) as `centred_products`, where `mean` is that of these rows."""
    origin, gram = mean * rows.is_full, aligned((rows.width, rows.width))
    _gram(*rows.arrays, frozen(weights), origin, gram)
    _finish_gram(gram, mean - origin, weight)
    return gram


def sparse_dot(rows: SparseRows, mean: Array, table: Array, k: int) -> Array:
    """(n, k) `(rows - mean) @ table`."""
    origin, result = mean * rows.is_full, pooled((len(rows), k), rows.dtype)
    _dot(*rows.arrays, origin, (origin - mean) @ table, table, result)
    return result


def sparse_power(
    rows: SparseRows, weights: Array, mean: Array, lines: Array, table: Array
) -> Array:
    """`table` times the scatter matrix about `mean`. Column j has line `lines[j]` of both tables."""
    origin, result = mean * rows.is_full, aligned(table.shape)
    rest = np.bincount(lines, mean - origin, len(table))
    _power(*rows.arrays, frozen(weights), origin, frozen(lines), -rest @ table, rest, table, result)
    return result


@kernel
def _transpose(vectors: Array, table: Array) -> None:
    k, d = vectors.shape
    for first in range(0, d, 32):
        for c in range(table.shape[1]):
            for j in range(first, min(first + 32, d)):
                table[j, c] = vectors[c, j] if c < k else 0.0


@kernel
def _moments(starts: Array, columns: Array, data: Array, weights: Array, sums: Array) -> None:
    for i in range(len(starts) - 1):
        for e in range(starts[i], starts[i + 1]):
            j, x = np.uint64(item(columns, e)), item(data, e)
            if sums[j, 0] == 0:
                sums[j, 1] = sums[j, 4] = sums[j, 5] = x
            gap = x - sums[j, 1]
            sums[j, 0] += weights[i]
            sums[j, 2] += weights[i] * gap
            sums[j, 3] += weights[i] * gap * gap
            sums[j, 4], sums[j, 5] = min(sums[j, 4], x), max(sums[j, 5], x)


@kernel
def _gram(
    starts: Array, columns: Array, data: Array, weights: Array, origin: Array, gram: Array
) -> None:
    n, d = len(starts) - 1, len(gram)
    room, first = _CHUNK_ENTRIES + d, 0
    values, places = np.empty(room), np.empty(room, np.uint16)
    order, owners, counts = (
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        np.empty(d + 1, np.int32),
    )
    while first < n:
        stop, base, counts[:] = first, starts[first], 0
        while stop < n and starts[stop] - base < _CHUNK_ENTRIES:
            for e in range(starts[stop], starts[stop + 1]):
                j = np.uint64(item(columns, e))
                values[e - base], places[e - base] = item(data, e) - origin[j], j
                counts[j + np.uint64(1)] += 1
            stop += 1
        for column in range(d):
            counts[column + 1] += counts[column]
        for i in range(first, stop):
            for e in range(starts[i] - base, starts[i + 1] - base):
                at = counts[places[e]] if d > _CACHED_WIDTH else e
                order[at], owners[at] = e, i
                counts[places[e]] += 1
        for at in range(starts[stop] - base):
            e, i = item(order, at), item(owners, at)
            j, x = item(places, e), item(values, e) * item(weights, i)
            for other in range(e, item(starts, i + 1) - base):
                gram[j, item(places, other)] += x * item(values, other)
        first = stop


@kernel
def _finish_gram(gram: Array, mean: Array, weight: float) -> None:
    d = len(gram)
    for first in range(0, d, 16):
        for j in range(first, d):
            for i in range(first, min(first + 16, j + 1)):
                gram[i, j] = gram[j, i] = gram[i, j] - weight * mean[i] * mean[j]


@helper
def _line(table: Array, line: int, c: int) -> Vec:
    return load(table, line * table.shape[1] + c, TABLE_LANES)


@kernel
def _dot(
    starts: Array,
    columns: Array,
    data: Array,
    origin: Array,
    offset: Array,
    table: Array,
    result: Array,
) -> None:
    found = np.empty(table.shape[1])
    for i in range(len(result)):
        for c in range(0, len(found), TABLE_LANES):
            sums = load(offset, c, TABLE_LANES)
            for e in range(starts[i], starts[i + 1]):
                j = item(columns, e)
                sums = fma(_line(table, j, c), item(data, e) - item(origin, j), sums)
            store(found, c, sums)
        for c in range(result.shape[1]):
            result[i, c] = found[c]


@kernel
def _power(
    starts: Array,
    columns: Array,
    data: Array,
    weights: Array,
    origin: Array,
    lines: Array,
    offset: Array,
    rest: Array,
    table: Array,
    result: Array,
) -> None:
    width = table.shape[1]
    for c in range(0, width, TABLE_LANES):  # a narrow strip of both tables stays in the cache
        whole = splat(0.0, TABLE_LANES)
        for i in range(len(weights)):
            scores = load(offset, c, TABLE_LANES)
            for e in range(item(starts, i), item(starts, i + 1)):
                j = item(columns, e)
                scores = fma(
                    _line(table, item(lines, j), c), item(data, e) - item(origin, j), scores
                )
            scores = scores * item(weights, i)
            whole = whole + scores
            for e in range(item(starts, i), item(starts, i + 1)):
                j = item(columns, e)
                line, x = item(lines, j), item(data, e) - item(origin, j)
                store(result, line * width + c, fma(scores, x, _line(result, line, c)))
        for line in range(len(table)):
            store(result, line * width + c, fma(whole, -rest[line], _line(result, line, c)))
