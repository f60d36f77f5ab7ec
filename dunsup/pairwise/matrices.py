"""Whole dissimilarity matrices, filled on threads, and refused if they cannot fit."""

from typing import Any

import numpy as np

from dunsup.engine.resources import require_memory
from dunsup.engine.threads import in_slabs
from dunsup.kernels import pairwise
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import pooled
from dunsup.metric import FittedMetric

_SLAB = 256
SMALLER_SAMPLE = "Use a smaller sample_size: the other rows are assigned to the sample's clusters."


def check_fits(rows: int, columns: int, cell_bytes: float, alternative: str) -> None:
    """Refuse a matrix before it is allocated."""
    require_memory(
        rows * columns * cell_bytes, f"A {rows:,} by {columns:,} dissimilarity matrix", alternative
    )


def full_matrix(
    fitted_metric: FittedMetric,
    rows: Array,
    points: Array,
    dtype: Any = np.float64,
    empty: float = np.nan,
) -> Array:
    """(n, m) from rows to points."""
    n, m = len(rows), len(points)
    if fitted_metric.name == "precomputed":
        return fitted_metric.between(rows, points).astype(dtype, copy=False)
    if not fitted_metric.has_kernel(rows, points):
        whole = pooled((n, m), dtype)
        in_slabs(
            lambda slab: np.copyto(whole[slab], fitted_metric.between(rows[slab], points)),
            n,
            m,
            _SLAB,
        )
        return whole
    mirrored = rows is points and rows.shape[1] >= 64  # narrower rows are quicker to measure twice
    kernel_metric, (rows, points) = fitted_metric.for_kernels(rows, points, empty=empty)
    matrix = pooled((n, m), dtype)

    def fill(slab: slice) -> None:
        starts = np.arange(slab.start, slab.stop) * m
        firsts = np.full(len(starts), slab.start if mirrored else 0)
        pairwise.fill(kernel_metric, rows[slab], points, matrix.reshape(-1), starts, firsts)
        for first in range(slab.stop, n if mirrored else 0, _SLAB):
            matrix[first : first + _SLAB, slab] = matrix[slab, first : first + _SLAB].T

    in_slabs(fill, n if m else 0, m * rows.shape[1], _SLAB)
    return matrix


def square_matrix(
    fitted_metric: FittedMetric, rows: Array, points: Array, dtype: Any = np.float64
) -> Array:
    """(n, n) for a fit: a pair with no column in common is as far apart as can be."""
    check_fits(len(rows), len(rows), np.dtype(dtype).itemsize, SMALLER_SAMPLE)
    matrix = full_matrix(fitted_metric, rows, points, dtype, empty=1.0)
    np.fill_diagonal(matrix, 0)
    return matrix


def condensed_matrix(fitted_metric: FittedMetric, rows: Array, points: Array) -> Array:
    """The same above the diagonal, in the order of SciPy's `pdist`."""
    n = len(rows)
    check_fits(n, n, 4, SMALLER_SAMPLE)
    if fitted_metric.name == "precomputed":
        return np.concatenate([rows[i, points[i + 1 :, 0]] for i in range(n)], dtype=float)
    if not fitted_metric.has_kernel(rows):
        matrix = square_matrix(fitted_metric, rows, points)
        return np.concatenate([matrix[i, i + 1 :] for i in range(n)])
    kernel_metric, (rows,) = fitted_metric.for_kernels(rows, empty=1.0)
    condensed = pooled((n * (n - 1) // 2,))

    def fill(slab: slice) -> None:
        i = np.arange(slab.start, slab.stop)
        pairwise.fill(
            kernel_metric, rows[slab], rows, condensed, i * n - (i + 1) * (i + 2) // 2, i + 1
        )

    in_slabs(fill, n, n * rows.shape[1])
    return condensed


def incomparable_pairs(fitted_metric: FittedMetric, rows: Array) -> int:
    """How many pairs of these rows have no column in common."""
    if fitted_metric.weights is None or fitted_metric.asymmetric is None:
        return 0
    present = ~np.isnan(rows) & (fitted_metric.weights > 0)
    counting = present & ((rows != 0) | ~fitted_metric.asymmetric)
    if counting.all(axis=0).any():
        return 0
    patterns, counts = np.unique(np.hstack([present, counting]), axis=0, return_counts=True)
    has, tells = np.hsplit(patterns.astype(np.float32), 2)
    apart = tells @ has.T + has @ tells.T == 0
    return int(counts @ apart @ counts - counts @ np.diag(apart)) // 2
