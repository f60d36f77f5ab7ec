"""What every estimator shares: fitting through a `Training`, and scoring through a `Chain`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dunsup.data.frames import FrameSource
from dunsup.data.inputs import as_source
from dunsup.data.source import Source
from dunsup.engine.blas import serial_blas
from dunsup.errors import DataError, DunsupWarning, check_choice, warn
from dunsup.kernels.jit import Array
from dunsup.prepare.features import Typing
from dunsup.prepare.options import SHARED_PARAMETERS, Options
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training
from dunsup.scoring.chain import Chain, ResultColumns, Step, numbered
from dunsup.scoring.results import as_pandas, row_results
from dunsup.scoring.scans import total_of

#: Fitted attributes, by name.
Fitted = dict[str, Any]
_PRIVATE_STATE = ("_recipe", "_model", "_leaf_of_row", "_cophenetic")
LABELS = ResultColumns("cluster", np.int32)


class NotConvergedWarning(DunsupWarning, ConvergenceWarning):
    """The fit stopped short. scikit-learn's filters for this apply too."""


@dataclass(repr=False, eq=False)
class Estimator(Options, BaseEstimator):
    """A subclass is a dataclass of its own parameters, with `_fit`, `_results` and `summary`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = cls.__doc__ and inspect.cleandoc(cls.__doc__).replace(
            "{shared}", SHARED_PARAMETERS
        )

    if TYPE_CHECKING:  # the fitted attributes, which `_adopt` sets

        def __getattr__(self, name: str) -> Any: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : path, Dataset, Dask collection, frame or array of shape (rows, columns)
        y : ignored
        sample_weight : array of shape (rows,), or a column name, optional
            A weight counts as that many repeats of the row.
        """
        self._check()
        source = self._source(X)
        with serial_blas(), Training(source, self, sample_weight, self._typing()) as training:
            return self._adopt(self._fit(training), training)

    def _adopt(self, fitted: Fitted, training: Training) -> Self:
        """Replace the fitted state all at once, so that a failed fit leaves the last one whole."""
        recipe = training.recipe
        for name in self._fitted():
            delattr(self, name)
        self._recipe: Recipe = recipe
        self.n_samples_: int = training.moments.rows
        self.n_dropped_: int = training.n_dropped
        self.n_passes_: int = training.rows.passes
        self.warnings_: list[str] = [str(warning) for warning in training.warnings]
        self.__dict__.update(fitted)
        self._finish(training)
        for warning in training.warnings:
            warn(warning)
        return self

    @property
    def feature_names_in_(self) -> Array:
        """(inputs,) the columns that the model reads, with an entry for each element of a vector."""
        return np.array(self._recipe.inputs, object)

    @property
    def n_features_in_(self) -> int:
        """How many columns an array must have to be scored."""
        return self._recipe.array_width or len(self._recipe.inputs)

    @property
    def feature_names_(self) -> Array:
        """(features,) the names after one-hot expansion: the columns of centres and components."""
        return np.array(self._recipe.names, object)

    def _fitted(self) -> Fitted:
        """Everything that `fit` set."""
        state = vars(self).items()
        return {n: v for n, v in state if n in _PRIVATE_STATE or (n[-1] == "_" and n[0] != "_")}

    def _saved(self) -> Fitted:
        """What a model file holds beside the parameters."""
        return {n: v for n, v in vars(self).items() if n == "_container"} | self._fitted()

    def _check_loaded(self) -> None:
        """Kernels do not check their bounds, so a file's arrays must agree before any runs."""
        if not self._model.shapes_match(self._recipe.width):
            raise ValueError("its arrays do not agree in shape")

    def _check(self) -> None:
        """Refuse bad parameters before any data is read."""

    def _source(self, X: Any) -> Source:
        return as_source(X)

    def _typing(self) -> Typing | None:
        return None

    def _fit(self, training: Training) -> Fitted:
        """The estimator's own results. `_model` holds what scoring needs."""
        raise NotImplementedError

    def _finish(self, training: Training) -> None:
        """Set what can only be computed from a fitted model."""

    def _results(self) -> Step:
        """The columns that `augment` adds."""
        raise NotImplementedError

    def summary(self) -> pd.DataFrame:
        """A table of the fit that reads like R's summary."""
        raise NotImplementedError

    def _remarks(self) -> list[str]:
        """Sentences that go with the summary."""
        return []

    def _step(self, function: Callable[[Array], Any], *outputs: ResultColumns) -> Step:
        return Step(type(self).__name__, self._recipe, function, outputs)

    def _rows(self, X: Any, function: Callable[[Array], Any], output: ResultColumns) -> Any:
        source = self._source(X)
        return row_results(Chain([self._step(function, output)], source), source)

    def _total(
        self, X: Any, function: Callable[[Array], Array], sample_weight: Any
    ) -> tuple[float, float]:
        """The weighted sum of a function of each row, and the total weight."""
        return total_of(self._step(function), self._source(X), sample_weight)

    @property
    def _fitted_model(self) -> Any:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow, and has the message
            check_is_fitted(self)
        return vars(self)["_model"]

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error" or self._typing() is not None
        return tags


