"""What every estimator shares: fitting through a `Training`, and scoring through a `Chain`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dunsup.copying import check_not_copying
from dunsup.data.inputs import as_source
from dunsup.data.source import Source
from dunsup.docstrings import completed
from dunsup.engine.blas import serial_blas
from dunsup.engine.threads import interruptible
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import DataError, DunsupWarning, check_choice, listed, warn
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric, euclidean
from dunsup.monitoring.reference import Measure, Reference
from dunsup.prepare.features import Typing
from dunsup.prepare.options import Options
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.recipe import Recipe, why_dense
from dunsup.prepare.sparsity import Sparsity
from dunsup.prepare.training import Training
from dunsup.previous import Previous, best_numbers, changes
from dunsup.scoring.chain import Chain, ResultColumns, Step, numbered
from dunsup.scoring.results import array_results, as_pandas, row_results, sparse_results
from dunsup.scoring.scans import total_of
from dunsup.stored import Layout, register
from dunsup.sweep import Sweep

#: Fitted attributes, by name.
Fitted = dict[str, Any]
LABELS = ResultColumns("cluster", np.int32)
#: A cluster is only outliers if it has at most this many rows, and this share of the mean size.
_HANDFUL, _TINY_SHARE = 5, 0.005
#: More clusters than this are an index or a codebook, in which tiny ones do no harm.
_MOST_SEGMENTS = 100
#: For outlier scores, a handful of rows under this share of the mean size is no cluster.
_OUTLYING_SHARE = 0.05
#: Matching is cubic in the clusters.
_MOST_MATCHED = 2000
OUTLIER_SCORE = ResultColumns("outlier_score", np.float64)


class NotConvergedWarning(DunsupWarning, ConvergenceWarning):
    """The fit stopped short. scikit-learn's filters for this apply too."""


