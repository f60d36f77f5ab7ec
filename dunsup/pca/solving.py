"""Choosing a solver for PCA, FAMD and MCA, and running it."""

import numbers
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dunsup.base import Fitted, NotConvergedWarning, Transformer
from dunsup.engine.blas import serial_blas
from dunsup.engine.merging import merge_all
from dunsup.engine.resources import require_memory
from dunsup.errors import DataError, TooFewRowsError, check_choice, check_count
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse_linear import TABLE_LANES, table_of
from dunsup.pca import incomplete, randomized, tsqr, validation
from dunsup.pca.projection import Projection
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.sparsity import Sparsity
from dunsup.prepare.statistics import with_scales
from dunsup.prepare.training import Training

#: "auto" tries the randomized solver from this many features, if few components are wanted.
_WIDE, _FEATURES_PER_COMPONENT = 1000, 25
#: The most features for the exact solver, whose time grows with their cube.
MOST_EXACT_FEATURES = 20_000
#: Sparse rows take it up to this many, whose Gram matrix has 134 MB, and is decomposed in seconds.
_MOST_SPARSE_GRAM = 4096
#: Sparse data has many nearly equal variances, whose directions settle slowly and matter little.
#: So "auto" stops there once a pass adds this share to the variance that is kept.
_LEAST_GAIN = 1e-4
#: The components that are looked for first, when a share of the variance is asked for.
_FIRST_GUESS = 16
#: The randomized solver gives up after this many passes.
_MOST_PASSES = 40


