"""Points with labels, which other rows take from their nearest: medoids, or a tree's leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dunsup.engine.batch import Batch, RowBuffer
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric
from dunsup.stored import stored


@stored("Anchors", "points", "masses", measure="fitted_metric", numbers="label_of_center")
@dataclass(frozen=True)
class LabelledPoints:
    """Points stay in the order that they were fitted in, so that ties break as they did then."""

    fitted_metric: FittedMetric
    points: Array  # (m, d)
    label_of_center: Array  # (m,) the label of each
    masses: Array | None = None  # (m,) the weight of the rows nearest to each

    def shapes_match(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        return len(self.points) == len(
            self.label_of_center
        ) > 0 and self.fitted_metric.shapes_match(d, self.points)

    @cached_property
    def _closest(self) -> Callable[[Array], tuple[Array, Array]]:
        return self.fitted_metric.finder(self.points)

    def matches(self, rows: Array) -> tuple[Array, Array]:
        """(n,) labels, and (n,) dissimilarities to the nearest point."""
        nearest, gaps = self._closest(rows)
        return np.append(self.label_of_center, -1).take(nearest), gaps

    def labels(self, rows: Array) -> Array:
        """(n,)."""
        return self.matches(rows)[0]

    def distances(self, rows: Array) -> Array:
        """(n, m) to every point, in the order of their labels."""
        return self.fitted_metric.between(rows, self.points[np.argsort(self.label_of_center)])


@dataclass(frozen=True)
class Tally:
    """Summarises a batch as (2, m + 1): each point's weight of rows, and their dissimilarity.

    The last column is for rows that compare with no point.
    """

    fitted_metric: FittedMetric
    points: Array
    nearest: RowBuffer | None = None

    @cached_property
    def _closest(self) -> Callable[[Array], tuple[Array, Array]]:
        return self.fitted_metric.finder(self.points)

    def __call__(self, batch: Batch) -> Array:
        m = len(self.points)
        if not len(batch.values):
            return np.zeros((2, m + 1))
        nearest, gaps = self._closest(batch.values)
        if self.nearest is not None:
            self.nearest.put(batch, nearest)
        weights, places = batch.given_weights, nearest.astype(np.intp) + 1
        costs = gaps if weights is None else gaps * weights
        return np.roll(
            [np.bincount(places, weights, m + 1), np.bincount(places, costs, m + 1)], -1, axis=1
        )
