"""The methods that work on dissimilarities, for many k."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric
from dunsup.pairwise import tree
from dunsup.pairwise.labelled_points import LabelledPoints
from dunsup.sweep import Labeller, Sweep

#: Each k is solved on this many rows, which takes about a tenth of a second.
_MOST_ROWS = 4000


class SampledSweep(Sweep):
    """All the values of k share the draws."""

    def _drawn_pool(self) -> tuple[FittedMetric, WeightedRows]:
        self._drawn = self.largest._draw(self.training)
        return self._drawn.fitted_metric, self._drawn.pool

    def fit(self, rows: WeightedRows, sizes: Sequence[int], seed: int) -> list[Labeller]:
        return [
            self.largest._with_size(k)._solve(self.fitted_metric, rows, seed).labels for k in sizes
        ]

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        rows, seed = self._drawn.draws[0], self.training.seed
        rows = rows if len(rows) <= _MOST_ROWS else self.subsample(_MOST_ROWS, seed)
        return self.fit(rows, sizes, self.training.seed)

    def finish(self, estimator: Any) -> dict[str, Any]:
        return dict(estimator._fit_drawn(self.training, self._drawn))


class TreeSweep(SampledSweep):
    """They share the trees too."""

    def _cuts(self, rows: WeightedRows, linkage: Array, sizes: Sequence[int]) -> list[Labeller]:
        return [
            LabelledPoints(
                self.fitted_metric, self.fitted_metric.points_of(rows), tree.cut(linkage, k, None)
            ).labels
            for k in sizes
        ]

    def fit(self, rows: WeightedRows, sizes: Sequence[int], seed: int) -> list[Labeller]:
        return self._cuts(rows, self.largest._build(self.fitted_metric, rows), sizes)

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        self._trees = [
            self.largest._solve(self.fitted_metric, draw, 0) for draw in self._drawn.draws
        ]
        return self._cuts(self._drawn.draws[0], self._trees[0].linkage, sizes)

    def finish(self, estimator: Any) -> dict[str, Any]:
        models = [
            replace(t, label_of_center=tree.cut(t.linkage, estimator.n_clusters, None))
            for t in self._trees
        ]
        return dict(estimator._conclude(self.training, self._drawn, models))
