"""What every clusterer shares: labels, sizes, names, and numbers that last through a refit."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClusterMixin, clone
from sklearn.utils.validation import check_is_fitted

from dunsup.base import Estimator, Transformer
from dunsup.copying import check_not_copying
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import TooFewRowsError, listed
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric, euclidean
from dunsup.monitoring.reference import Measure
from dunsup.prepare.training import Training
from dunsup.previous import Previous, best_numbers, changes
from dunsup.scoring.chain import ResultColumns, Step, numbered
from dunsup.sweep import Sweep

LABELS = ResultColumns("cluster", np.int32)
#: A cluster is only outliers if it has at most this many rows, and this share of the mean size.
_HANDFUL, _TINY_SHARE = 5, 0.005
#: More clusters than this are an index or a codebook, in which tiny ones do no harm.
_MOST_SEGMENTS = 100
#: For outlier scores, a handful of rows under this share of the mean size is no cluster.
_OUTLYING_SHARE = 0.05
#: Matching is cubic in the clusters.
_MOST_MATCHED = 2000


class Clusterer(ClusterMixin, Estimator):
    """An estimator whose `_model` has `labels(rows)`, in its final numbering."""

    cluster_sizes_: Array
    labels_: Array

    #: How `choose_k` fits many values of k.
    _sweep: ClassVar[type[Sweep]] = Sweep
    #: The sizes that it searches by default, if its size parameter takes a list.
    _own_sizes: ClassVar[Sequence[int]] = ()
    #: Whether categories can outweigh numbers by the mere way that they are coded.
    _may_copy_categories: ClassVar[bool] = True

    #: The fitted attributes that have an entry for each cluster.
    _by_cluster: ClassVar[tuple[str, ...]] = ("cluster_sizes_",)

    def named(self, names: Mapping[int, str] | Sequence[str]) -> Self:
        """A copy whose clusters have these names. Others keep any that they have, or their numbers.

        `augment` and `write` then add `cluster_name`, and profiles, plots and reports use it.

        Parameters
        ----------
        names : dict of {cluster: name}, or list
            A list has the names in the clusters' order.

        Examples
        --------
        >>> import dunsup as du
        >>> du.KMeans(2).fit([[0.0], [1.0], [9.0]]).named({0: "core"}).cluster_names_
        ['core', '1']
        """
        check_is_fitted(self)
        found, other = list(self._cluster_names()), copy.copy(self)
        for number, name in names.items() if isinstance(names, Mapping) else enumerate(names):
            if number not in range(len(found)):
                raise ValueError(
                    f"There is no cluster {number!r}: they are numbered 0 to {len(found) - 1}."
                )
            found[number] = str(name)
        other.cluster_names_ = found
        return other

    def _cluster_names(self) -> list[str]:
        return list(vars(self).get("cluster_names_") or map(str, range(len(self.cluster_sizes_))))

    def _labeller(self) -> tuple[Measure | None, Array]:
        return self._model.labels, self.cluster_sizes_

    def _is_typical(self) -> Array:
        """(clusters,) False for one that is only a few outliers, whose rows must not pass as typical."""
        rows = self.cluster_sizes_ * (self.n_samples_ / self.cluster_sizes_.sum())
        return np.asarray(rows > min(_HANDFUL, _OUTLYING_SHARE * self.n_samples_ / len(rows)))

    def _continue(self, previous: Previous, rows: WeightedRows, training: Training) -> None:
        earlier, k = previous.estimator, len(self.cluster_sizes_)
        numbers = matches = np.arange(k)
        if k <= _MOST_MATCHED:  # more are numbered by their start
            old, new = previous.labels(rows.values), self._model.labels(rows.values)
            table = np.zeros((len(earlier.cluster_sizes_) + 1, k + 1))
            np.add.at(table, (old, new), rows.weights)
            numbers, matches = best_numbers(table[:-1, :-1])
            self.changes_ = changes(table[:-1, :-1], matches, numbers)
        order, relabel = np.argsort(numbers), np.append(numbers, -1).astype(np.int32)
        for name in self._by_cluster:
            value = getattr(self, name)
            is_table = isinstance(value, pd.DataFrame)
            keeps_index = is_table and value.index.name == "cluster"
            value = value.iloc[order] if is_table else value[order]
            setattr(self, name, value.set_axis(value.index.sort_values()) if keeps_index else value)
        self.__dict__["_model"] = replace(
            self._model, label_of_center=relabel[self._model.label_of_center]
        )
        if "labels_" in vars(self):
            self.labels_ = relabel[self.labels_]
        if "cluster_names_" in vars(earlier):
            self.cluster_names_ = [
                earlier.cluster_names_[old] if old >= 0 else str(c)
                for c, old in enumerate(matches[order])
            ]

    def _with_size(self, k: int) -> Self:
        """An unfitted copy for k clusters."""
        other: Self = clone(self).set_params(**{self._size_parameter: k})
        return other

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Clusters": self.summary()}

    def _why(self) -> str:
        return f"{len(self.cluster_sizes_)} were asked for. No other count was compared."

    def _pictures(self) -> dict[str, str]:
        """Captions for its own plots in the report, by their names in `dunsup.plot`."""
        return {}

    def _evidence(self) -> dict[str, str]:
        """The same for the plots that go with `_why`."""
        return {}

    def _centers(self) -> Array | None:
        """(clusters, features) in the columns' own units, if it has centres."""
        return None

    def _fitted_metric(self) -> FittedMetric:
        """The dissimilarity that it works with."""
        return euclidean(self._recipe, self._recipe.missing == "em")

    def predict(self, X: Any) -> Any:
        """The cluster of each row, of shape (rows,), or -1 for a dropped row. Lazy for lazy input."""
        return self._rows(X, self._fitted_model.labels, LABELS)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then the cluster of each row.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.
        """
        source = self._source(X)
        self.fit(source, y, sample_weight)
        return self.predict(source) if source.lazy else self.labels_

    def _finish(self, training: Training) -> None:
        if not training.weighted:
            self.cluster_sizes_ = np.rint(self.cluster_sizes_).astype(np.int64)
        if not training.source.lazy and "labels_" not in vars(self):
            self.labels_ = self.predict(training.source)
        if training.recipe.levels and training.latest_sample and self._may_copy_categories:
            check_not_copying(training, self._model.labels)
        seen, k = training.moments, len(self.cluster_sizes_)
        rows = self.cluster_sizes_ * (seen.rows / seen.weight)
        tiny = np.flatnonzero((rows > 0) & (rows <= min(_HANDFUL, _TINY_SHARE * seen.rows / k)))
        if len(tiny) and k <= _MOST_SEGMENTS:
            training.warn(
                f"Cluster(s) {listed(map(str, tiny))} hold only {max(1, round(rows[tiny].sum()))} of {seen.rows:,} rows: "
                "outliers have taken the place of a segment. Check those rows, tame them with log= or "
                "clip=(0.01, 0.99), or ask for more clusters."
            )

    def _size_table(self) -> pd.DataFrame:
        """The first columns of every clusterer's summary."""
        check_is_fitted(self)
        sizes = self.cluster_sizes_
        index = pd.RangeIndex(len(sizes), name="cluster")
        return pd.DataFrame({"size": sizes, "share": sizes / sizes.sum()}, index)

    def _with_means(self, table: pd.DataFrame, *means: pd.DataFrame) -> pd.DataFrame:
        """A summary. Its corner says which means were taken on the log scale, and so are not a profile's."""
        logged = [self._recipe.inputs[j] for j in self._recipe.logged]
        note = f"geometric means of {listed(logged, 3)}" if logged else None
        return pd.concat([table, *means], axis=1).rename_axis(columns=note)