@dataclass(repr=False, eq=False)
class ComponentSolver(Transformer):
    """Finds the principal components of the prepared rows."""

    n_components: int | float | str | None = None
    _: KW_ONLY
    whiten: bool = False
    solver: str = "auto"

    _size_parameter = "n_components"

    def _check(self) -> None:
        check_choice("solver", self.solver, ["auto", "tsqr", "cholesky", "randomized"])
        check_choice("whiten", self.whiten, [False, True])
        wanted = self.n_components
        if self.missing == "em":
            check_choice("With missing='em', solver", self.solver, ["auto", "cholesky"])
        if isinstance(wanted, str) and wanted == "cv":
            check_choice(
                'With n_components="cv", missing', self.missing, ["error", "drop", "mean", "median"]
            )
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

    @property
    def _sparsity(self) -> Sparsity:
        return "never" if self.solver == "tsqr" else "where quicker"

    def _needs(self) -> Needs:
        def summary_rows(d: int, is_sparse: bool) -> int:
            is_exact = self._first_solver(d, is_sparse) != "randomized"
            return is_sparse * (d if is_exact else self._count or _FIRST_GUESS)

        why = "solver='tsqr' needs dense rows, where the other solvers do not"
        return replace(super()._needs(), summary_rows=summary_rows, why_dense=why)

    def _first_solver(self, d: int, is_sparse: bool) -> str:
        if self.solver != "auto" or self.missing == "em":
            return "cholesky" if self.missing == "em" else self.solver
        if is_sparse:
            is_bounded = self._count is not None or isinstance(self.n_components, float)
            return "randomized" if d > _MOST_SPARSE_GRAM and is_bounded else "cholesky"
        is_few = self._count is not None and d >= max(_WIDE, _FEATURES_PER_COMPONENT * self._count)
        return "randomized" if is_few else "cholesky"

    def _survey(self, preparation: Preparation) -> Survey:
        d, count = preparation.recipe.width, self._count
        if count is not None and count > d:
            raise TooFewRowsError(
                f"Cannot find {count} components in {d} feature(s). Ask for fewer."
            )
        if self.missing == "em":
            if d > incomplete.MOST_FEATURES:
                raise DataError(
                    f"missing='em' takes {incomplete.MOST_FEATURES:,} features, not {d:,}. Use missing='mean'."
                )
            return Survey(sample_size=incomplete.SAMPLE_ROWS)
        if (solver := self._first_solver(d, preparation.is_sparse)) == "randomized":
            return Survey()
        summarise: Any = tsqr.householder if solver == "tsqr" else tsqr.cholesky
        if is_validated := isinstance(self.n_components, str):
            summarise = partial(validation.scatter_by_fold, summarise, preparation.seed)
        _check_width(
            d,
            None if preparation.is_sparse else preparation.passes.most_rows,
            3 if is_validated else 1,
        )
        return Survey(summarise, cache=False)

    def _fit(self, training: Training) -> Fitted:
        if self.missing != "em":
            self._scale(training)
            return self._decomposed(training)
        seen, covariance, converged = incomplete.complete_moments(training)
        if not converged:
            training.warn(
                "EM for the missing values did not converge. Leave the emptiest columns out.",
                NotConvergedWarning,
            )
        if (recipe := training.recipe).center is not None:  # the observed values alone can mislead
            unscaled = replace(
                recipe,
                multiplier=recipe.factor
                / with_scales(
                    replace(recipe, multiplier=None), training.moments, self.scale
                ).factor,
            )
            training.recipe = with_scales(unscaled, seen, self.scale)
        training.moments, empty = seen, np.empty((0, len(seen.mean)))
        training.extra_summary = tsqr.Scatter(
            seen.weight, seen.mean, covariance * seen.weight, empty, True
        )
        self._scale(training)
        fitted = self._decomposed(training)
        return fitted | {
            "_model": replace(fitted["_model"], covariance=np.vstack([covariance, seen.mean]))
        }

    def _scale(self, training: Training) -> None:
        """Give the recipe the method's own scales, if it has any."""

    def _decomposed(self, training: Training) -> Fitted:
        d, found = training.recipe.width, None
        solver = self._first_solver(d, training.entries > 0)
        if isinstance(self.n_components, str):
            with serial_blas.lifted(d):
                return self._cross_validated(training) | {"solver_": solver}
        if solver == "randomized":
            found = self._randomized(training)
            trusted = found.converged and found.values[-1] > 1e-9 * found.values[0]
            if (
                not trusted
                and self.solver == "auto"
                and d <= MOST_EXACT_FEATURES
                and not training.entries
            ):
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

    @property
    def _is_centred(self) -> bool:
        return True

    def _origin(self, training: Training) -> Array:
        return np.asarray(training.moments.mean * self._is_centred)

    def _total_squares(self, training: Training) -> float:
        offsets = (training.moments.mean - self._origin(training)) * training.recipe.factor
        return float(training.total_squares + training.moments.weight * offsets @ offsets)

    def _most(self, training: Training) -> int:
        """How many components the rows allow. It refuses to be asked for more."""
        seen = training.moments
        most = min(training.recipe.width, max(seen.rows, round(seen.weight)))
        if seen.rows < 2:
            raise TooFewRowsError(
                "PCA needs at least 2 usable rows, and the data has 1 (n_samples=1)."
            )
        if (self._count or 0) > most:
            raise TooFewRowsError(
                f"Cannot find {self._count} components in {seen.rows} usable rows."
            )
        return int(most)

    def _enough(self, training: Training, squares: Array) -> int:
        """How many components to keep, given the leading squared singular values."""
        most = self._most(training)
        if self._count is not None or isinstance(self.n_components, str | None):
            return self._count or most
        reached = np.cumsum(squares) >= float(self.n_components) * self._total_squares(training) * (
            1 - 1e-12
        )
        return min(
            most,
            int(reached.argmax()) + 1 if reached.any() else max(_FIRST_GUESS, len(squares) + 1),
        )

    def _exact(self, training: Training) -> tuple[Array, Array]:
        if (merged := training.extra_summary) is None:
            _check_width(training.recipe.width, training.passes.most_rows, 1)
            merged = training.rows.reduce(tsqr.scatter_alone, "Factorising")
        seen, most = training.moments, self._most(training)
        count = self._count or most
        factor = training.recipe.factor
        with serial_blas.lifted(min(len(factor), seen.rows)):
            root = merged.root() * (factor * (seen.low < seen.high))
            if not self._is_centred:
                root = np.vstack([root, np.sqrt(seen.weight) * seen.mean * factor])
            values, vectors = tsqr.decompose(root, count, self.solver != "tsqr")
        count = self._enough(training, values**2)
        return values[:count], vectors[:count]

    def _cross_validated(self, training: Training) -> Fitted:
        folds = training.extra_summary
        most, seen = self._most(training), training.moments
        if seen.rows < 2 * validation.FOLDS:
            raise TooFewRowsError(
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
        seen, origin, d = training.moments, self._origin(training), training.recipe.width
        factor = training.recipe.factor * ((seen.low < seen.high) | (seen.mean != origin))
        count, random = self._count or _FIRST_GUESS, np.random.default_rng(training.seed)
        if training.entries:
            return self._sparse_randomized(training, factor, count, random)
        offset = bool((origin**2 > 16 * seen.variance)[factor > 0].any())

        def multiply(directions: Array) -> Array:
            step = randomized.PowerStep(origin, directions * factor, offset)
            return np.asarray(training.rows.reduce(step, "Power iteration") * factor)

        # Past a sixth of the features, "auto" would have been better off with the exact solver.
        block = randomized.block_size(count, d)
        most = max(d // 6, 4 * block) if self.solver == "auto" else _MOST_PASSES * block
        start = random.normal(size=(block, d))
        return randomized.leading(multiply, start, partial(self._enough, training), most, random)

    def _sparse_randomized(
        self, training: Training, factor: Array, count: int, random: np.random.Generator
    ) -> randomized.Leading:
        """It works on the columns that vary, which can be few of a hashed vector's."""
        seen, origin = training.moments, self._origin(training)
        squares = (seen.squares + seen.weight * (seen.mean - origin) ** 2) * factor**2
        order = np.argsort(-squares, kind="stable")  # the busiest columns' lines lie side by side
        used = order[: max(np.count_nonzero(factor), count)]
        lines, scale = (
            np.minimum(np.argsort(order), len(used)).astype(np.int32),
            np.append(factor[used], 0),
        )

        def multiply(directions: Array) -> Array:
            table = table_of(np.pad(directions, ((0, 0), (0, 1))) * scale)
            image = training.rows.reduce(
                randomized.SparsePowerStep(origin, lines, table), "Power iteration"
            )
            return np.multiply(image[:-1, : len(directions)].T, scale[:-1], order="C")

        # Components of sparse data lean on the columns of most variance.
        block = randomized.block_size(count, len(used), TABLE_LANES)
        start = random.normal(size=(block, len(used))) * np.sqrt(
            squares[used] / (squares.sum() or 1)
        )
        start[np.arange(block), np.arange(block)] += 1
        least_gain = _LEAST_GAIN * (self.solver == "auto")
        found = randomized.leading(
            multiply,
            start,
            partial(self._enough, training),
            _MOST_PASSES * block,
            random,
            least_gain,
        )
        vectors = np.zeros((len(found.values), len(factor)))
        vectors[:, used] = found.vectors
        return found._replace(vectors=vectors)

    def _attributes(self, training: Training, values: Array, vectors: Array) -> Fitted:
        recipe, seen = training.recipe, training.moments
        if not (total := self._total_squares(training)):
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
            "_model": Projection(self._origin(training), recipe.factor, vectors, spread),
            "components_": vectors,
            "explained_variance_": variance,
            "explained_variance_ratio_": values**2 / (total or 1.0),
            "singular_values_": values,
            "mean_": recipe.to_original(self._origin(training)),
            "scale_": scale,
            "n_components_": len(values),
        }


def _check_width(d: int, rows: int | None, copies: int) -> None:
    side = min(d, rows or d)
    fix = "Ask for a few components, which uses solver='randomized'."
    if side > MOST_EXACT_FEATURES:
        raise DataError(
            f"The exact solver takes {MOST_EXACT_FEATURES:,} features, not {d:,}. {fix}"
        )
    require_memory(80 * copies * side * d, f"An exact PCA of {d:,} features", fix)
