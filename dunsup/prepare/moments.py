"""Column means, spreads and ranges that merge."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import merge_means
from dunsup.kernels.columns import column_sums
from dunsup.kernels.groups import group_moments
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
    present: Array | None = None  # the weight of the rows that have a value, if any has a hole

    def merge(self, other: Self) -> "Moments":
        with np.errstate(over="ignore", invalid="ignore"):  # overflow is reported once, at the end
            present, mean, between = merge_means(
                self._present, self.mean, other._present, other.mean
            )
            squares = self.squares + other.squares + between**2
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        weight, present = self.weight + other.weight, present if np.ndim(present) else None
        return Moments(self.rows + other.rows, weight, mean, squares, low, high, present)

    @property
    def _present(self) -> Any:
        return self.weight if self.present is None else self.present

    @property
    def divisor(self) -> float:
        """n - 1, as in R. Weights too small to be repeats, such as shares, are scaled to n first."""
        if self.weight >= 2:
            return self.weight - 1
        return self.weight * max(self.rows - 1, 1) / self.rows

    @cached_property
    def variance(self) -> Array:
        """Exactly zero for a constant column."""
        divisor = self.divisor * np.maximum(self._present / self.weight, 1e-300)
        return np.where(self.low < self.high, self.squares / divisor, 0.0)


def moments(batch: Batch) -> Moments | None:
    """Summarise one batch."""
    if not len(batch.values):
        return None
    weight = float(len(batch.values) if batch.given_weights is None else batch.weights.sum())
    if isinstance(batch.values, SparseRows):
        return _sparse_moments(batch.values, batch.weights, weight)
    sums, squares, low, high = column_sums(batch.values, batch.weights)
    if np.isnan(sums).any():
        one_group = np.zeros(len(batch.values), np.int32)
        present, mean, squares = group_moments(batch.values, batch.weights, one_group, 1)[:, 0]
        return Moments(len(batch.values), weight, mean, squares, low, high, present)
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
