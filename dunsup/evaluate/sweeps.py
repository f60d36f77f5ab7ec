"""Each kind of clusterer, fitted for many k at once to rows in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from dunsup.base import Fitted
from dunsup.engine.points import Points
from dunsup.engine.threads import in_threads
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.nearest import nearest
from dunsup.kmeans.estimator import KMeans
from dunsup.kmeans.search import first_sample_size
from dunsup.mixture.components import Components
from dunsup.mixture.estimator import GaussianMixture
from dunsup.mixture.screening import Screening
from dunsup.pairwise import tree
from dunsup.pairwise.draws import Draw, draws_from
from dunsup.pairwise.fitted_metric import FittedMetric
from dunsup.pairwise.hierarchies import Hierarchy
from dunsup.pairwise.labelled_points import LabelledPoints
from dunsup.pairwise.sampled import SampledClusterer
from dunsup.prepare.training import Training

Labeller = Callable[[Array], Array]


class Sweep(ABC):
    """One surveyed training and one sample, which all the values of k share."""

    fitted_metric: FittedMetric
    pool: Draw  # weighted to stand for all rows

    def __init__(self, estimator: Any, training: Training, most: int) -> None:
        self.training = training
        self._estimator = estimator
        self._largest = self.with_k(most)
        self._largest._check()
        self._prepare()

    def with_k(self, k: int) -> Any:
        """An unfitted estimator for k clusters."""
        return clone(self._estimator).set_params(n_clusters=k)

    @abstractmethod
    def _prepare(self) -> None:
        """Survey the data, and set `fitted_metric` and `pool`."""

    @abstractmethod
    def fit(self, rows: Draw, sizes: Sequence[int], seed: int) -> list[Labeller]:
        """A quick fit of any rows for each k."""

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        """A careful fit of the data itself for each k."""
        return self.fit(self.pool, sizes, self.training.seed)

    def finish(self, k: int) -> Any:
        """The estimator for k clusters, fitted on all rows."""
        estimator = self.with_k(k)
        return estimator._adopt(self._fitted(estimator), self.training)

    def _fitted(self, estimator: Any) -> Fitted:
        return dict(estimator._fit(self.training))

    def _euclidean(self, sample: Any) -> None:
        recipe = self.training.recipe
        self.fitted_metric = FittedMetric("euclidean", recipe.shift, recipe.factor)
        self.pool = Draw.of(sample, self.fitted_metric, self.training.rows)


class _KMeansSweep(Sweep):
    def _prepare(self) -> None:
        training, largest = self.training, self._largest
        training.survey(first_sample=first_sample_size(largest.n_clusters))
        self._sample, _ = largest._sample(training, largest._search(training))
        self._euclidean(self._sample.head(first_sample_size(largest.n_clusters)))

    def _fit(
        self, rows: Draw, sizes: Sequence[int], seed: int, restarts: int | None
    ) -> list[Labeller]:
        points = Points(frozen(rows.values), frozen(rows.weights))
        search = replace(self._largest._search(self.training), seed=seed)
        search = replace(search, restarts=restarts or search.restarts)

        def labeller(k: int) -> Labeller:
            centers = replace(search, k=k).restarted(points, None)[0]
            return partial(nearest, centers=centers, factor=search.factor)

        return in_threads(labeller, sizes) if len(points) > 3000 else list(map(labeller, sizes))

    def fit(self, rows: Draw, sizes: Sequence[int], seed: int) -> list[Labeller]:
        return self._fit(rows, sizes, seed, 2)

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        # The table is only a guide, so it gets all the restarts of a fit only while they are cheap.
        return self._fit(
            self.pool, sizes, self.training.seed, None if self._sample.size <= 300 else 3
        )

    def _fitted(self, estimator: Any) -> Fitted:
        return dict(estimator._fit(self.training, (self._sample, None)))


class _MixtureSweep(Sweep):
    def with_k(self, k: int) -> Any:
        return clone(self._estimator).set_params(n_components=k)

    def _prepare(self) -> None:
        training = self.training
        training.survey(first_sample=160_000 if training.recipe.width < 50 else 20_000)
        self._euclidean(training.sample(5000))
        points = Points(frozen(self.pool.values), frozen(self.pool.weights))
        self._space = self._estimator._space(training, points)
        self._models: dict[int, Any] = {}

    def fit(self, rows: Draw, sizes: Sequence[int], seed: int) -> list[Labeller]:
        own = self._estimator
        space = self._space
        points = Points(frozen(rows.values), frozen(rows.weights))
        candidates = [
            c for c in own._candidates(list(sizes), rows.values.shape[1]) if not c.failure
        ]
        # Once the data has chosen a covariance model for each k, refits keep to it.
        candidates = [c for c in candidates if self._models.get(c.k, c.model) is c.model]
        init = "kmeans" if self._models else own.init
        screening = Screening(
            space, own.criterion, init, own.n_init, own.max_iter, own.tol, seed, False
        )
        labellers: list[Labeller] = []
        for k in sizes:
            group = [c for c in candidates if c.k == k]
            screening.screen(points, len(points), group)
            best = max(
                (c for c in group if c.run),
                key=lambda c: (not c.failure, c.score(own.criterion, screening.n)),
            )
            assert best.run
            mixture, self._models[k] = best.run.mixture, best.model
            labellers.append(
                Components(
                    space.frame, mixture.scalars[2], mixture.means, mixture.roots, np.arange(k)
                ).labels
            )
        return labellers


class _SampledSweep(Sweep):
    def _prepare(self) -> None:
        self._drawn = self._largest._draw(self.training)
        self.fitted_metric, self.pool = self._drawn.fitted_metric, self._drawn.pool

    def fit(self, rows: Draw, sizes: Sequence[int], seed: int) -> list[Labeller]:
        return [self.with_k(k)._solve(self.fitted_metric, rows, seed).labels for k in sizes]

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        rows = self._drawn.draws[0]
        rows = (
            rows if len(rows.values) <= 4000 else draws_from(rows, 4000, 1, self.training.seed)[0]
        )
        return self.fit(rows, sizes, self.training.seed)

    def _fitted(self, estimator: Any) -> Fitted:
        return dict(estimator._fit_drawn(self.training, self._drawn))


class _TreeSweep(_SampledSweep):
    def with_k(self, k: int) -> Any:
        return super().with_k(k).set_params(height=None)

    def _cuts(self, rows: Draw, linkage: Array, sizes: Sequence[int]) -> list[Labeller]:
        return [
            LabelledPoints(self.fitted_metric, rows.points, tree.cut(linkage, k, None)).labels
            for k in sizes
        ]

    def fit(self, rows: Draw, sizes: Sequence[int], seed: int) -> list[Labeller]:
        return self._cuts(rows, self._largest._build(self.fitted_metric, rows), sizes)

    def leading(self, sizes: Sequence[int]) -> list[Labeller]:
        self._trees = [
            self._largest._solve(self.fitted_metric, draw, 0) for draw in self._drawn.draws
        ]
        return self._cuts(self._drawn.draws[0], self._trees[0].linkage, sizes)

    def _fitted(self, estimator: Any) -> Fitted:
        models = [
            replace(t, label_of_center=tree.cut(t.linkage, estimator.n_clusters, None))
            for t in self._trees
        ]
        return dict(estimator._conclude(self.training, self._drawn, models))


def sweep_for(estimator: Any) -> type[Sweep]:
    """The sweep for this kind of clusterer."""
    kinds = {
        KMeans: _KMeansSweep,
        GaussianMixture: _MixtureSweep,
        Hierarchy: _TreeSweep,
        SampledClusterer: _SampledSweep,
    }
    for kind, sweep in kinds.items():
        if isinstance(estimator, kind):
            if not isinstance(getattr(estimator, "init", ""), str):
                raise ValueError("An init that is an array fixes k, so there is nothing to choose.")
            return sweep
    raise TypeError(f"choose_k needs a dunsup clusterer, and got a {type(estimator).__name__}.")
