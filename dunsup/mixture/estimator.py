"""The GaussianMixture estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from dunsup.base import (
    Fitted,
    NotConvergedWarning,
    SoftClusterer,
    check_enough_rows,
    check_size_is_free,
    order_by_size,
)
from dunsup.checkpoint import full_passes
from dunsup.engine.resources import require_memory
from dunsup.engine.sampling import Sample
from dunsup.engine.weighted_rows import Reduce, WeightedRows
from dunsup.errors import DataError, check_amount, check_choice, check_count
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.kmeans.seeding import SEEDINGS
from dunsup.mixture.candidates import CRITERIA, Candidate, ranked, viable_among
from dunsup.mixture.components import Components
from dunsup.mixture.em import Space, first_mixture, run_em
from dunsup.mixture.given import given_start
from dunsup.mixture.models import models_named
from dunsup.mixture.rare import rare_rows
from dunsup.mixture.screening import KEPT_BYTES
from dunsup.mixture.search import ModelSearch, first_sample_size, sample_size
from dunsup.mixture.selection import selection_table
from dunsup.mixture.space import space_for
from dunsup.mixture.sweep import MixtureSweep
from dunsup.prepare.preparation import Preparation, Survey
from dunsup.prepare.training import Training
from dunsup.scoring.chain import ResultColumns

MOST_COMPONENTS = 2000


@dataclass(repr=False, eq=False)
class GaussianMixture(SoftClusterer):
    """A Gaussian mixture by EM, with mclust's 14 covariance models and a search among them.

    Parameters
    ----------
    n_components : "auto", int or list of int
        "auto" tries 1 to 9.
    covariance_type : "auto", a name, or a list of names
        mclust's codes from "EII" to "VVV", or "full", "tied", "diag" and "spherical".
        "auto" tries them all.
    criterion : {"bic", "icl", "aic"}
        What the search maximises.
    init : {"auto", "kmeans", "k-means||", "k-means++", "random"} or array
        "auto" tries several kinds of start. An array holds memberships, of shape
        (rows, components), or means, of shape (components, features), and keeps its order.
    n_init : int
        How many starts of each kind.
    reg_covar : float
        Added to each variance, as a share of its column's scale.
    max_iter : int
        The most EM steps. With 0 and a given `init`, the result is its M-step.
    tol : float
        Stop when a step gains less log-likelihood per row. Small data goes further.
    checkpoint : folder or URL, optional
        Keeps what each pass finds, so that the same fit, run again, goes on from where it stopped.
    {shared}

    Attributes
    ----------
    covariance_type_ : str
        The mclust code that won.
    n_components_, n_parameters_, n_iter_ : int
    weights_, cluster_sizes_ : arrays of shape (components,)
    means_ : array of shape (components, features)
    covariances_ : array of shape (components, features, features)
    variances_ : array of shape (components, features)
        All in the columns' own units.
    log_likelihood_, bic_, icl_, aic_ : float
        Over all rows, in the clustered space. Larger is better, as in mclust.
    selection_ : DataFrame
        A row for each candidate, best first. `all_rows` tells exact scores from those that
        are projected from a sample, and `failure` says why a candidate has none.
    converged_ : bool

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
    criterion: str = "bic"
    init: Any = "auto"
    n_init: int = 1
    reg_covar: float = 1e-8
    max_iter: int = 500
    tol: float = 2e-5
    checkpoint: Any = None

    _tag = "GaussianMixture"
    _command = "mixture"
    _example = "lake/ --columns 'dep_*,distance' --missing drop -k 2:6 --out mixture"
    _purpose = "A Gaussian mixture describes the rows as overlapping groups, and gives each row a probability for each."
    _size_parameter = "n_components"
    _own_sizes = range(1, 10)
    _sweep = MixtureSweep
    _saved_state = SoftClusterer._saved_state | {"covariances_": "_covariances"}

    def _sizes(self) -> list[int]:
        given = self.n_components
        if isinstance(given, str) and given == "auto":
            return list(self._own_sizes)
        many = np.iterable(given) and not isinstance(given, str) and len(given)  # type: ignore[arg-type]
        sizes = sorted({check_count("n_components", k) for k in (given if many else [given])})
        if sizes[-1] > MOST_COMPONENTS:
            raise ValueError(f"n_components is limited to {MOST_COMPONENTS:,}, not {sizes[-1]:,}.")
        return sizes

    def _check(self) -> None:
        self._sizes()
        models_named(self.covariance_type)
        check_choice("criterion", self.criterion, CRITERIA)
        if isinstance(self.init, str):
            check_choice("init", self.init, ["auto", "kmeans", *SEEDINGS])
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter, 0)
        check_amount("reg_covar", self.reg_covar)
        check_amount("tol", self.tol)

    def _candidates(self, sizes: list[int], d: int) -> list[Candidate]:
        candidates = []
        for k in sizes:
            for model in models_named(self.covariance_type, d):
                size = 8 * k * d * 4 * (1 if model.is_diagonal else d)
                too_large = "its covariances are over the memory budget" * (size > KEPT_BYTES)
                candidates.append(
                    Candidate(model, k, model.parameters(k, d), size, failure=too_large)
                )
        if all(candidate.failure for candidate in candidates):
            raise MemoryError(
                f"{sizes[0]} covariance(s) of {d:,} features need {candidates[0].bytes / 1e9:.1f} GB, "
                f"over the limit of {KEPT_BYTES / 1e9:.2f} GB. Use covariance_type='diag', or a PCA first."
            )
        return candidates

    def _space(self, training: Training, points: WeightedRows) -> Space:
        models = models_named(self.covariance_type, training.recipe.width)
        full = not all(model.is_diagonal for model in models)
        return space_for(points, training.moments, training.recipe.factor, self.reg_covar, full)

    def _with_size(self, k: int) -> Self:
        check_size_is_free(self.init)
        return super()._with_size(k)

    def _survey(self, preparation: Preparation) -> Survey:
        d = preparation.recipe.width
        first_sample = first_sample_size(d, self._candidates(self._sizes(), d))
        return Survey(sample_size=sample_size(first_sample, d))

    def _fit(self, training: Training) -> Fitted:
        d, sizes = training.recipe.width, self._sizes()
        candidates = self._candidates(sizes, d)
        first_sample = first_sample_size(d, candidates)
        check_enough_rows(sizes[0], training)
        sample, factor = training.sample(sample_size(first_sample, d)), training.recipe.factor
        first_sample = sample.size if sample.size < 1.5 * first_sample else first_sample
        first = sample.head(first_sample)
        points, init = first.rows, self.init if isinstance(self.init, str) else "given"
        space = self._space(training, points.distinct(factor))
        rare = (
            None
            if first.complete or init == "given" or sizes == [1]
            else rare_rows(training, points)
        )
        points = (rare.into(points) if rare else points).distinct(factor)
        search = ModelSearch(
            space,
            self.criterion,
            init,
            self.n_init,
            self.max_iter,
            self.tol,
            training.seed,
            rare=rare,
        )
        reduce = full_passes(self, training, "EM")
        if init == "given":
            candidates = self._from_given(training, search, sample, reduce)
        else:
            rows = np.inf if first.complete else first.size
            viable = viable_among(candidates, len(points), search.n, d)
            search.screen(points, rows, viable)
            search.conclude(sample, first_sample, reduce, viable)
            if not _winner(candidates, search):  # a regularised fit, with a warning, beats none
                search = replace(search, strict=False)
                viable = [c for c in candidates if c.k == sizes[0] and c.bytes <= KEPT_BYTES][:1]
                search.screen(points, rows, viable)
                search.conclude(sample, first_sample, reduce, viable)
                return self._attributes(training, search, candidates, viable[0])
        return self._attributes(
            training, search, candidates, _winner(candidates, search) or candidates[0]
        )

    def _from_given(
        self,
        training: Training,
        search: ModelSearch,
        sample: Sample,
        reduce: Reduce,
    ) -> list[Candidate]:
        """Plain EM on all rows, for each model, from the user's start."""
        d, space = training.recipe.width, search.space
        diagonal = all(model.is_diagonal for model in models_named(self.covariance_type, d))
        start = given_start(self.init, training, space, diagonal)
        if (k := len(start.means)) not in self._sizes() and not isinstance(self.n_components, str):
            raise DataError(f"init has {k} components, and n_components is {self.n_components}.")
        candidates, tol = self._candidates([k], d), self.tol
        if sample.complete and self.checkpoint is None:
            everything = sample.rows.threaded(4 * k * d * d)
            reduce, tol = everything.reduce, search.tight(everything)
        viable = [candidate for candidate in candidates if not candidate.failure]
        mixtures = [first_mixture(candidate.model, *start, space) for candidate in viable]
        runs = run_em(reduce, mixtures, space, self.max_iter, tol, strict=False)
        for candidate, run in zip(viable, runs, strict=True):
            candidate.record(run, np.inf)
        return candidates

    def _attributes(
        self, training: Training, search: ModelSearch, candidates: list[Candidate], best: Candidate
    ) -> Fitted:
        assert best.run
        run, recipe, n = best.run, training.recipe, search.n
        mixture = run.mixture
        converged = run.converged or abs(run.gain) <= self.tol
        self._warn(training, best, converged, sorted({candidate.k for candidate in candidates}))
        order = (
            order_by_size(run.sizes, mixture.means) if search.init != "given" else np.arange(best.k)
        )
        back = reciprocal(recipe.factor)
        means = mixture.means[order] * back + training.moments.mean
        slopes = recipe.slopes(means) * back
        across = slopes[:, :, None] if mixture.model.is_diagonal else slopes[:, None, :]
        label_of_center = np.argsort(order).astype(np.int32)
        return {
            "_model": Components(
                search.space.frame,
                mixture.scalars[2],
                mixture.means,
                mixture.roots,
                label_of_center,
            ),
            "covariance_type_": best.model.name,
            "n_components_": best.k,
            "n_parameters_": best.parameters,
            "weights_": mixture.scalars[0][order],
            "means_": recipe.to_original(means),
            "_covariances": mixture.covariances[order] * slopes[:, :, None] * across,
            "cluster_sizes_": run.sizes[order],
            "log_likelihood_": best.total(n),
            **{f"{criterion}_": best.score(criterion, n) for criterion in CRITERIA},
            "selection_": selection_table(candidates, best, self.criterion, n),
            "n_iter_": max(run.steps, min(1, self.max_iter)),
            "converged_": converged,
        }

    def _warn(self, training: Training, best: Candidate, converged: bool, sizes: list[int]) -> None:
        if best.failure:
            training.warn(
                f"No fit was sound: {best.failure}, so the likelihood reflects reg_covar and not the "
                "data. Try fewer components, a covariance_type that shares more, or leaving out "
                "columns with many ties."
            )
        if not converged and self.max_iter:
            training.warn(
                f"EM did not converge in max_iter={self.max_iter} steps. Raise max_iter or tol.",
                NotConvergedWarning,
            )
        if len(sizes) > 1 and best.k > 1 and best.k in (sizes[0], sizes[-1]):
            training.warn(
                f"The best model has {best.k} components, at the edge of the range tried ({sizes[0]} "
                f"to {sizes[-1]}). A wider range of n_components may score better."
            )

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

    def score_samples(self, X: Any) -> Any:
        """Each row's log density in the clustered space, of shape (rows,). Lazy for lazy input."""
        return self._rows(
            X, self._fitted_model.log_densities, ResultColumns("log_density", np.float64)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        total, weight = self._total(X, self._fitted_model.log_densities, sample_weight)
        return total / weight

    def summary(self) -> pd.DataFrame:
        """Each cluster's size, share, mixing weight and mean, of shape (components, 3 + features)."""
        table = self._size_table().assign(weight=self.weights_)
        return pd.concat(
            [table, pd.DataFrame(self.means_, table.index, self.feature_names_)], axis=1
        )

    def _centers(self) -> Array:
        return np.asarray(self.means_)

    def _tables(self) -> dict[str, pd.DataFrame]:
        if len(self.selection_) == 1:
            return super()._tables()
        leaders = self.selection_.query("failure == ''").head(5).drop(columns=["rows", "failure"])
        return super()._tables() | {"Best candidates": leaders.set_index("covariance_type")}

    def _why(self) -> str:
        if self.selection_["n_components"].nunique() == 1:
            return super()._why()
        return (
            f"Of {len(self.selection_)} candidate models, the one with {self.n_components_} best "
            f"balances fit against complexity ({self.criterion.upper()})."
        )

    def _evidence(self) -> dict[str, str]:
        caption = "Each line is one assumption about the clusters' shapes."
        return {"bic": caption} if len(self.selection_) > 1 else {}

    def _remarks(self) -> list[str]:
        tried, failed = len(self.selection_), (self.selection_["failure"] != "").sum()
        chosen = f", the best of {tried} by {self.criterion.upper()} ({failed} failed)" * (
            tried > 1
        )
        return [
            f"Model {self.covariance_type_} with {self.n_components_} component(s){chosen}.",
            f"Log-likelihood {self.log_likelihood_:,.2f}, {self.n_parameters_:,} parameters, "
            f"BIC {self.bic_:,.2f}, ICL {self.icl_:,.2f} (larger is better).",
        ]


def _winner(candidates: list[Candidate], search: ModelSearch) -> Candidate | None:
    exact = (
        c for c in ranked(candidates, search.criterion, search.n) if c.rows == np.inf and c.run
    )
    return next(exact, None)
