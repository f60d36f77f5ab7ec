"""The GaussianMixture estimator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dunsup.base import Fitted
from dunsup.engine.resources import require_memory
from dunsup.kernels.jit import Array
from dunsup.mixture.base import MixtureClusterer
from dunsup.mixture.candidates import Candidate
from dunsup.mixture.models import Model, models_named
from dunsup.prepare.training import Training


@dataclass(repr=False, eq=False)
class GaussianMixture(MixtureClusterer):
    """A Gaussian mixture by EM, with mclust's 14 covariance models and a search among them.

    Parameters
    ----------
    n_components : "auto", int or list of int, default="auto"
        "auto" tries 1 to 9.
    covariance_type : "auto", a name, or a list of names, default="auto"
        mclust's codes from "EII" to "VVV", or "full", "tied", "diag" and "spherical".
        "auto" tries them all.
    criterion : {"bic", "icl", "aic"}, default="bic"
        What the search maximises.
    init : {"auto", "kmeans", "k-means||", "k-means++", "random"} or array, default="auto"
        "auto" tries several kinds of start. An array holds memberships, of shape
        (rows, components), or means, of shape (components, features), and keeps its order.
    n_init : int, default=1
        How many starts of each kind.
    reg_covar : float, default=1e-08
        Added to each variance, as a share of its column's scale.
    max_iter : int, default=500
        The most EM steps. With 0 and a given `init`, the result is its M-step.
    tol : float, default=2e-05
        Stop when a step gains less log-likelihood per row. Small data goes further.
    checkpoint : folder or URL, optional
        Keeps what each pass finds, so that the same fit, run again, goes on from where it stopped.
    {shared}

    Attributes
    ----------
    covariance_type_ : str
        The mclust code that won.
    means_ : array of shape (clusters, features)
        In the columns' own units. For a column in `log`, it is a geometric mean.
    covariances_ : array of shape (clusters, features, features)
        In the same units.
    variances_ : array of shape (clusters, features)
        Their diagonals.
    {mixture attributes}

    Examples
    --------
    >>> import dunsup as du, numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(300, 2))
    >>> rows[:100] += 8
    >>> model = du.GaussianMixture().fit(rows)
    >>> model.covariance_type_, model.cluster_sizes_
    ('EII', array([200, 100]))
    """

    n_components: Any = "auto"
    _: KW_ONLY
    covariance_type: Any = "auto"

    _tag = "GaussianMixture"
    _command = "mixture"
    _example = "lake/ --columns 'dep_*,distance' --missing drop -k 2:6 --out mixture"
    _purpose = "A Gaussian mixture describes the rows as overlapping groups, and gives each row a probability for each."
    _saved_state = MixtureClusterer._saved_state | {"covariances_": "_covariances"}

    def _check(self) -> None:
        super()._check()
        models_named(self.covariance_type)

    _by_cluster = (*MixtureClusterer._by_cluster, "_covariances")

    def _as_chosen_by(self, earlier: Self) -> Self:
        return super()._as_chosen_by(earlier).set_params(covariance_type=earlier.covariance_type_)

    def _models(self, d: int) -> list[Model]:
        return models_named(self.covariance_type, d)

    def _parameters(
        self, training: Training, best: Candidate, means: Array, covariances: Array, tables: Array
    ) -> Fitted:
        return {"covariance_type_": best.model.name, "means_": means, "_covariances": covariances}

    @property
    def covariances_(self) -> Array:
        """(components, features, features). A diagonal model's are built when they are asked for."""
        check_is_fitted(self)
        k, d, columns = self._covariances.shape
        if columns == d:
            return np.asarray(self._covariances)
        require_memory(
            8 * k * d * d, f"{k:,} covariance matrices of {d:,} features", "Use variances_."
        )
        return np.asarray(self._covariances * np.eye(d))

    @property
    def variances_(self) -> Array:
        """(components, features) the diagonals of the covariances."""
        check_is_fitted(self)
        kept = self._covariances
        return np.array(kept[:, :, 0] if kept.shape[2] == 1 else kept.diagonal(axis1=1, axis2=2))

    def summary(self) -> pd.DataFrame:
        """Each cluster's size, share, mixing weight and mean, of shape (components, 3 + features)."""
        table = self._size_table().assign(weight=self.weights_)
        return self._with_means(table, pd.DataFrame(self.means_, table.index, self.feature_names_))

    def _centers(self) -> Array:
        return np.asarray(self.means_)

    def _chosen(self) -> str:
        return f"Model {self.covariance_type_} with {self.n_components_} component(s)"
