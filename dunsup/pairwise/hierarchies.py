"""The agglomerative and divisive estimators."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from dunsup.base import Fitted
from dunsup.clusterers import LABELS, order_by_size
from dunsup.engine.weighted_rows import WeightedRows, row_keys
from dunsup.errors import DataError, check_amount, check_choice, check_count
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric
from dunsup.pairwise import linkage as build
from dunsup.pairwise import tree
from dunsup.pairwise.labelled_points import LabelledPoints, Tally
from dunsup.pairwise.metrics import metric_name
from dunsup.pairwise.sampled import Drawn, SampledClusterer
from dunsup.pairwise.sweeps import TreeSweep
from dunsup.prepare.training import Training
from dunsup.scoring.chain import Chain, Step
from dunsup.scoring.results import row_results

#: Trees that need no matrix take a few seconds for this many rows of up to this many features.
_MOST_LINEAR_ROWS = {"ward": 50_000, "single": 50_000, "centroid": 30_000, "median": 30_000}
_FEW_FEATURES = 12
#: Below this adjusted Rand index, most pairs that one draw puts together are parted by another.
_STABLE = 0.5


@dataclass(frozen=True)
class _Tree(LabelledPoints):
    """The leaves of one draw, with the tree that labelled them."""

    linkage: Any = None


@dataclass(repr=False, eq=False)
class Hierarchy(SampledClusterer):
    """A tree of a sample. Each other row belongs where its nearest sampled row does."""

    n_clusters: int | None = None
    _: KW_ONLY
    height: float | None = None

    _sweep = TreeSweep
    _saved_state = SampledClusterer._saved_state | {
        "_leaves": "_leaf_of_row",
        "_cophenetic": "_cophenetic",
    }

    def _with_size(self, k: int) -> Self:
        other: Self = super()._with_size(k).set_params(height=None)
        return other

    def _why(self) -> str:
        if self.height is None:
            return super()._why()
        return f"The tree was cut at the height {self.height:g}, which gives {self.n_clusters_}."

    def _pictures(self) -> dict[str, str]:
        return {"dendrogram": "Groups that join low down are alike. The dashed line is the cut."}

    def _build(self, fitted_metric: FittedMetric, draw: WeightedRows) -> Array:
        raise NotImplementedError

    def _clusters(self) -> int:
        return int(self.n_clusters or (2 if self.height is None else 1))

    def _check(self) -> None:
        if self.n_clusters is not None and self.height is not None:
            raise ValueError("Give n_clusters or height, and not both.")
        if self.n_clusters is not None:
            check_count("n_clusters", self.n_clusters)
        if self.height is not None:
            check_amount("height", self.height)
        super()._check()

    def _solve(self, fitted_metric: FittedMetric, draw: WeightedRows, seed: int) -> _Tree:
        linkage = self._build(fitted_metric, draw)
        return _Tree(
            fitted_metric,
            fitted_metric.points_of(draw),
            tree.cut(linkage, self._clusters(), self.height),
            None,
            linkage,
        )

    def _assign(
        self, training: Training, drawn: Drawn, models: list[Any], best: int
    ) -> tuple[Fitted, int]:
        fitted_metric, draw, linkage = drawn.fitted_metric, drawn.draws[best], models[best].linkage
        masses, nearest = draw.weights, training.label_buffer()
        if not drawn.exact:  # weights by leaf give the sizes of any later cut, with no pass
            masses = training.rows.reduce(
                Tally(fitted_metric, fitted_metric.points_of(draw), nearest), "Assigning"
            )[0, :-1]
        fitted: Fitted = {"linkage_matrix_": linkage, "coefficient_": tree.coefficient(linkage)}
        leaves = LabelledPoints(
            fitted_metric,
            fitted_metric.points_of(draw),
            np.arange(len(masses), dtype=np.int32),
            masses,
        )
        if nearest is not None and drawn.exact:
            nearest.values[draw.positions] = leaves.label_of_center
        if nearest is not None:
            fitted["_leaf_of_row"] = nearest.values
        elif not training.source.lazy:
            step = Step(type(self).__name__, training.recipe, leaves.labels, (LABELS,))
            fitted["_leaf_of_row"] = row_results(Chain([step], training.source), training.source)
        if fitted_metric.name == "precomputed":  # the matrix will not be at hand later
            fitted["_cophenetic"] = tree.cophenetic_correlation(
                linkage, fitted_metric, draw.values, fitted_metric.points_of(draw)
            )
        fitted |= self._cut(linkage, leaves, fitted.get("_leaf_of_row"))
        if (undone := fitted["n_clusters_"] - 1) and linkage[-undone, 2] == 0:
            training.warn(
                "The cut parts identical rows: there are fewer distinct rows than clusters."
            )
        return fitted, best

    def _conclude(self, training: Training, drawn: Drawn, models: list[Any]) -> Fitted:
        fitted = super()._conclude(training, drawn, models)
        if fitted["agreement_"] < _STABLE:
            training.warn(
                f"The data has no stable tree: trees of different samples agree to only {fitted['agreement_']:.2f} "
                "(1 is the same clusters, 0 is chance). Take this cut as one of many. Try fewer clusters, "
                "log= for skewed columns, or KMeans or KMedoids, which are judged on all rows."
            )
        return fitted

    def _cut(self, linkage: Array, leaves: LabelledPoints, leaf_of_row: Array | None) -> Fitted:
        assert leaves.masses is not None
        if self._clusters() > len(leaves.points):
            raise DataError(
                f"A tree of {len(leaves.points):,} rows cannot be cut into {self._clusters():,}."
            )
        groups = tree.cut(linkage, self._clusters(), self.height)
        sizes, keys = np.bincount(groups, leaves.masses), np.full(groups.max() + 1, np.inf)
        scale = leaves.fitted_metric.factor[: leaves.points.shape[1]]
        np.minimum.at(keys, groups, row_keys(leaves.points.astype(float), scale))
        order = order_by_size(sizes, keys[:, None])
        label_of_center = np.argsort(order).astype(np.int32)[groups]
        fitted = {
            "_model": replace(leaves, label_of_center=label_of_center),
            "cluster_sizes_": sizes[order],
        }
        if leaf_of_row is not None:
            fitted["labels_"] = np.append(label_of_center, np.int32(-1)).take(leaf_of_row)
        return fitted | {"n_clusters_": len(sizes)}

    def cut(self, n_clusters: int | None = None, height: float | None = None) -> Self:
        """A new fitted model from the same tree, cut by count or by height. No data is read.

        Parameters
        ----------
        n_clusters : int, optional
            The number of clusters.
        height : float, optional
            Where to cut. Give one or the other.
        """
        leaves, other = self._fitted_model, copy.copy(self)
        other.set_params(n_clusters=n_clusters, height=height)._check()
        other.__dict__.update(
            other._cut(self.linkage_matrix_, leaves, vars(self).get("_leaf_of_row"))
        )
        other.cluster_sizes_ = other.cluster_sizes_.astype(self.cluster_sizes_.dtype)
        other.agreement_ = 1.0 if self.exact_ else np.nan  # it was measured for another cut
        for name in "cluster_names_", "changes_":
            other.__dict__.pop(name, None)
        if "_reference" in vars(self):  # its means were those of the old clusters
            means = self._reference.means
            other._reference = replace(
                self._reference,
                means=(self.cluster_sizes_ / self.cluster_sizes_.sum() @ means)[None]
                if len(means) > 1
                else means,
            )
        if hasattr(self, "choice_"):  # the count is now the caller's, and not the search's
            del other.choice_, other.choice_method_
            other.warnings_ = [text for text in self.warnings_ if "no clear clusters" not in text]
        return other

    @property
    def cophenetic_correlation_(self) -> float:
        """How faithful the tree is to the sample's dissimilarities. It is computed when asked for."""
        leaves = self._fitted_model
        if leaves.fitted_metric.name == "precomputed":
            return float(self._cophenetic)
        return tree.cophenetic_correlation(
            self.linkage_matrix_, leaves.fitted_metric, leaves.points, leaves.points
        )

    def _results(self) -> Step:
        return self._step(self._fitted_model.labels, LABELS)

    def summary(self) -> pd.DataFrame:
        """Each cluster's size and share, with the sample's size and the agreement between draws."""
        return self._size_table().assign(in_sample=np.bincount(self._model.label_of_center))


