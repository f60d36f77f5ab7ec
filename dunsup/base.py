"""What every estimator shares: fitting through a `Training`, and scoring through a `Chain`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dunsup.data.inputs import as_source
from dunsup.data.source import Source
from dunsup.docstrings import completed
from dunsup.engine.blas import serial_blas
from dunsup.engine.threads import interruptible
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import DunsupWarning, check_choice, warn
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array
from dunsup.monitoring.reference import Measure, Reference
from dunsup.prepare.features import Typing
from dunsup.prepare.options import Options
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.recipe import Recipe, why_dense
from dunsup.prepare.sparsity import Sparsity
from dunsup.prepare.training import Training
from dunsup.previous import Previous
from dunsup.scoring.chain import Chain, ResultColumns, Step
from dunsup.scoring.results import array_results, as_pandas, row_results, sparse_results
from dunsup.scoring.scans import total_of
from dunsup.stored import Layout, register

#: Fitted attributes, by name.
Fitted = dict[str, Any]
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


def _distance_from_shift(recipe: Recipe, rows: Any) -> Array:
    return CenterIndex(recipe.shift[None], recipe.factor).squares(rows)[1]


def _outlier_scores(reference: Reference, oddness: Measure, rows: Any) -> Array:
    return reference.scores(oddness(rows))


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
