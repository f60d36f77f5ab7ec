"""Fitting a clusterer for many k at once, to rows in memory."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

from dunsup.engine.weighted_rows import WeightedRows, at_most
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric, euclidean
from dunsup.prepare.options import Options
from dunsup.prepare.training import Training
from dunsup.rare import RareRows

Labeller = Callable[[Array], Array]
#: Rows on which the values of k are compared, unless a method has a sample of its own.
_POOL_ROWS = 5000


class Sweep:
    """One training and one sample, which all the values of k share.

    This one suits any clusterer. A subclass can share more of the work.
    """

    fitted_metric: FittedMetric
    pool: WeightedRows  # weighted to stand for all rows

    def __init__(self, largest: Any, training: Training) -> None:
        """`largest` is the estimator, set to the largest k."""
        self.largest, self.training = largest, training
        self.fitted_metric, self.pool = self._drawn_pool()

    def _drawn_pool(self) -> tuple[FittedMetric, WeightedRows]:
        sample, fitted_metric = self.training.sample(_POOL_ROWS), self._metric()
        pool = sample.rows
        return fitted_metric, pool if sample.complete else self._rare_rows(pool).into(pool)

    def _rare_rows(self, pool: WeightedRows) -> RareRows:
        return RareRows(self._metric(), pool, self.training)

    @cached_property
    def _rare_in_pool(self) -> RareRows:
        return RareRows(self.fitted_metric, self.pool)

    def subsample(self, size: int, seed: int) -> WeightedRows:
        """The pool, or `size` rows that stand for it and hold its rare groups."""
        if len(self.pool) <= size:
            return self.pool
        return self._rare_in_pool.into(at_most(self.pool, size, seed))

    def _metric(self) -> FittedMetric:
        return euclidean(self.training.recipe, self.training.moments.present is not None)

    def fit(self, rows: WeightedRows, sizes: Sequence[int], seed: int) -> list[Labeller]:
        """A quick fit of any cleaned rows for each k."""
        place, plain = self.training.recipe.analysed, asdict(Options(random_state=seed))

        def labeller(k: int) -> Labeller:
            model = self.largest._with_size(k).set_params(**plain)
            model.fit(place(rows.values), sample_weight=rows.weights)
            return lambda values: model.predict(place(values))

        return list(map(labeller, sizes))

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        """A careful fit of the data itself for each k."""
        return self.fit(self.pool, sizes, self.training.seed)

    def finish(self, estimator: Any) -> dict[str, Any]:
        """The results, on all rows, of the estimator for the chosen k."""
        return dict(estimator._fit(self.training))
