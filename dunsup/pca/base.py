"""What PCA, FAMD and MCA share once fitted: scores, limits and tables."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dunsup.data.inputs import as_source
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.monitoring.reference import Measure
from dunsup.pca.projection import Projection
from dunsup.pca.solving import ComponentSolver
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training
from dunsup.previous import Previous
from dunsup.scoring.chain import Chain, ResultColumns, Step, numbered
from dunsup.scoring.results import row_results

#: A table for a reader has at most this many features.
_MOST_LISTED = 200


class Limits(NamedTuple):
    """The control limits of a PCA.

    Attributes
    ----------
    t2 : float
        For `hotelling_t2`.
    reconstruction_error : float
        For `reconstruction_error`.
    """

    t2: float
    reconstruction_error: float


@dataclass(repr=False, eq=False)
class ComponentTransformer(ComponentSolver):
    """Scores rows on fitted components, and describes those."""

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
            Step(type(self).__name__, scores, function, (ResultColumns(self._recipe.names),)),
            as_source(X),
        )
        return row_results(Chain([step], source), source)

    def reconstruction_error(self, X: Any) -> Any:
        """Each row's squared distance from its reconstruction, of shape (rows,), after scaling."""
        return self._rows(X, self._fitted_model.errors, ResultColumns("reconstruction_error"))

    def hotelling_t2(self, X: Any) -> Any:
        """Each row's squared scores over their variances, summed, of shape (rows,). Lazy for lazy input."""
        return self._rows(X, self._measures()["t2"], ResultColumns("hotelling_t2"))

    def limits(self, level: float = 0.99) -> Limits:
        """The values of `hotelling_t2` and `reconstruction_error` that this share of the training rows stay under.

        They are quantiles, so they hold for data that is not Gaussian too.

        Parameters
        ----------
        level : float, default=0.99
            The share.

        Examples
        --------
        >>> import dunsup as du, numpy as np
        >>> rows = np.random.default_rng(0).normal(size=(1000, 4))
        >>> pca = du.PCA(2).fit(rows)
        >>> int((pca.hotelling_t2(rows) > pca.limits(0.9905).t2).sum())
        10
        """
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}.")
        reference = self._require_reference("limits")
        return Limits(reference.quantile("t2", level), reference.quantile("residual", level))

    def _measures(self) -> dict[str, Measure]:
        model, variance = self._fitted_model, self.explained_variance_
        whole = variance.sum() / (self.explained_variance_ratio_.sum() or 1)
        weights = model.spread**2 * reciprocal(variance * (variance > 1e-20 * whole))
        # As in probabilistic PCA, the directions that are left share what variance is left.
        left = max(
            (whole - variance.sum()) / max(len(model.mean) - len(variance), 1),
            1e-12 * whole,
            1e-300,
        )
        return {
            "t2": partial(model.weighted_squares, weights),
            "residual": model.errors,
            "oddness": partial(model.oddness, weights, 1 / left),
        }

    def _oddness(self) -> Measure:
        return self._measures()["oddness"]

    def _continue(self, previous: Previous, rows: WeightedRows, training: Training) -> None:
        old = previous.estimator.components_[: self.n_components_]
        old = previous.carried(old) - previous.carried(0 * old[:1])
        signs = np.ones(self.n_components_)
        signs[: len(old)] = np.where(
            np.einsum("ij,ij->i", old, self.components_[: len(old)]) < 0, -1, 1
        )
        self.components_: Array = self.components_ * signs[:, None]
        self._model: Projection = replace(self._model, components=self.components_)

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
        components, names = self._model.components, self._recipe.names
        rows = np.arange(len(names))
        if len(names) > _MOST_LISTED:
            rows = np.argsort(-(self.explained_variance_ @ components**2))[:_MOST_LISTED]
        loadings = pd.DataFrame(
            components.T[rows].round(4), [names[j] for j in rows.tolist()], self._names
        )
        caption = "Loadings" if len(rows) == len(names) else "The largest loadings"
        return {"Importance of components": self.summary(), caption: loadings}

    def _why(self) -> str:
        wanted, count = self.n_components, self.n_components_
        if isinstance(wanted, str):
            return f"With {count}, held-out values are predicted best (cross-validation)."
        if isinstance(wanted, float):
            return f"{count} is the fewest that keep {wanted:.0%} of the variation."
        return "All the components were kept." if wanted is None else f"{count} were asked for."

    def _pictures(self) -> dict[str, str]:
        """Captions for its own plots in the report, by their names in `dunsup.plot`."""
        return {}


def _restore(projection: Projection, recipe: Recipe, scores: Array) -> Array:
    return recipe.to_original(projection.rows(scores))
