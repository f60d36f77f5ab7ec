"""Fitted centres, as they act on cleaned rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dunsup.kernels.columns import all_finite
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array
from dunsup.kernels.nearest import nearest_squares
from dunsup.kernels.pairwise import Formula, KernelMetric, to_points
from dunsup.kernels.sparse import SparseRows
from dunsup.stored import stored


@stored("Centers", "points", "factor", numbers="label_of_center")
@dataclass(frozen=True)
class Centers:
    """Centres stay in the order that they were fitted in, so that ties break as they did then."""

    points: Array  # (k, d) in cleaned units
    factor: Array  # (d,) from cleaned units to the clustered space
    label_of_center: Array  # (k,) the label of each

    def shapes_match(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        k = len(self.label_of_center)
        return k > 0 and self.points.shape == (k, d) and self.factor.shape == (d,)

    @cached_property
    def _index(self) -> CenterIndex:
        return CenterIndex(self.points, self.factor)

    def matches(self, rows: Array) -> tuple[Array, Array]:
        """(n,) labels, and (n,) distances to the centres."""
        labels, squares = self._index.squares(rows)
        return self.label_of_center.take(labels), np.sqrt(squares)

    def labels(self, rows: Array) -> Array:
        """(n,)."""
        return self.label_of_center.take(self._index.labels(rows))

    def squares(self, rows: Array) -> Array:
        """(n,) squared distances to the nearest centre."""
        return self._index.squares(rows)[1]

    def distances(self, rows: Array) -> Array:
        """(n, k) distances to every centre."""
        if isinstance(rows, SparseRows):
            return self._index.for_sparse.distances(rows)[:, np.argsort(self.label_of_center)]
        points = self.points[np.argsort(self.label_of_center)]
        if not all_finite(rows):
            return np.column_stack(
                [np.sqrt(nearest_squares(rows, p[None], self.factor)[1]) for p in points]
            )
        return to_points(KernelMetric(Formula.EUCLIDEAN, points[0], self.factor), rows, points)
