"""Rows onto components, and back."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dunsup.kernels.columns import all_finite, reciprocal
from dunsup.kernels.incomplete import Packed, completed
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.linear import centred_dot
from dunsup.kernels.memory import pooled
from dunsup.kernels.scatter import centred_rows
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_linear import sparse_dot, table_of
from dunsup.pca.incomplete import gaussian
from dunsup.stored import stored


@stored("Projection", "mean", "factor", "components", "spread", "covariance")
@dataclass(frozen=True)
class Projection:
    """A fitted PCA, as it acts on cleaned rows."""

    mean: Array  # (d,) in cleaned units
    factor: Array  # (d,) from cleaned units to the analysed space
    components: Array  # (k, d)
    spread: Array  # (k,) what scores are divided by: ones, unless they are whitened
    covariance: Array | None = None  # (d + 1, d) with the mean last, if holes are to be filled

    def shapes_match(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        k = len(self.spread)
        if self.covariance is not None and self.covariance.shape != (d + 1, d):
            return False
        return self.components.shape == (k, d) and self.mean.shape == self.factor.shape == (d,)

    @cached_property
    def _directions(self) -> Array:
        return frozen(self.components * self.factor * reciprocal(self.spread)[:, None])

    @cached_property
    def _table(self) -> Array:
        return table_of(self._directions)

    @cached_property
    def _gaussian(self) -> Packed:
        assert self.covariance is not None
        return gaussian(self.covariance[-1], self.covariance[:-1])

    def completed(self, rows: Array) -> Array:
        """(n, d) with each hole's expectation, given the row's other values."""
        if self.covariance is None or all_finite(rows):
            return rows
        expected = (
            completed(rows, self._gaussian) * np.sqrt(self.covariance.diagonal())
            + self.covariance[-1]
        )
        return np.where(np.isnan(rows), expected.astype(rows.dtype), rows)

    def scores(self, rows: Array) -> Array:
        """(n, k)."""
        if isinstance(rows, SparseRows):
            return sparse_dot(rows, self.mean, self._table, len(self.components))
        return centred_dot(self.completed(rows), self.mean, self._directions)

    def errors(self, rows: Array) -> Array:
        """(n,) squared distances from the components' subspace."""
        if isinstance(rows, SparseRows):
            unwhitened = (
                replace(self, spread=np.ones(len(self.spread)))
                if (self.spread != 1).any()
                else self
            )
            scores = unwhitened.scores(rows.astype(float))
            squares = self._center.squares(rows)[1]
            return np.asarray((squares - np.einsum("ij,ij->i", scores, scores)).clip(0))
        centred = centred_rows(self.completed(rows), None, self.mean)
        centred *= self.factor
        centred -= np.matmul(centred @ self.components.T, self.components, pooled(rows.shape))
        return np.asarray(np.einsum("ij,ij->i", centred, centred))

    def weighted_squares(self, weights: Array, rows: Array) -> Array:
        """(n,) sums of the squared scores."""
        return np.asarray(np.square(self.scores(rows), dtype=float) @ weights)

    def oddness(self, weights: Array, residual_weight: float, rows: Array) -> Array:
        """(n,) those, and the errors, which come from the rows' lengths."""
        rows = self.completed(rows)
        squares = np.square(self.scores(rows), dtype=float)
        if len(self.components) == len(self.mean):
            return np.asarray(squares @ weights)
        errors = self._center.squares(rows)[1] - squares @ self.spread**2
        return np.asarray(squares @ weights + errors.clip(0) * residual_weight)

    @cached_property
    def _center(self) -> CenterIndex:
        return CenterIndex(self.mean[None], self.factor)

    def rows(self, scores: Array) -> Array:
        """(n, d) the cleaned rows that have these scores."""
        back = reciprocal(self.factor)
        return np.asarray(scores @ (self.spread[:, None] * self.components * back) + self.mean)