class Transformer(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """An estimator with `transform`. scikit-learn's own wrapper would collect a lazy result."""

    _container: str | None = None

    def _transformation(self) -> Step:
        """The step that `transform` applies."""
        raise NotImplementedError

    def transform(self, X: Any) -> Any:
        """Transform rows, to shape (rows, outputs). Lazy input gives a lazy result."""
        step, source = self._transformation(), self._source(X)
        result = row_results(Chain([step], source), source)
        container = self._container or get_config()["transform_output"]
        if source.lazy or container == "default":
            return result
        if container == "polars":
            import polars

            return polars.from_numpy(result, step.outputs[0].columns, orient="row")
        index = source.frame.index if isinstance(source, FrameSource) else None
        return as_pandas(step.outputs[0], result, index)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then `transform`."""
        source = self._source(X)
        return self.fit(source, y, sample_weight).transform(source)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives."""
        return np.array(self._transformation().outputs[0].columns, object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` give "pandas" or "polars" frames for in-memory input, or "default"."""
        if transform is not None:
            check_choice("transform", transform, ["default", "pandas", "polars"])
            self._container = transform
        return self

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        return clone.set_output(transform=self._container)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Clusterer(ClusterMixin, Estimator):
    """An estimator whose `_model` has `labels(rows)`, in its final numbering."""

    cluster_sizes_: Array

    def predict(self, X: Any) -> Any:
        """The cluster of each row, of shape (rows,), or -1 for a dropped row. Lazy for lazy input."""
        return self._rows(X, self._fitted_model.labels, LABELS)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then the cluster of each row."""
        source = self._source(X)
        self.fit(source, y, sample_weight)
        return self.predict(source) if source.lazy else self.labels_

    def _finish(self, training: Training) -> None:
        if not training.weighted:
            self.cluster_sizes_ = np.rint(self.cluster_sizes_).astype(np.int64)
        if not training.source.lazy and "labels_" not in vars(self):
            self.labels_: Array = self.predict(training.source)

    def _size_table(self) -> pd.DataFrame:
        """The first columns of every clusterer's summary."""
        check_is_fitted(self)
        sizes = self.cluster_sizes_
        index = pd.RangeIndex(len(sizes), name="cluster")
        return pd.DataFrame({"size": sizes, "share": sizes / sizes.sum()}, index)


class CenterClusterer(Clusterer, Transformer):
    """A clusterer whose `_model` also has `points`, `distances(rows)` and `matches(rows)`."""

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


def order_by_size(sizes: Array, centers: Array | None = None) -> Array:
    """The clusters from largest to smallest. Equal ones go by their centres, or stay in order."""
    ties = () if centers is None else centers.T[:8][::-1]
    return np.lexsort((*ties, -sizes))


def check_enough_rows(clusters: int, training: Training) -> None:
    """Refuse more clusters than rows."""
    if clusters > (rows := training.moments.rows):
        raise DataError(
            f"Cannot make {clusters:,} clusters from {rows:,} usable row(s) (n_samples={rows}). "
            "Ask for fewer clusters."
        )


def estimators_of(model: Any) -> list[Any]:
    """The fitted dunsup estimators of a model or a Pipeline, in order."""
    if hasattr(model, "steps"):
        steps = (step for _, step in model.steps if step not in (None, "passthrough"))
        return [estimator for step in steps for estimator in estimators_of(step)]
    if not isinstance(model, Estimator):
        raise TypeError(
            f"Expected a dunsup estimator or a Pipeline of them, got {type(model).__name__}."
        )
    check_is_fitted(model)
    return [model]


def steps_of(model: Any) -> list[Step]:
    """The steps that lead from a model's input to the columns that `augment` adds."""
    *before, last = estimators_of(model)
    return [*(estimator._transformation() for estimator in before), last._results()]
