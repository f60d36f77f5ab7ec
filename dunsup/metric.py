"""A fitted metric, as it acts on cleaned rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dunsup.engine.weighted_rows import WeightedRows, row_keys
from dunsup.kernels import pairwise
from dunsup.kernels.columns import all_finite
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array
from dunsup.kernels.nearest import nearest_squares
from dunsup.kernels.pairwise import Formula, KernelMetric
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_distances import SPARSE_METRICS, sparse_between
from dunsup.prepare.recipe import Recipe
from dunsup.stored import stored

#: The cells of a matrix that is made only to be summed or searched (8 MB).
_MATRIX_CELLS = 1 << 20
#: Euclidean, for rows with holes.
OBSERVED = "observed euclidean"
FORMULAS = {
    "euclidean": Formula.EUCLIDEAN,
    "manhattan": Formula.MANHATTAN,
    "chebyshev": Formula.CHEBYSHEV,
    "cosine": Formula.HALF_SQUARES,
    "correlation": Formula.HALF_SQUARES,
    "binary": Formula.GOWER,
    "hamming": Formula.HAMMING,
    "gower": Formula.GOWER,
}


def euclidean(recipe: Recipe, has_holes: bool) -> "FittedMetric":
    """The metric of the prepared space."""
    return FittedMetric(OBSERVED if has_holes else "euclidean", recipe.shift, recipe.factor)


def _between_observed(rows: Array, points: Array) -> Array:
    """As R's `dist`: over the columns that both have, scaled up to all. With none, the usual distance."""
    has, others = ~np.isnan(rows) * 1.0, ~np.isnan(points) * 1.0
    origin = np.nansum(points, axis=0) / np.maximum(others.sum(axis=0), 1)
    rows, points = np.nan_to_num(rows - origin), np.nan_to_num(points - origin)
    squares, shared = rows**2 @ others.T + has @ points.T**2 - 2 * rows @ points.T, has @ others.T
    usual = 2 * np.sum(points**2) / max(others.sum(), 1)
    return np.asarray(
        np.sqrt(
            np.where(shared > 0, squares.clip(0) / np.maximum(shared, 1), usual) * rows.shape[1]
        )
    )


def _nearest_distances(index: CenterIndex, rows: Array) -> tuple[Array, Array]:
    labels, squares = index.squares(rows)
    return labels, np.sqrt(squares)


