"""The LatentClass estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dunsup.base import Fitted
from dunsup.data.select import FeatureColumn
from dunsup.data.source import Source
from dunsup.errors import DataError
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric
from dunsup.mixture.base import MixtureClusterer, level_counts
from dunsup.mixture.candidates import Candidate
from dunsup.mixture.models import MODELS, Model
from dunsup.prepare.features import Typing, check_kind
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.training import Training
from dunsup.prepare.types import categorical

#: Each level is a parameter of every class.
MOST_LEVELS = 20_000


@dataclass(repr=False, eq=False)
class LatentClass(MixtureClusterer):
    """Latent classes: a mixture over numbers and categories, as poLCA's, with missing values.

    Text, categories and booleans are categorical, and numbers Gaussian, all independent within a
    class. Missing values are integrated out by default. A level not seen at fit counts as missing.

    Parameters
    ----------
    n_components : "auto", int or list of int, default="auto"
        The number of classes. "auto" tries 1 to 9.
    types : dict of {name or glob: kind}, optional
        "numeric" or "nominal", where a column's type does not tell. Gower's other kinds are nominal.
    criterion : {"bic", "icl", "aic"}, default="bic"
        What the search maximises.
    init : {"auto", "kmeans", "k-means||", "k-means++", "random"} or array, default="auto"
        "auto" tries several kinds of start. An array holds memberships, of shape
        (rows, classes), and keeps its order.
    n_init : int, default=1
        How many starts of each kind.
    reg_covar : float, default=1e-08
        Added to each variance, as a share of its column's scale.
    max_iter : int, default=5000
        The most EM steps. With 0 and a given `init`, the result is its M-step.
    tol : float, default=2e-05
        Stop when a step gains less log-likelihood per row. Small data goes further.
    checkpoint : folder or URL, optional
        Keeps what each pass finds, so that the same fit, run again, goes on from where it stopped.
    {shared}

    Attributes
    ----------
    means_, variances_ : DataFrames of shape (clusters, numeric columns)
        In the columns' own units. For a column in `log`, the mean is geometric.
    probabilities_ : dict of {column: DataFrame of shape (clusters, levels)}
        The chance of each level within each class.
    separation_ : Series of shape (columns,)
        The share of the classes' entropy that each column alone removes, at most. Largest first.
    {mixture attributes}

    Examples
    --------
    >>> import dunsup as du, numpy as np, pandas as pd
    >>> kg = np.random.default_rng(0).normal(np.repeat([4, 20], [60, 40]))
    >>> pets = pd.DataFrame({"kg": kg, "says": ["miaow"] * 60 + ["woof"] * 39 + [None]})
    >>> du.LatentClass().fit(pets).probabilities_["says"].round(2).to_numpy()
    array([[1., 0.],
           [0., 1.]])
    """

    n_components: Any = "auto"
    _: KW_ONLY
    types: Mapping[Any, str] | None = None
    max_iter: int = 5000

    _tag = "LatentClass"
    _command = "classes"
    _example = "lake/ --columns distance,dep_delay,origin,carrier -k 2:8 --out classes"
    _purpose = "Latent classes describe the rows as overlapping groups, each with its own typical numbers and categories."
    _saved_state = MixtureClusterer._saved_state | {
        n: n for n in ("_metric", "_probabilities", "_separation")
    }
    _may_copy_categories = False
    _by_cluster = (*MixtureClusterer._by_cluster, "variances_", "_probabilities")

    def _check(self) -> None:
        super()._check()
        for name in ("one_hot", "column_weights", "normalize"):
            if getattr(self, name):
                raise ValueError(
                    f"{name} has no meaning for LatentClass. Use types= to say what is a category."
                )

    def _kinds(
        self, source: Source, features: Sequence[FeatureColumn]
    ) -> tuple[list[str], dict[str, Any]]:
        coded = categorical(self.types, source, features)
        for j, feature in enumerate(features):
            check_kind(source, feature, ("number", "boolean", *["category", "time"] * (j in coded)))
        return ["category" if j in coded else f.kind for j, f in enumerate(features)], {}

    def _typing(self) -> Typing:
        return self._kinds

    def _needs(self) -> Needs:
        return replace(super()._needs(), integrates_holes=True)

    def _survey(self, preparation: Preparation) -> Survey:
        recipe = preparation.recipe
        for name, levels in recipe.levels.items():
            if not 0 < recipe.level_count(recipe.inputs.index(name)) <= MOST_LEVELS:
                raise DataError(
                    f"Column {name!r} has {len(levels):,} levels, and LatentClass takes 1 to {MOST_LEVELS:,}. "
                    "Leave it out, or pool its rare values with min_frequency=."
                )
        return replace(super()._survey(preparation), compares_units=False)

    def _models(self, d: int) -> list[Model]:
        return [MODELS["VVI"]]

    def _metric_for(self, training: Training) -> FittedMetric:
        seen, width = training.moments, training.recipe.width
        factor = np.where(level_counts(training.recipe) > 0, 1.0, reciprocal(seen.high - seen.low))
        return FittedMetric("gower", seen.low, factor, np.ones(width), np.zeros(width, bool))

    def _fitted_metric(self) -> FittedMetric:
        metric: FittedMetric = self._metric
        return metric

    def _check_loaded(self) -> None:
        super()._check_loaded()
        width, levels = self._recipe.width, self._model.levels
        is_alike = np.array_equal(
            np.zeros(width) if levels is None else levels, level_counts(self._recipe)
        )
        if not is_alike or not self._metric.shapes_match(width, np.empty((0, width))):
            raise ValueError("its arrays do not agree in shape")

    def _parameters(
        self, training: Training, best: Candidate, means: Array, covariances: Array, tables: Array
    ) -> Fitted:
        assert best.run
        recipe, mixture, counts = training.recipe, best.run.mixture, level_counts(training.recipe)
        names, index = np.array(recipe.inputs, object), pd.RangeIndex(best.k, name="cluster")
        weights, variances, information = (
            mixture.scalars[0],
            mixture.covariances[:, :, 0],
            np.zeros(len(names)),
        )
        spread = weights @ (variances + (mixture.means - weights @ mixture.means) ** 2)
        information[counts == 0] = (np.log(spread) - weights @ np.log(variances)) / 2
        cells = weights @ (mixture.tables * np.log(mixture.tables / (weights @ mixture.tables)))
        information += np.bincount(np.repeat(np.arange(len(names)), counts), cells, len(names))
        shares = np.clip(information / max(-weights @ np.log(weights), 1e-12), 0, 1) * (best.k > 1)
        return {
            "_metric": self._metric_for(training),
            "means_": pd.DataFrame(means, index, names[counts == 0]),
            "variances_": pd.DataFrame(covariances[:, :, 0], index, names[counts == 0]),
            "_probabilities": tables,
            "_separation": shares,
        }

    @property
    def probabilities_(self) -> dict[str, pd.DataFrame]:
        """For each categorical column, (classes, levels) probabilities."""
        check_is_fitted(self)
        recipe, counts = self._recipe, level_counts(self._recipe)
        parts = np.split(self._probabilities, counts.cumsum()[:-1], axis=1)
        return {
            recipe.inputs[j]: pd.DataFrame(
                parts[j], pd.RangeIndex(len(parts[j]), name="cluster"), recipe.level_names(j)
            )
            for j in np.flatnonzero(counts).tolist()
        }

    @property
    def separation_(self) -> pd.Series:
        """(columns,) how well each alone tells the classes apart, from 0 to 1."""
        check_is_fitted(self)
        return pd.Series(self._separation, self.feature_names_, name="separation").sort_values(
            ascending=False, kind="stable"
        )

    def summary(self) -> pd.DataFrame:
        """Each class's size, share, weight, means and likeliest levels, of shape (classes, 3 + columns)."""
        table = self._size_table().assign(weight=self.weights_)
        likeliest = {
            name: [
                f"{level} ({share:.0%})"
                for level, share in zip(own.idxmax(axis=1), own.max(axis=1), strict=True)
            ]
            for name, own in self.probabilities_.items()
        }
        return self._with_means(table, self.means_, pd.DataFrame(likeliest, table.index))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return super()._tables() | {
            "How well each column separates the classes (0 to 1)": self.separation_.to_frame()
        }

    def _pictures(self) -> dict[str, str]:
        caption = "The chance of each level within each class."
        return {"probabilities": caption} if self._recipe.levels else {}

    def _evidence(self) -> dict[str, str]:
        return dict.fromkeys(
            super()._evidence(), "How well each count of classes does. Higher is better."
        )

    def _warn(
        self, training: Training, best: Candidate, converged: bool, candidates: list[Candidate]
    ) -> None:
        super()._warn(training, best, converged, candidates)
        larger, numeric = (
            [c for c in candidates if c.k > best.k],
            np.flatnonzero(level_counts(training.recipe) == 0),
        )
        if larger and all("collapsed" in c.failure for c in larger) and training.latest_sample:
            values = training.latest_sample.drawn.values
            ties = [
                np.unique(values[:, j], return_counts=True, equal_nan=False)[1].max()
                for j in numeric
            ]
            training.warn(
                f"Every model with more than {best.k} class(es) collapsed onto repeated values, of which "
                f"{training.recipe.inputs[int(numeric[np.argmax(ties)])]!r} has most. Cut such a column into bands, "
                "or call it nominal in types=, and more classes may show."
            )

    def _chosen(self) -> str:
        return f"{self.n_components_} class(es)"

    def _remarks(self) -> list[str]:
        strongest = self.separation_[self.separation_ > 0].index[:3]
        return super()._remarks() + [f"The classes differ most in {', '.join(strongest)}."] * bool(
            len(strongest)
        )
