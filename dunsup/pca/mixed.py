"""FAMD (Pagès 2004) and MCA (Benzécri 1973): principal components with categories."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from dunsup.base import Fitted
from dunsup.data.select import FeatureColumn
from dunsup.data.source import Source
from dunsup.errors import DataError, TooFewRowsError, check_choice
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.pca.base import ComponentTransformer
from dunsup.prepare.features import example
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.training import Training
from dunsup.prepare.types import categorical, declared_kinds


@dataclass(repr=False, eq=False)
class MixedTransformer(ComponentTransformer):
    """The PCA of z-scores, with divisor n, beside dummies over the roots of their shares."""

    _: KW_ONLY
    types: Mapping[Any, str] | None = None

    def _check(self) -> None:
        super()._check()
        check_choice(
            f"{type(self).__name__} has its own scaling, so normalize", self.normalize, [False]
        )

    def _categorical(self, source: Source, features: Sequence[FeatureColumn]) -> Sequence[int]:
        return categorical(self.types, source, features)

    def _needs(self) -> Needs:
        return replace(super()._needs(), categorical=self._categorical, has_own_scales=True)

    def _survey(self, preparation: Preparation) -> Survey:
        return replace(super()._survey(preparation), compares_units=False)

    def _column_weight(self, columns: int) -> float:
        """What every feature is multiplied by."""
        return 1.0

    def _scale(self, training: Training) -> None:
        recipe, seen = training.recipe, training.moments
        is_level = np.isin(recipe.origins, recipe.one_hot)
        spread = np.sqrt(np.where(is_level, seen.mean, seen.variance * seen.divisor / seen.weight))
        multiplier = recipe.factor * reciprocal(spread) * self._column_weight(len(recipe.inputs))
        training.recipe = replace(recipe, center=seen.mean, multiplier=multiplier)

    def _fit(self, training: Training) -> Fitted:
        fitted = super()._fit(training)
        return fitted | {"eigenvalues_": fitted["singular_values_"] ** 2 / training.moments.weight}

    def _most(self, training: Training) -> int:
        """A column's dummies sum to 1, which takes a dimension away."""
        rows = max(training.moments.rows, round(training.moments.weight))
        most = min(
            super()._most(training),
            rows - 1,
            max(training.recipe.width - len(training.recipe.one_hot), 1),
        )
        if (self._count or 0) > most:
            raise TooFewRowsError(
                f"Cannot find {self._count} components: these columns and rows allow {most}."
            )
        return int(most)

    def _by_level(self, values: Array) -> pd.DataFrame:
        """From (components, features)."""
        recipe = self._recipe
        labels = [
            (recipe.inputs[j], level) for j in recipe.one_hot for level in recipe.level_names(j)
        ]
        index = pd.MultiIndex.from_tuples(labels, names=["column", "level"])
        return pd.DataFrame(values.T[np.isin(recipe.origins, recipe.one_hot)], index, self._names)

    @property
    def _level_means(self) -> Array:
        """(components, features) the mean score of the rows that have each level."""
        model = self._fitted_model
        return np.asarray(
            self.eigenvalues_[:, None] * model.components * reciprocal(model.factor * model.mean)
        )

    @property
    def column_contributions_(self) -> pd.DataFrame:
        """(columns, components) each column's percentage of each component."""
        parts = np.add.reduceat(100 * self._fitted_model.components**2, self._recipe.firsts, axis=1)
        return pd.DataFrame(parts.T, pd.Index(self.feature_names_in_, name="column"), self._names)

    @property
    def level_contributions_(self) -> pd.DataFrame:
        """(levels, components) the same for each level."""
        return self._by_level(100 * self._fitted_model.components**2)

    def summary(self) -> pd.DataFrame:
        """The eigenvalues and their shares, of shape (3, components), as in FactoMineR."""
        check_is_fitted(self)
        table = super().summary().rename(index={"Standard deviation": "Eigenvalue"})
        table.iloc[0] = self.eigenvalues_
        return table

    def _tables(self) -> dict[str, pd.DataFrame]:
        contributions = self.column_contributions_.round(2)
        return {
            "Importance of components": self.summary(),
            "Contributions of the columns (%)": contributions,
        }

    def _pictures(self) -> dict[str, str]:
        caption = "Levels that lie close together tend to occur in the same rows."
        return {"levels": caption} if self._recipe.one_hot and self.n_components_ > 1 else {}