@stored("Measure", "name", "shift", "factor", "weights", "asymmetric")
@dataclass(frozen=True)
class FittedMetric:
    """Dissimilarities from cleaned rows to points.

    A point is a cleaned row too. With "precomputed", a row holds its dissimilarities to the
    rows of the fit, and a point is just the position of one of those.
    """

    name: str
    shift: Array  # (d,)
    factor: Array  # (d,)
    weights: Array | None = None  # (d,) for Gower
    asymmetric: Array | None = None  # (d,) for Gower

    def shapes_match(self, d: int, points: Array) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        arrays = (self.shift, self.factor, self.weights, self.asymmetric)
        width = 1 if self.name == "precomputed" else d
        if isinstance(points, SparseRows) and not (
            self.name in SPARSE_METRICS and points.is_sound()
        ):
            return False
        return points.shape[1:] == (width,) and all(a is None or a.shape == (d,) for a in arrays)

    def points(self, values: Array, positions: Array) -> Array:
        """These rows as points."""
        return positions[:, None] if self.name == "precomputed" else values

    def points_of(self, rows: WeightedRows) -> Array:
        """The same for rows that know their positions."""
        return rows.values if rows.positions is None else self.points(rows.values, rows.positions)

    def has_kernel(self, *arrays: Any) -> bool:
        """Whether `for_kernels` applies. Otherwise, all comes from `between`."""
        return self.name not in ("precomputed", OBSERVED) and not any(
            isinstance(a, SparseRows) for a in arrays
        )

    def for_kernels(
        self, *arrays: Array, empty: float = np.nan
    ) -> tuple[KernelMetric, list[Array]]:
        """The kernels' metric, and rows in the form that it applies to."""
        formula = FORMULAS[self.name]
        if self.name not in ("cosine", "correlation", "binary"):
            kernel_metric = KernelMetric(
                formula, self.shift, self.factor, self.weights, self.asymmetric, empty
            )
            return kernel_metric, list(arrays)
        placed = [(rows - self.shift) * self.factor for rows in arrays]
        if self.name == "binary":
            d = len(self.shift)
            kernel_metric = KernelMetric(
                formula, np.zeros(d), np.ones(d), None, np.ones(d, bool), 0.0
            )
            return kernel_metric, [(rows != 0).astype(float) for rows in placed]
        d = len(self.shift) + 1
        return KernelMetric(formula, np.zeros(d), np.ones(d)), [
            self._directions(rows) for rows in placed
        ]

    def _directions(self, rows: Array) -> Array:
        """Unit rows. One with no direction gets an axis of its own, at distance 1 from the rest."""
        if self.name == "correlation":
            rows = rows - rows[:, :1]
            rows -= rows.mean(axis=1, keepdims=True)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return np.hstack([rows / np.where(lengths > 0, lengths, 1.0), lengths == 0])

    def between(self, rows: Array, points: Array, empty: float = np.nan) -> Array:
        """(n, m) dissimilarities, with `empty` for a pair that has no column in common."""
        if self.name == "precomputed":
            return rows.take(points[:, 0], axis=1)
        if self.name == OBSERVED:
            return _between_observed(
                (rows - self.shift) * self.factor, (points - self.shift) * self.factor
            )
        if not self.has_kernel(rows, points):
            return sparse_between(
                self.name, self.factor, SparseRows.of(rows), SparseRows.of(points)
            )
        kernel_metric, (rows, points) = self.for_kernels(rows, points, empty=empty)
        return pairwise.to_points(kernel_metric, rows, points)

    def finder(self, points: Array) -> Callable[[Array], tuple[Array, Array]]:
        """`closest` for these points, for many calls."""
        if self.name == "euclidean" and self.has_kernel(points):
            return partial(_nearest_distances, CenterIndex(points, self.factor))
        return partial(self.closest, points=points)

    def closest(self, rows: Array, points: Array) -> tuple[Array, Array]:
        """(n,) each row's nearest point and (n,) how far it is, or -1 and NaN if none compares."""
        if not self.has_kernel(rows, points):
            step = _MATRIX_CELLS // len(points) + 1
            slabs = (
                self.between(rows[i : i + step], points) for i in range(0, len(rows) or 1, step)
            )
            nearest, least = zip(*((m.argmin(axis=1), m.min(axis=1)) for m in slabs), strict=True)
            return np.concatenate(nearest), np.concatenate(least)
        if self.name == "euclidean":
            return self.finder(points)(rows)
        kernel_metric, (placed, targets) = self.for_kernels(rows, points)
        if kernel_metric.formula == Formula.HALF_SQUARES:
            labels, squares = nearest_squares(placed, targets, kernel_metric.factor)
            return labels, squares / 2
        labels, gaps = pairwise.closest(kernel_metric, placed, targets)
        if self.name == "gower":
            self._find_twins(rows, points, labels, gaps)
        return labels, gaps

    def _find_twins(self, rows: Array, points: Array, labels: Array, gaps: Array) -> None:
        """With gaps, a row can be at 0 from other points, or NaN from its own. Its own must win."""
        unsure = np.flatnonzero(~(gaps > 0))
        if not len(unsure) or (all_finite(rows) and all_finite(points) and labels.min() >= 0):
            return
        keys, wanted = (row_keys(a.astype(float), self.factor) for a in (points, rows[unsure]))
        order = np.argsort(keys, kind="stable")
        twins = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        same = (points[twins] == rows[unsure]) | (np.isnan(points[twins]) & np.isnan(rows[unsure]))
        same = same.all(axis=1)
        labels[unsure[same]], gaps[unsure[same]] = twins[same], 0.0

    def sums(self, rows: Array, points: Array, labels: Array, weights: Array, k: int) -> Array:
        """(k, n) weighted sums of dissimilarities to the points, whose labels and weights are (m, q).

        A pair with no column in common counts as 1, as it does in a fit.
        """
        if not self.has_kernel(rows, points):
            shares, step = np.zeros((len(points), k)), _MATRIX_CELLS // len(points) + 1
            np.put_along_axis(shares, labels, weights, axis=1)
            return np.vstack(
                [
                    self.between(rows[i : i + step], points) @ shares
                    for i in range(0, len(rows), step)
                ]
            ).T
        kernel_metric, (rows, points) = self.for_kernels(rows, points, empty=1.0)
        return pairwise.sums_by_label(kernel_metric, rows, points, labels, weights, k)
