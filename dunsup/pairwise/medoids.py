"""The KMedoids estimator."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from dunsup.base import Fitted, NotConvergedWarning
from dunsup.clusterers import CenterClusterer, order_by_size
from dunsup.engine.merging import Together
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import check_count
from dunsup.metric import FittedMetric
from dunsup.monitoring.reference import Measure
from dunsup.pairwise import pam
from dunsup.pairwise.labelled_points import LabelledPoints, Tally
from dunsup.pairwise.sampled import Drawn, SampledClusterer
from dunsup.prepare.training import Training

#: A refit keeps the rows nearest to the earlier medoids, unless others cost this much less.
_REFIT_GAIN = 0.01


@dataclass(frozen=True)
class _Medoids(LabelledPoints):
    """The medoids of one draw, with the rows that they are."""

    rows: Any = None


@dataclass(repr=False, eq=False)
class KMedoids(SampledClusterer, CenterClusterer):
    """Partitioning around medoids: FasterPAM on all rows, or CLARA above `sample_size`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    {sampling}
    {shared}

    Attributes
    ----------
    medoids_ : DataFrame of shape (clusters, columns)
        Real rows, as the input has them.
    medoid_indices_ : array of shape (clusters,)
        Their positions in the whole input.
    inertia_ : float
        The sum, over all rows, of the dissimilarity to the nearest medoid.
    mean_distances_ : array of shape (clusters,)
        Its mean in each cluster.
    {sample attributes}

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> pets = pd.DataFrame({"kind": ["cat", "cat", "cat", "dog"], "kg": [3, 4, 6, 30]})
    >>> du.KMedoids(2, metric="gower").fit(pets).medoids_
      kind  kg
    1  cat   4
    3  dog  30
    """

    n_clusters: int = 8

    _tag = "KMedoids"
    _command = "medoids"
    _example = "lake/ -k 6 --metric gower --keep id --out segments"
    _purpose = "k-medoids puts each row with the most alike of a few real, typical rows."
    _auto: ClassVar = (10_000, 2000, 5)
    _by_cluster = ("cluster_sizes_", "medoids_", "medoid_indices_", "mean_distances_")

    def _oddness(self) -> Measure:
        return CenterClusterer._oddness(self)

    def _cell_bytes(self, n: int, d: int) -> int:
        return 4

    def _check(self) -> None:
        check_count("n_clusters", self.n_clusters)
        super()._check()

    def _solve(self, fitted_metric: FittedMetric, draw: WeightedRows, seed: int) -> _Medoids:
        draw = draw.distinct(fitted_metric.factor)
        start = self._previous and fitted_metric.closest(self._previous.points, draw.values)[0]
        found = pam.solve(
            fitted_metric,
            draw.values,
            fitted_metric.points_of(draw),
            draw.weights,
            self.n_clusters,
            seed,
            start,
        )
        spare = np.repeat(found[0], self.n_clusters - len(found))
        return _medoids(fitted_metric, draw.take(np.append(np.sort(found), spare)))

    def _assign(
        self, training: Training, drawn: Drawn, models: list[Any], best: int
    ) -> tuple[Fitted, int]:
        fitted_metric, pool, nearest = drawn.fitted_metric, drawn.pool, training.label_buffer()
        chosen, tally = models[0], None
        if not drawn.exact:
            tallies = training.rows.reduce(
                Together([Tally(fitted_metric, m.points) for m in models]), "Scoring draws"
            )
            best = int(np.argmin([_cost(each) for each in tallies]))
            chosen, tally = models[best], tallies[best]
            was = [np.flatnonzero(pool.positions == at)[0] for at in chosen.rows.positions]
            rows = pam.recentred(
                fitted_metric,
                pool.values,
                fitted_metric.points_of(pool),
                pool.weights,
                np.array(was),
            )
            models = [_medoids(fitted_metric, pool.take(rows))]
        last = training.rows.reduce(Tally(fitted_metric, models[0].points, nearest), "Assigning")
        if tally is None or _cost(last) <= _cost(tally):
            chosen, tally = models[0], last
        if self._previous:
            at = fitted_metric.closest(self._previous.points, pool.values)[0]
            kept = _medoids(fitted_metric, pool.take(at.clip(0)))
            own = training.rows.reduce(
                Tally(fitted_metric, kept.points), "Scoring the earlier medoids"
            )
            if own[0, :-1].all() and _cost(own) <= (1 + _REFIT_GAIN) * _cost(tally):
                chosen, tally = kept, own
        sizes, costs = tally[:, :-1]
        if not sizes.all():
            training.warn(
                f"The data has only {np.count_nonzero(sizes)} distinct row(s), fewer than the "
                f"{len(sizes)} clusters asked for. The other clusters are empty.",
                NotConvergedWarning,
            )
        order = order_by_size(sizes)
        label_of_center, medoids = np.argsort(order).astype(np.int32), chosen.rows.take(order)
        fitted = {
            "_model": LabelledPoints(fitted_metric, chosen.points, label_of_center),
            "medoids_": medoids,
            "medoid_indices_": medoids.positions,
            "cluster_sizes_": sizes[order],
            "mean_distances_": (costs / np.maximum(sizes, 1e-300))[order],
            "inertia_": float(costs.sum()),
        }
        if nearest is not None and tally is last:
            fitted["labels_"] = nearest.renumbered(label_of_center)
        return fitted, best

    def summary(self) -> pd.DataFrame:
        """Each cluster's size, mean dissimilarity and medoid, with the sample's size and agreement."""
        table = self._size_table().assign(mean_distance=self.mean_distances_)
        return pd.concat([table, self.medoids_.set_axis(table.index)], axis=1)

    def _remarks(self) -> list[str]:
        mean = self.inertia_ / self.cluster_sizes_.sum()
        return [f"The mean dissimilarity to the medoid is {mean:.4g}.", *super()._remarks()]


def _medoids(fitted_metric: FittedMetric, rows: WeightedRows) -> _Medoids:
    return _Medoids(fitted_metric, fitted_metric.points_of(rows), np.arange(len(rows)), None, rows)


def _cost(tally: Any) -> float:
    """A row that compares with no medoid is as far away as can be."""
    return float(tally[1, :-1].sum() + tally[0, -1])