class CenterClusterer(Clusterer, Transformer):
    """A clusterer whose `_model` also has `points`, `distances(rows)` and `matches(rows)`."""

    def _oddness(self) -> Measure:
        model = self._model
        is_typical = self._is_typical()[model.label_of_center]
        if not is_typical.all():
            model = replace(
                model,
                points=model.points[is_typical],
                label_of_center=model.label_of_center[is_typical],
            )
        return partial(_center_distances, model, self._recipe.missing == "em")

    def _transformation(self) -> Step:
        model = self._fitted_model
        return self._step(model.distances, ResultColumns(numbered("distance_", len(model.points))))

    def _results(self) -> Step:
        return self._step(
            self._fitted_model.matches, LABELS, ResultColumns("cluster_distance", np.float64)
        )


class SoftClusterer(Clusterer):
    """A clusterer whose `_model` also has `label_of_center`, `memberships(rows)` and `matches(rows)`."""

    def _results(self) -> Step:
        return self._step(
            self._fitted_model.matches, LABELS, ResultColumns("cluster_probability", np.float64)
        )

    def predict_proba(self, X: Any) -> Any:
        """Each row's memberships, of shape (rows, clusters). Lazy for lazy input."""
        model = self._fitted_model
        names = numbered("probability_", len(model.label_of_center))
        return self._rows(X, model.memberships, ResultColumns(names, np.float64))


def _center_distances(model: Any, has_holes: bool, rows: Any) -> Array:
    distances = model.matches(rows)[1]
    return np.asarray(
        distances / np.sqrt(1 - np.isnan(rows).mean(axis=1) + 1e-300) if has_holes else distances
    )


def order_by_size(sizes: Array, centers: Array | None = None) -> Array:
    """The clusters from largest to smallest. Equal ones go by their centres, or stay in order."""
    ties = () if centers is None else centers.T[:8][::-1]
    return np.lexsort((*ties, -sizes))


def check_enough_rows(clusters: int, training: Training) -> None:
    """Refuse more clusters than rows."""
    if clusters > (rows := training.moments.rows):
        raise TooFewRowsError(
            f"Cannot make {clusters:,} clusters from {rows:,} usable row(s) (n_samples={rows}). "
            "Ask for fewer clusters."
        )


def check_size_is_free(init: Any) -> None:
    """Refuse to choose k for a fit that has a given start."""
    if not isinstance(init, str):
        raise ValueError("An init that is an array fixes k, so there is nothing to choose.")
