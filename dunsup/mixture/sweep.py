"""Mixtures for many k, screened on one sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dunsup.engine.weighted_rows import WeightedRows
from dunsup.metric import FittedMetric
from dunsup.mixture.components import Components
from dunsup.mixture.rare import rare_rows
from dunsup.mixture.screening import Screening
from dunsup.prepare.training import Training
from dunsup.rare import RareRows
from dunsup.sweep import Labeller, Sweep


class MixtureSweep(Sweep):
    """Each k gets the covariance model that suits it best."""

    def __init__(self, largest: Any, training: Training) -> None:
        super().__init__(largest, training)
        self._space = largest._space(training, self.pool)
        self._models: dict[int, Any] = {}

    def _metric(self) -> FittedMetric:
        return self.largest._metric_for(self.training) or super()._metric()

    def _rare_rows(self, pool: WeightedRows) -> RareRows:
        return rare_rows(self.training, pool)

    def fit(self, rows: WeightedRows, sizes: Sequence[int], seed: int) -> list[Labeller]:
        own, space = self.largest, self._space
        candidates = [
            c for c in own._candidates(list(sizes), self.training.recipe) if not c.failure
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
            screening.screen(rows, len(rows), group)
            best = max(
                (c for c in group if c.run),
                key=lambda c: (not c.failure, c.score(own.criterion, screening.n)),
            )
            assert best.run
            mixture, self._models[k] = best.run.mixture, best.model
            labellers.append(Components.numbered(mixture, space, np.arange(k)).labels)
        return labellers
