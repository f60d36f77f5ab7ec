"""Fitted centres, as they act on cleaned rows."""

from dataclasses import dataclass

import numpy as np

from dunsup.engine.batch import unit_weights
from dunsup.kernels.jit import Array
from dunsup.kernels.linear import center_distances
from dunsup.kernels.nearest import nearest


@dataclass(frozen=True)
class Centers:
    """Centres stay in the order that they were fitted in, so that ties break as they did then."""

    points: Array  # (k, d) in cleaned units
    factor: Array  # (d,) from cleaned units to the clustered space
    numbers: Array  # (k,) the label of each

    def fits(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        k = len(self.numbers)
        return k > 0 and self.points.shape == (k, d) and self.factor.shape == (d,)

    def matches(self, rows: Array) -> tuple[Array, Array]:
        """(n,) labels, and (n,) distances to the centres."""
        found = nearest(rows, unit_weights(len(rows)), self.points, self.factor)
        return self.numbers.take(found.labels), np.sqrt(found.squares)

    def labels(self, rows: Array) -> Array:
        """(n,)."""
        return self.numbers.take(nearest(rows, unit_weights(len(rows)), self.points, self.factor).labels)

    def squares(self, rows: Array) -> Array:
        """(n,) squared distances to the nearest centre."""
        return nearest(rows, unit_weights(len(rows)), self.points, self.factor).squares

    def distances(self, rows: Array) -> Array:
        """(n, k) distances to every centre."""
        return center_distances(rows, self.points[np.argsort(self.numbers)], self.factor)
