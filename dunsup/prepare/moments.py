"""Column means, spreads and ranges that merge."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import merge_means
from dunsup.kernels.columns import column_sums
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_linear import entry_moments


@dataclass(frozen=True)
class Moments:
    """Of some rows. Each array has an entry per column."""

    rows: int
    weight: float
    mean: Array
    squares: Array  # weighted sum of squared deviations from the mean
    low: Array
    high: Array

    def merge(self, other: Self) -> "Moments":
        with np.errstate(over="ignore", invalid="ignore"):  # overflow is reported once, at the end
            weight, mean, between = merge_means(self.weight, self.mean, other.weight, other.mean)
            squares = self.squares + other.squares + between**2
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(self.rows + other.rows, weight, mean, squares, low, high)

    @property
    def divisor(self) -> float:
        """n - 1, as in R. Weights too small to be repeats, such as shares, are scaled to n first."""
        if self.weight >= 2:
            return self.weight - 1
        return self.weight * max(self.rows - 1, 1) / self.rows

    @cached_property
    def variance(self) -> Array:
        """Exactly zero for a constant column."""
        return np.where(self.low < self.high, self.squares / self.divisor, 0.0)


def moments(batch: Batch) -> Moments | None:
    """Summarise one batch."""
    if not len(batch.values):
        return None
    weight = float(len(batch.values) if batch.given_weights is None else batch.weights.sum())
    if isinstance(batch.values, SparseRows):
        return _sparse_moments(batch.values, batch.weights, weight)
    sums, squares, low, high = column_sums(batch.values, batch.weights)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = sums / weight
        squares = np.maximum(squares - sums * gap, 0.0)
    return Moments(len(batch.values), weight, batch.values[0] + gap, squares, low, high)


def _sparse_moments(rows: SparseRows, weights: Array, weight: float) -> Moments:
    """The entries and the zeros are two sets of rows, which merge."""
    stored, first, sums, squares, low, high = entry_moments(rows, weights)
    has_zeros = ~rows.is_full
    with np.errstate(over="ignore", invalid="ignore"):
        gap = sums / np.maximum(stored, 1e-300)
        _, mean, between = merge_means(
            stored, first + gap, (weight - stored).clip(0) * has_zeros, 0 * gap
        )
        squares = np.maximum(squares - sums * gap, 0.0) + between**2
    low, high = (
        np.where(has_zeros, bound(x, 0), x) for bound, x in ((np.minimum, low), (np.maximum, high))
    )
    return Moments(len(rows), weight, mean, squares, low, high)