@dataclass(repr=False, eq=False)
class FAMD(MixedTransformer):
    """Factor analysis of mixed data: a PCA in which numbers and categories count alike.

    Text, categories and booleans are categorical. It takes two passes, and gives FactoMineR's result.

    Parameters
    ----------
    n_components : int, float, "cv", optional
        A count, or the share of the variance to reach. None keeps all that the columns allow.
    types : dict of {name or glob: kind}, optional
        "numeric" or "nominal", where a column's type does not tell. Gower's other kinds are nominal.
    whiten : bool, default=False
        Scales each component's scores to unit variance.
    solver : {"auto", "tsqr", "cholesky", "randomized"}, default="auto"
        As in `PCA`.
    {shared}

    Attributes
    ----------
    eigenvalues_ : array of shape (components,)
        FactoMineR's: the variances of the scores, with divisor n.
    column_contributions_ : DataFrame of shape (columns, components)
        The percentage of each component that is due to each column.
    level_contributions_ : DataFrame of shape (levels, components)
        The same for each level.
    contributions_ : DataFrame
        `column_contributions_`, as FactoMineR's `var$contrib`.
    level_coordinates_ : DataFrame of shape (levels, components)
        The mean score of the rows that have each level.
    {component attributes}

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> pets = pd.DataFrame({"kind": ["cat", "cat", "dog", "dog"], "kg": [3, 5, 20, 30]})
    >>> du.FAMD().fit(pets).eigenvalues_.round(3)
    array([1.946, 0.054])
    """

    _tag = "FAMD"
    _command = "famd"
    _example = "lake/ --columns distance,dep_delay,origin,carrier --missing drop -k 5 --out scores"
    _purpose = "Factor analysis of mixed data combines numbers and categories into a few scores, in which neither kind dominates."

    @property
    def contributions_(self) -> pd.DataFrame:
        """(columns, components) each column's percentage of each component."""
        return self.column_contributions_

    @property
    def level_coordinates_(self) -> pd.DataFrame:
        """(levels, components) the mean score of the rows that have each level."""
        return self._by_level(self._level_means)


@dataclass(repr=False, eq=False)
class MCA(MixedTransformer):
    """Multiple correspondence analysis: the principal components of categorical columns.

    Whole numbers are categories too. It takes two passes, and gives FactoMineR's result.

    Parameters
    ----------
    n_components : int, float, "cv", optional
        A count, or the share of the variance to reach. None keeps all that the columns allow.
    types : dict of {name or glob: kind}, optional
        "numeric" or "nominal", where a column's type does not tell. Gower's other kinds are nominal.
    whiten : bool, default=False
        Scales each component's scores to unit variance.
    solver : {"auto", "tsqr", "cholesky", "randomized"}, default="auto"
        As in `PCA`.
    {shared}

    Attributes
    ----------
    eigenvalues_ : array of shape (components,)
        FactoMineR's: the variances of the scores, with divisor n.
    column_contributions_ : DataFrame of shape (columns, components)
        The percentage of each component that is due to each column.
    level_contributions_ : DataFrame of shape (levels, components)
        The same for each level.
    contributions_ : DataFrame
        `level_contributions_`, as FactoMineR's `var$contrib`.
    level_coordinates_ : DataFrame of shape (levels, components)
        The mean score of the rows that have each level, over the root of the eigenvalue.
    {component attributes}

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> pets = pd.DataFrame({"kind": ["cat", "cat", "dog", "dog"], "size": ["S", "S", "S", "L"]})
    >>> du.MCA().fit(pets).eigenvalues_.round(3)
    array([0.789, 0.211])
    """

    _tag = "MCA"
    _command = "mca"
    _example = "lake/ --columns origin,dest,carrier -k 5 --out scores"
    _purpose = "Multiple correspondence analysis combines categories into a few scores, on which related levels lie close."

    def _categorical(self, source: Source, features: Sequence[FeatureColumn]) -> Sequence[int]:
        kinds = declared_kinds(self.types, source, features)
        for feature in features:
            is_measured = feature.kind in ("number", "time") and not pa.types.is_integer(
                feature.type
            )
            if kinds.get(feature.name, "numeric" if is_measured else "") == "numeric":
                raise DataError(
                    f"Column {feature.name!r} is numeric (for example {example(source, feature)}), and MCA takes "
                    f"categories. Use FAMD or, if these are codes, say so with types={{{feature.name!r}: 'nominal'}}."
                )
        return range(len(features))

    def _column_weight(self, columns: int) -> float:
        return float(columns**-0.5)

    @property
    def contributions_(self) -> pd.DataFrame:
        """(levels, components) each level's percentage of each component."""
        return self.level_contributions_

    @property
    def level_coordinates_(self) -> pd.DataFrame:
        """(levels, components) principal coordinates, as FactoMineR's `var$coord`."""
        return self._by_level(self._level_means * reciprocal(np.sqrt(self.eigenvalues_))[:, None])
