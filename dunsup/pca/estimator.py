"""The PCA estimator."""

import numbers
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dunsup.base import Fitted, NotConvergedWarning, Transformer
from dunsup.data.inputs import as_source
from dunsup.engine.blas import serial_blas
from dunsup.engine.merging import merge_all
from dunsup.engine.resources import require_memory
from dunsup.errors import DataError, check_choice, check_count
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.pca import randomized, tsqr, validation
from dunsup.pca.projection import Projection
from dunsup.prepare.preparation import Preparation, Survey
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training
from dunsup.scoring.chain import Chain, ResultColumns, Step, numbered
from dunsup.scoring.results import row_results

#: "auto" tries the randomized solver from this many features, if few components are wanted.
_WIDE, _FEATURES_PER_COMPONENT = 1000, 25
#: The most features for the exact solver, whose time grows with their cube.
MOST_EXACT_FEATURES = 20_000


@dataclass(repr=False, eq=False)
class PCA(Transformer):
    """Principal component analysis, in one pass over data of any length.

    Parameters
    ----------
    n_components : int, float, "cv" or None
        A count, the share of the variance to reach, or "cv" to choose by cross-validation.
        None keeps them all.
    whiten : bool
        Scales each component's scores to unit variance.
    solver : {"auto", "tsqr", "cholesky", "randomized"}
        "tsqr" is Householder's QR, the most accurate. "cholesky" is several times quicker, and
        good to eight digits or more. "randomized" iterates, and suits a few components of wide
        data. "auto" tries that there, and otherwise takes "cholesky".
    {shared}

    Attributes
    ----------
    components_ : array of shape (components, features)
        Unit vectors, each with its largest loading positive.
    loadings_ : DataFrame of shape (features, components)
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of shape (components,)
    mean_ : array of shape (features,)
        In the columns' own units.
    scale_ : array of shape (features,)
        What each centred feature was divided by.
    n_components_ : int
    cv_errors_ : array
        With "cv": the share of the variance that 0, 1, ... components fail to predict.
    solver_ : str
        The solver whose result this is.

    Examples
    --------
    >>> import dunsup as du
    >>> pca = du.PCA(1).fit([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]])
    >>> pca.components_
    array([[0.6, 0.8]])
    >>> pca.transform([[6.0, 8.0]])
    array([[5.]])
    """

    n_components: int | float | str | None = None
    _: KW_ONLY
    whiten: bool = False
    solver: str = "auto"

    _tag = "PCA"
    _command = "pca"
    _example = "lake/ --columns 'dep_*,distance' --scale --components 0.9 --out scores"
    _purpose = "Principal components combine the columns into a few scores that keep as much of their variation as possible."
    _size_parameter = "n_components"

    def _check(self) -> None:
        check_choice("solver", self.solver, ["auto", "tsqr", "cholesky", "randomized"])
        check_choice("whiten", self.whiten, [False, True])
        wanted = self.n_components
        if isinstance(wanted, str) and wanted == "cv":
            check_choice(
                'With n_components="cv", solver', self.solver, ["auto", "tsqr", "cholesky"]
            )
        elif isinstance(wanted, int | np.integer):
            check_count("n_components", wanted)
        elif wanted is not None and not (
            isinstance(wanted, numbers.Real) and 0 < float(wanted) <= 1
        ):
            raise ValueError(
                f"n_components must be a count, a share between 0 and 1, 'cv' or None, not {wanted!r}."
            )

    def _first_solver(self, d: int) -> str:
        if self.solver != "auto":
            return self.solver
        is_few = self._count is not None and d >= max(_WIDE, _FEATURES_PER_COMPONENT * self._count)
        return "randomized" if is_few else "cholesky"

    def _survey(self, preparation: Preparation) -> Survey:
        d, count = preparation.recipe.width, self._count
        if count is not None and count > d:
            raise DataError(f"Cannot find {count} components in {d} feature(s). Ask for fewer.")
        if (solver := self._first_solver(d)) == "randomized":
            return Survey()
        summarise: Any = tsqr.householder if solver == "tsqr" else tsqr.cholesky
        if is_validated := isinstance(self.n_components, str):
            summarise = partial(validation.scatter_by_fold, summarise, preparation.seed)
        _check_width(d, preparation.passes.most_rows, 3 if is_validated else 1)
        return Survey(summarise, cache=False)

    def _fit(self, training: Training) -> Fitted:
        d, found = training.recipe.width, None
        solver = self._first_solver(d)
        if isinstance(self.n_components, str):
            with serial_blas.lifted(d):
                return self._cross_validated(training) | {"solver_": solver}
        if solver == "randomized":
            found = self._randomized(training)
            trusted = found.converged and found.values[-1] > 1e-9 * found.values[0]
            if not trusted and self.solver == "auto" and d <= MOST_EXACT_FEATURES:
                found, solver = None, "cholesky"
            elif not found.converged:
                training.warn(
                    "The randomized solver did not converge, as neighbouring components explain "
                    "nearly the same variance. Use solver='tsqr' for the exact answer.",
                    NotConvergedWarning,
                )
        if found is None:
            values, vectors = self._exact(training)
        else:
            values, vectors = np.sqrt(found.values), found.vectors
        return self._attributes(training, values, vectors) | {"solver_": solver}

    @property
    def _count(self) -> int | None:
        wanted = self.n_components
        return int(wanted) if isinstance(wanted, int | np.integer) else None

    def _most(self, training: Training) -> int:
        """How many components the rows allow. It refuses to be asked for more."""
        seen = training.moments
        most = min(training.recipe.width, max(seen.rows, round(seen.weight)))
        if seen.rows < 2:
            raise DataError("PCA needs at least 2 usable rows, and the data has 1 (n_samples=1).")
        if (self._count or 0) > most:
            raise DataError(f"Cannot find {self._count} components in {seen.rows} usable rows.")
        return int(most)

    def _enough(self, training: Training, squares: Array) -> int:
        """How many components to keep, given the leading squared singular values."""
        most = self._most(training)
        if self._count is not None or isinstance(self.n_components, str | None):
            return self._count or most
        reached = np.cumsum(squares) >= float(self.n_components) * training.total_squares * (
            1 - 1e-12
        )
        return min(most, int(reached.argmax()) + 1 if reached.any() else max(16, len(squares) + 1))

    def _exact(self, training: Training) -> tuple[Array, Array]:
        if (merged := training.extra_summary) is None:
            _check_width(training.recipe.width, training.passes.most_rows, 1)
            merged = training.rows.reduce(tsqr.scatter_alone, "Factorising")
        seen, most = training.moments, self._most(training)
        count = self._count or most
        factor = training.recipe.factor * (seen.low < seen.high)
        with serial_blas.lifted(min(len(factor), seen.rows)):
            values, vectors = tsqr.decompose(merged.root() * factor, count, self.solver != "tsqr")
        count = self._enough(training, values**2)
        return values[:count], vectors[:count]

    def _cross_validated(self, training: Training) -> Fitted:
        folds = training.extra_summary
        most, seen = self._most(training), training.moments
        if seen.rows < 2 * validation.FOLDS:
            raise DataError(
                f"Cross-validation needs {2 * validation.FOLDS} rows, and there are {seen.rows}."
            )
        factor = training.recipe.factor * (seen.low < seen.high)
        errors = validation.held_out_errors(folds, factor) / (training.total_squares or 1.0)
        count = int(np.argmax(errors <= errors.min() + 1e-12))
        if count == 0:
            training.warn(
                "No component predicts held-out values better than the means do. One was kept."
            )
        values, vectors = tsqr.decompose(
            merge_all(*folds).root() * factor, min(max(count, 1), most), self.solver != "tsqr"
        )
        return self._attributes(training, values, vectors) | {"cv_errors_": errors}

    def _randomized(self, training: Training) -> randomized.Leading:
        seen, d = training.moments, training.recipe.width
        factor = training.recipe.factor * (seen.low < seen.high)
        offset = bool((seen.mean**2 > 16 * seen.variance)[factor > 0].any())

        def multiply(directions: Array) -> Array:
            step = randomized.PowerStep(seen.mean, directions * factor, offset)
            return np.asarray(training.rows.reduce(step, "Power iteration") * factor)

        # Past a sixth of the features, "auto" would have been better off with the exact solver.
        block = randomized.block_size(self._count or 16, d)
        most = max(d // 6, 4 * block) if self.solver == "auto" else 40 * block
        random = np.random.default_rng(training.seed)
        return randomized.leading(multiply, d, partial(self._enough, training), most, random)

    def _attributes(self, training: Training, values: Array, vectors: Array) -> Fitted:
        recipe, seen = training.recipe, training.moments
        if not (total := training.total_squares):
            training.warn("Every feature is constant, so the components are arbitrary.")
        # Equal loadings, as two scaled columns have, must not leave the sign to rounding.
        sizes = np.abs(vectors)
        largest = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - 1e-7)).argmax(axis=1)
        vectors = vectors * np.sign(vectors[np.arange(len(vectors)), largest])[:, None] + 0.0
        variance = values**2 / seen.divisor
        spread = np.ones(len(values))
        if self.whiten:  # whitening would blow rounding error up into a component
            noise = 1e-7 if training.dtype == np.float32 else 1e-15
            floor = (
                8
                * noise
                * np.abs(vectors * recipe.factor)
                @ np.hypot(seen.mean, seen.variance**0.5)
            )
            spread = np.where(np.sqrt(variance) > floor, np.sqrt(variance), 0.0)
        scale = np.ones(recipe.width)
        if recipe.multiplier is not None:
            scale = np.where(recipe.multiplier > 0, reciprocal(recipe.multiplier), np.inf)
        return {
            "_model": Projection(seen.mean, recipe.factor, vectors, spread),
            "components_": vectors,
            "explained_variance_": variance,
            "explained_variance_ratio_": values**2 / (total or 1.0),
            "singular_values_": values,
            "mean_": recipe.to_original(seen.mean),
            "scale_": scale,
            "n_components_": len(values),
        }

    @property
    def _names(self) -> list[str]:
        return list(numbered("PC", len(self._fitted_model.components), first=1))

    @property
    def loadings_(self) -> pd.DataFrame:
        """The components as a table, with a row for each feature, like R's `rotation`."""
        return pd.DataFrame(self._fitted_model.components.T, self.feature_names_, self._names)

    def _transformation(self) -> Step:
        return self._step(self._fitted_model.scores, ResultColumns(self._names))

    def _results(self) -> Step:
        return self._transformation()

    def inverse_transform(self, X: Any) -> Any:
        """Rows in the original units, of shape (rows, features), from their scores."""
        names = tuple(self._names)
        scores = Recipe(names, ("number",) * len(names), missing="drop")
        function = partial(_restore, self._fitted_model, self._recipe)
        step, source = (
            Step("PCA", scores, function, (ResultColumns(self._recipe.names),)),
            as_source(X),
        )
        return row_results(Chain([step], source), source)

    def reconstruction_error(self, X: Any) -> Any:
        """Each row's squared distance from its reconstruction, of shape (rows,), after scaling."""
        return self._rows(X, self._fitted_model.errors, ResultColumns("reconstruction_error"))

    def summary(self) -> pd.DataFrame:
        """The importance of the components, of shape (3, components), as in R."""
        check_is_fitted(self)
        shares = self.explained_variance_ratio_
        return pd.DataFrame(
            [np.sqrt(self.explained_variance_), shares, np.cumsum(shares)],
            ["Standard deviation", "Proportion of Variance", "Cumulative Proportion"],
            self._names,
        )

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Importance of components": self.summary(), "Loadings": self.loadings_.round(4)}

    def _why(self) -> str:
        wanted, count = self.n_components, self.n_components_
        if isinstance(wanted, str):
            return f"With {count}, held-out values are predicted best (cross-validation)."
        if isinstance(wanted, float):
            return f"{count} is the fewest that keep {wanted:.0%} of the variation."
        return "All the components were kept." if wanted is None else f"{count} were asked for."


def _check_width(d: int, rows: int | None, copies: int) -> None:
    side = min(d, rows or d)
    fix = "Ask for a few components, which uses solver='randomized'."
    if side > MOST_EXACT_FEATURES:
        raise DataError(
            f"The exact solver takes {MOST_EXACT_FEATURES:,} features, not {d:,}. {fix}"
        )
    require_memory(80 * copies * side * d, f"An exact PCA of {d:,} features", fix)


def _restore(projection: Projection, recipe: Recipe, scores: Array) -> Array:
    return recipe.to_original(projection.rows(scores))
