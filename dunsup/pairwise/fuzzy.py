"""The FuzzyClustering estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from dunsup.base import Fitted, NotConvergedWarning
from dunsup.clusterers import SoftClusterer, order_by_size
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import TooFewRowsError, check_amount, check_count
from dunsup.metric import FittedMetric
from dunsup.pairwise import fanny, pam
from dunsup.pairwise.fanny import FuzzyTally, Memberships
from dunsup.pairwise.matrices import square_matrix
from dunsup.pairwise.sampled import Drawn, SampledClusterer
from dunsup.prepare.training import Training


@dataclass(frozen=True)
class _Solved(Memberships):
    """The clusters of one draw, with how the iteration went."""

    steps: int
    converged: bool
    apart: float  # the least by which any two clusters' memberships differ


@dataclass(repr=False, eq=False)
class FuzzyClustering(SampledClusterer, SoftClusterer):
    """Fuzzy clustering from dissimilarities, as R's `fanny`, with memberships for new rows.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters.
    fuzziness : float, default=2.0
        Above 1. Near 1 memberships are crisp, and too high a value makes them all equal.
    max_iter : int, default=500
        The most iterations.
    tol : float, default=1e-08
        Stop when no membership moves by more.
    {sampling}
    {shared}

    Attributes
    ----------
    objective_ : float
        FANNY's objective, over all rows.
    dunn_coefficient_ : float
        The mean sum of squared memberships: 1 if crisp, and 1 / k if uniform.
    n_iter_ : int
        The iterations on the best draw.
    {sample attributes}

    Examples
    --------
    >>> import dunsup as du
    >>> model = du.FuzzyClustering(2).fit([[0], [1], [2], [10], [11]])
    >>> model.predict_proba([[1], [6]]).round(2)
    array([[0.98, 0.02],
           [0.48, 0.52]])
    """

    n_clusters: int = 2
    _: KW_ONLY
    fuzziness: float = 2.0
    max_iter: int = 500
    tol: float = 1e-8

    _tag = "FuzzyClustering"
    _command = "fuzzy"
    _example = "lake/ -k 3 --scale --fuzziness 1.5 --out fuzzy"
    _purpose = "Fuzzy clustering lets each row belong in part to every group."
    _auto: ClassVar = (5000, 1500, 3)

    def _check(self) -> None:
        check_count("n_clusters", self.n_clusters)
        if not 1 < check_amount("fuzziness", self.fuzziness) <= 20:
            raise ValueError(f"fuzziness must be above 1 and at most 20, not {self.fuzziness!r}.")
        check_count("max_iter", self.max_iter)
        check_amount("tol", self.tol)
        super()._check()

    def _solve(self, fitted_metric: FittedMetric, draw: WeightedRows, seed: int) -> _Solved:
        draw, k = draw.distinct(fitted_metric.factor), self.n_clusters
        if len(draw.values) < k:
            raise TooFewRowsError(
                f"Cannot make {k} fuzzy clusters from {len(draw.values)} distinct row(s)."
            )
        matrix = square_matrix(fitted_metric, draw.values, fitted_metric.points_of(draw))
        medoids = np.sort(pam.best_medoids(matrix, draw.weights, k, seed))
        if self._previous:  # the most central row of each earlier cluster
            members = self._previous.labels(draw.values)[:, None] == np.arange(k)
            central = np.where(members, matrix @ (members * draw.weights[:, None]), np.inf).argmin(
                axis=0
            )
            medoids = central if members.any(axis=0).all() else medoids
        state, steps, converged = fanny.solve(
            matrix, draw.weights, medoids, self.fuzziness, self.max_iter, self.tol
        )
        found = state.memberships
        apart = min(
            (np.abs(found[c + 1 :] - found[c]).max(axis=1).min() for c in range(k - 1)), default=1.0
        )
        parts = (
            fitted_metric,
            fitted_metric.points_of(draw),
            state.shares.T.copy(),
            state.spreads,
            float(self.fuzziness),
            np.arange(k),
        )
        return _Solved(*parts, steps, converged, float(apart))

    def _assign(
        self, training: Training, drawn: Drawn, models: list[Any], best: int
    ) -> tuple[Fitted, int]:
        solved, labels, k = models[best], training.label_buffer(), self.n_clusters
        sizes, costs, squares = training.rows.reduce(FuzzyTally(solved, labels), "Assigning")
        dunn, lower = float(squares.sum() / sizes.sum()), f"{1 + (self.fuzziness - 1) / 2:.3g}"
        if k > 1 and (k * dunn - 1 < 1e-3 * (k - 1) or solved.apart < 1e-3):
            what = (
                "are all close to uniform"
                if k * dunn - 1 < 1e-3 * (k - 1)
                else "of some clusters coincide"
            )
            training.warn(
                f"The memberships {what}: they have collapsed, and the labels mean little. Use a lower "
                f"fuzziness, such as fuzziness={lower}, or fewer clusters."
            )
        elif not solved.converged:
            training.warn(
                f"FANNY did not converge in max_iter={self.max_iter} steps.", NotConvergedWarning
            )
        order = order_by_size(sizes)
        label_of_center = np.argsort(order).astype(np.int32)
        fitted = {
            "_model": Memberships(
                solved.fitted_metric,
                solved.points,
                solved.shares,
                solved.spreads,
                solved.fuzziness,
                label_of_center,
            ),
            "cluster_sizes_": sizes[order],
            "objective_": float(costs.sum()),
            "dunn_coefficient_": dunn,
            "n_iter_": solved.steps,
        }
        if labels is not None:
            fitted["labels_"] = labels.renumbered(label_of_center)
        return fitted, best

    def summary(self) -> pd.DataFrame:
        """Each cluster's size and share, with the sample's size and the agreement between draws."""
        return self._size_table()

    def _remarks(self) -> list[str]:
        crispness = f"Dunn's coefficient {self.dunn_coefficient_:.3f} (1 is crisp)"
        return [f"Objective {self.objective_:,.6g}; {crispness}.", *super()._remarks()]
