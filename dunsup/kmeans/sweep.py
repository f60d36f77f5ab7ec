"""k-means for many k, on one oversampled sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dunsup.engine.threads import in_threads
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.index import CenterIndex
from dunsup.kmeans.many import on_driver
from dunsup.kmeans.search import first_sample_size
from dunsup.metric import FittedMetric
from dunsup.sweep import Labeller, Sweep

#: A fit of fewer rows is mostly Python, which threads cannot share.
_THREADED_ROWS = 3000
#: The table is only a guide, so it gets all the restarts of a fit only up to this many rows.
_CHEAP_ROWS = 300


class KMeansSweep(Sweep):
    """The sample that suits the largest k suits them all."""

    def _drawn_pool(self) -> tuple[FittedMetric, WeightedRows]:
        self._search = self.largest._search(self.training)
        self._sample, _ = self.largest._sample(self.training, self._search)
        return self._metric(), self._sample.head(first_sample_size(self._search.k)).rows

    def _fit(
        self, rows: WeightedRows, sizes: Sequence[int], seed: int, restarts: int | None
    ) -> list[Labeller]:
        search = replace(self._search, seed=seed, restarts=restarts or self._search.restarts)

        def labeller(k: int) -> Labeller:
            own, reduce = replace(search, k=k), on_driver(rows, k)
            if many := own.many:
                centers = many.settled(rows, [reduce], [many.parallel(reduce, rows, 0)])
            else:
                centers = own.restarted(rows, None)[0]
            return CenterIndex(centers, search.factor).labels

        is_large = len(rows) > _THREADED_ROWS
        return in_threads(labeller, sizes) if is_large else list(map(labeller, sizes))

    def fit(self, rows: WeightedRows, sizes: Sequence[int], seed: int) -> list[Labeller]:
        return self._fit(rows, sizes, seed, 2)

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        restarts = None if self._sample.size <= _CHEAP_ROWS else 3
        return self._fit(self.pool, sizes, self.training.seed, restarts)

    def finish(self, estimator: Any) -> dict[str, Any]:
        return dict(estimator._fit(self.training, (self._sample, None)))