@dataclass(repr=False, eq=False)
class AgglomerativeClustering(Hierarchy):
    """Hierarchical clustering from the bottom up, as R's `hclust`.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters.
    height : float, optional
        Where to cut the tree. Give one or the other; with neither, there are 2 clusters.
    linkage : str, optional
        "ward" (R's ward.D2), "complete", "single", "average", "centroid", "median", "weighted"
        or "ward.D". By default, "ward" for the Euclidean metric and "complete" for the others.
    {sampling}
    {shared}

    Attributes
    ----------
    {tree attributes}

    Examples
    --------
    >>> import dunsup as du
    >>> model = du.AgglomerativeClustering(2, linkage="single").fit([[0], [1], [2], [6], [20]])
    >>> model.labels_, model.cut(height=1.5).labels_
    (array([0, 0, 0, 0, 1], dtype=int32), array([0, 0, 0, 1, 2], dtype=int32))
    """

    _: KW_ONLY
    linkage: str | None = None

    _tag = "AgglomerativeClustering"
    _command = "hierarchical"
    _example = "lake/ -k 5 --scale --linkage average --out tree"
    _purpose = "Hierarchical clustering joins the most alike rows into ever larger groups."
    _auto: ClassVar = (10_000, 3000, 3)

    def _cell_bytes(self, n: int, d: int) -> int:
        return 0 if build.works_on_rows(metric_name(self.metric), self._method(), n, d) else 4

    def _most_exact(self, d: int, weighted: bool) -> int:
        method, least = self._method(), self._auto[0]
        if not build.works_on_rows(metric_name(self.metric), method, least + 1, d):
            return least
        if weighted and method == "centroid":  # it then needs a matrix
            return least
        most = _MOST_LINEAR_ROWS[method] * min(1.0, _FEW_FEATURES / d) ** 0.5
        return max(least, int(most))

    def _method(self) -> str:
        return self.linkage or ("ward" if metric_name(self.metric) == "euclidean" else "complete")

    def _check(self) -> None:
        super()._check()
        check_choice("linkage", self._method(), build.LINKAGES)
        name = metric_name(self.metric)
        if self._method() in build.GEOMETRIC and name not in ("euclidean", "precomputed"):
            raise ValueError(
                f"linkage={self.linkage!r} needs Euclidean distances, and has no meaning with "
                f"metric={name!r}. Use linkage='average' or linkage='complete'."
            )

    def _build(self, fitted_metric: FittedMetric, draw: WeightedRows) -> Array:
        return build.agglomerative(
            fitted_metric, draw.values, fitted_metric.points_of(draw), draw.weights, self._method()
        )

    def _remarks(self) -> list[str]:
        described = (
            f"{self._method().capitalize()} linkage, with coefficient {self.coefficient_:.3f}."
        )
        return [described, *super()._remarks()]


@dataclass(repr=False, eq=False)
class DivisiveClustering(Hierarchy):
    """Hierarchical clustering from the top down, as R's `diana`.

    A height is a cluster's diameter.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters.
    height : float, optional
        Where to cut the tree. Give one or the other; with neither, there are 2 clusters.
    {sampling}
    {shared}

    Attributes
    ----------
    {tree attributes}

    Examples
    --------
    >>> import dunsup as du
    >>> du.DivisiveClustering(3).fit_predict([[0], [1], [2], [6], [20]])
    array([0, 0, 0, 1, 2], dtype=int32)
    """

    _tag = "DivisiveClustering"
    _command = "divisive"
    _example = "lake/ -k 3 --scale --out tree"
    _purpose = "Divisive clustering splits the rows into ever smaller groups."
    _auto: ClassVar = (5000, 2000, 3)

    def _build(self, fitted_metric: FittedMetric, draw: WeightedRows) -> Array:
        return build.divisive(
            fitted_metric, draw.values, fitted_metric.points_of(draw), draw.weights
        )

    def _remarks(self) -> list[str]:
        return [f"Divisive coefficient {self.coefficient_:.3f}.", *super()._remarks()]