@dataclass(repr=False, eq=False)
class Estimator(Options, BaseEstimator):
    """A subclass is a dataclass of its own parameters, with `_fit`, `_results` and `summary`.

    It describes itself with the class attributes and the hooks below.
    """

    #: Its name in model files, which is also its export. By default, its module and class.
    _tag: ClassVar[str]
    #: The private attributes that are saved, by their keys in the file. Public ones always are.
    _saved_state: ClassVar[dict[str, str]] = {n: n for n in ("_recipe", "_model", "_reference")}
    #: Its subcommand, and the arguments of an example. Both must be plain literals.
    _command: ClassVar[str]
    _example: ClassVar[str]
    #: What the method does, in a sentence for a reader of the report.
    _purpose: ClassVar[str] = ""
    #: The parameter that says how many clusters or components there are.
    _size_parameter: ClassVar[str] = "n_clusters"

    #: During a refit, the model that it starts from.
    _previous: ClassVar[Any] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        tag = vars(cls).get("_tag") or f"{cls.__module__}.{cls.__qualname__}"
        register(cls, Layout(tag, None))
        cls.__doc__ = cls.__doc__ and completed(cls.__doc__)

    if TYPE_CHECKING:  # the fitted attributes, which `_adopt` sets

        def __getattr__(self, name: str) -> Any: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        y : any, optional
            Ignored.
        sample_weight : array of shape (rows,), or a column name, optional
            A weight counts as that many repeats of the row.
        """
        return self._fit_after(None, X, sample_weight)

    def refit(self, X: Any, sample_weight: Any = None) -> Self:
        """A new model with the same parameters, fitted to new data, that continues this one.

        It starts from this one where the method can. Clusters keep their numbers and names, and
        components their signs. The new model's `changes_` says which clusters moved, split or vanished.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.

        Examples
        --------
        >>> import dunsup as du
        >>> january = du.KMeans(2).fit([[0.0], [1.0], [2.0], [9.0]])
        >>> january.refit([[1.0], [8.0], [9.0], [10.0]]).cluster_centers_.ravel()
        array([1., 9.])
        """
        check_is_fitted(self)
        fresh: Self = clone(self)
        return fresh._fit_after(self, X, sample_weight)

    def _fit_after(
        self,
        earlier: Self | None,
        X: Any,
        sample_weight: Any,
        before: tuple[Any, Any] | None = None,
    ) -> Self:
        self._check()
        source, fitter = self._source(X), self
        if earlier is not None:
            fitter = copy.copy(self)._as_chosen_by(earlier)

        def work() -> tuple[Fitted, Training]:
            preparation = Preparation(source, fitter, sample_weight, fitter._needs())
            with preparation.survey(
                replace(fitter._survey(preparation), keeps_reference=True)
            ) as training:
                if earlier is not None:
                    fitter.__dict__["_previous"] = Previous(earlier, training.recipe, before)
                return fitter._fit(training), training

        with serial_blas():
            fitted, training = interruptible(work)
            return self._adopt(
                fitted, training, earlier and Previous(earlier, training.recipe, before)
            )

    def _as_chosen_by(self, earlier: Self) -> Self:
        """Itself, with whatever the earlier fit searched for held fixed."""
        return self

    def _continue(self, previous: Previous, rows: WeightedRows, training: Training) -> None:
        """Take over the numbering or the signs of an earlier model, judging by these rows."""

    def set_params(self, **params: Any) -> Self:
        """Change parameters. `unknown` takes effect at once, and the others at the next fit.

        Parameters
        ----------
        **params
            The new values, by name.
        """
        if "unknown" in params and "_recipe" in vars(self) and self._recipe.unknown != "missing":
            check_choice("unknown", params["unknown"], ["error", "ignore"])
            self.__dict__["_recipe"] = replace(self._recipe, unknown=params["unknown"])
        changed: Self = super().set_params(**params)
        return changed

    def outlier_score(self, X: Any) -> Any:
        """For each row, from 0 to 1, the share of the training rows that are more typical.

        It has the shape (rows,), and is lazy for lazy input. `augment(outliers=True)` also names the odd columns.

        Examples
        --------
        >>> import dunsup as du
        >>> du.KMeans(1).fit([[0.0], [1.0], [1.0], [2.0]]).outlier_score([[1.0], [2.0], [9.0]])
        array([0. , 0.5, 1. ])
        """
        scores = partial(_outlier_scores, self._require_reference("outlier_score"), self._oddness())
        return self._rows(X, scores, OUTLIER_SCORE)

    def _require_reference(self, what: str) -> Reference:
        check_is_fitted(self)
        if "_reference" not in vars(self):
            raise ValueError(
                f"{what} needs a reference of the training rows, and this model was saved by a release "
                "that kept none. Call refit on data like those rows, and use the model that it returns."
            )
        reference: Reference = self._reference
        return reference

    def _oddness(self) -> Measure:
        """A function of cleaned rows that is larger for a less typical one."""
        return partial(_distance_from_shift, self._recipe)

    def _measures(self) -> dict[str, Measure]:
        """What the reference keeps the distribution of."""
        return {"oddness": self._oddness()}

    def _labeller(self) -> tuple[Measure | None, Array]:
        """The function that labels cleaned rows, and the clusters' sizes, if there are clusters."""
        return None, np.zeros(0)

    def prepared(self, data: Any) -> Any:
        """The features as the model sees them, of shape (rows, features), with NaN for a dropped row.

        Lazy input gives a Dask array that is chunked by rows, and other input a NumPy array.
        Sparse input stays sparse unless it is centred. A dropped row then has NaN in its first feature.

        Parameters
        ----------
        data : any input
            A path, a `Dataset`, a Dask collection, a frame or an array.

        Examples
        --------
        >>> import dunsup as du
        >>> rows = [[0.0], [2.0], [4.0]]
        >>> du.PCA(scale=True).fit(rows).prepared(rows).ravel()
        array([-1.,  0.,  1.])
        """
        check_is_fitted(self)
        recipe, source = self._recipe, self._source(data)
        step = Step(type(self).__name__, recipe, recipe.analysed, (ResultColumns(recipe.names),))
        if not recipe.shift.any():
            rows = replace(
                step, outputs=(ResultColumns(recipe.names, None, True),), sparsity="where quicker"
            )
            if (chain := Chain([rows], source)).reads_sparse:
                return sparse_results(chain, source)
        return array_results(Chain([step], source), source)

    def _adopt(self, fitted: Fitted, training: Training, previous: Previous | None = None) -> Self:
        """Replace the fitted state all at once, so that a failed fit leaves the last one whole."""
        recipe = training.recipe
        for name in self._fitted():
            delattr(self, name)
        self._recipe: Recipe = recipe
        self.n_samples_: int = training.moments.rows
        self.n_dropped_: int = training.n_dropped
        self.n_passes_: int = training.passes.count
        self.__dict__.update(fitted)
        rows = training.reference_rows()
        if previous is not None:
            self._continue(previous, rows, training)
        self._finish(training)
        label, sizes = self._labeller()
        self._reference = Reference.of(training, rows, self._measures(), label, len(sizes))
        self.warnings_: list[str] = [str(warning) for warning in training.warnings]
        for warning in training.warnings:
            warn(warning)
        return self

    @property
    def feature_names_in_(self) -> Array:
        """(inputs,) the columns that the model reads, with an entry for each element of a vector."""
        return np.array(list(self._recipe.inputs), object)

    @property
    def n_features_in_(self) -> int:
        """How many columns an array must have to be scored."""
        return self._recipe.array_width or len(self._recipe.inputs)

    @property
    def feature_names_(self) -> Array:
        """(features,) the names after one-hot expansion: the columns of centres and components."""
        return np.array(list(self._recipe.names), object)

    def _fitted(self) -> Fitted:
        """Everything that `fit` set."""
        state, private = vars(self).items(), self._saved_state.values()
        return {n: v for n, v in state if n in private or (n[-1] == "_" and n[0] != "_")}

    def _saved(self) -> Fitted:
        """What a model file holds beside the parameters."""
        keys = {name: key for key, name in self._saved_state.items()}
        return {keys.get(name, name): value for name, value in self._fitted().items()}

    def _restore(self, state: Fitted) -> None:
        """The inverse of `_saved`."""
        self.__dict__.update({self._saved_state.get(key, key): v for key, v in state.items()})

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

    def _needs(self) -> Needs:
        """How it takes its rows, in the fit and in scoring."""
        return Needs(
            self._typing(),
            sparsity=self._sparsity,
            why_dense=f"{type(self).__name__} needs dense rows",
        )

    def _survey(self, preparation: Preparation) -> Survey:
        """What the first pass should do beside finding the moments."""
        return Survey()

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

    def _tables(self) -> dict[str, pd.DataFrame]:
        """The tables that describe the fit, by caption."""
        return {"Summary": self.summary()}

    def _why(self) -> str:
        """Why there are this many clusters or components, if `choose_k` did not decide."""
        return f"{getattr(self, self._size_parameter)} were asked for."

    @property
    def _sparsity(self) -> Sparsity:
        """When its `_model` takes sparse rows."""
        return "never"

    def _step(self, function: Callable[[Array], Any], *outputs: ResultColumns) -> Step:
        return Step(type(self).__name__, self._recipe, function, outputs, self._sparsity)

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
        steps = self.missing, self.clip is not None, bool(self.scale and self.normalize)
        tags.input_tags.sparse = self._sparsity != "never" and not why_dense(*steps, True)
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
        return as_pandas(step.outputs[0], result, source.index)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, then `transform`.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.
        """
        source = self._source(X)
        return self.fit(source, y, sample_weight).transform(source)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : list of str, optional
            Ignored. It is there for scikit-learn's Pipelines.
        """
        return np.array(self._transformation().outputs[0].columns, object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` give "pandas" or "polars" frames for in-memory input, or "default".

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            None changes nothing.
        """
        if transform is not None:
            check_choice("transform", transform, ["default", "pandas", "polars"])
            self._container = transform
        return self

    def _saved(self) -> Fitted:
        return ({"_container": self._container} if self._container else {}) | super()._saved()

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


def _distance_from_shift(recipe: Recipe, rows: Any) -> Array:
    return CenterIndex(recipe.shift[None], recipe.factor).squares(rows)[1]


def _outlier_scores(reference: Reference, oddness: Measure, rows: Any) -> Array:
    return reference.scores(oddness(rows))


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
        raise DataError(
            f"Cannot make {clusters:,} clusters from {rows:,} usable row(s) (n_samples={rows}). "
            "Ask for fewer clusters."
        )


def check_size_is_free(init: Any) -> None:
    """Refuse to choose k for a fit that has a given start."""
    if not isinstance(init, str):
        raise ValueError("An init that is an array fixes k, so there is nothing to choose.")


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
