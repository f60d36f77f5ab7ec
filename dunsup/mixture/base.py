"""What Gaussian mixtures and latent classes share: the search, its checks and its scores."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from dunsup.base import Fitted, NotConvergedWarning
from dunsup.checkpoint import full_passes
from dunsup.clusterers import SoftClusterer, check_enough_rows, check_size_is_free, order_by_size
from dunsup.engine.sampling import Sample
from dunsup.engine.weighted_rows import Reduce, WeightedRows
from dunsup.errors import DataError, check_amount, check_choice, check_count
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.kmeans.seeding import SEEDINGS
from dunsup.metric import FittedMetric
from dunsup.mixture.candidates import CRITERIA, Candidate, ranked, viable_among
from dunsup.mixture.components import Components
from dunsup.mixture.em import Space, first_mixture, run_em
from dunsup.mixture.given import given_start
from dunsup.mixture.models import Model
from dunsup.mixture.rare import rare_rows
from dunsup.mixture.screening import KEPT_BYTES
from dunsup.mixture.search import ModelSearch, first_sample_size, sample_size
from dunsup.mixture.selection import selection_table
from dunsup.mixture.space import space_for
from dunsup.mixture.sweep import MixtureSweep
from dunsup.monitoring.reference import Measure
from dunsup.prepare.preparation import Preparation, Survey
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training
from dunsup.scoring.chain import ResultColumns

MOST_COMPONENTS = 2000
#: New rows from the same source gain half a unit a parameter. A refit stops at this share of that a step.
_REFIT_NOISE = 0.25


@dataclass(repr=False, eq=False)
class MixtureClusterer(SoftClusterer):
    """A subclass has `_models`, `_parameters` and `summary`."""

    n_components: Any = "auto"
    _: KW_ONLY
    criterion: str = "bic"
    init: Any = "auto"
    n_init: int = 1
    reg_covar: float = 1e-8
    max_iter: int = 500
    tol: float = 2e-5
    checkpoint: Any = None

    _size_parameter = "n_components"
    _own_sizes = range(1, 10)
    _by_cluster: ClassVar[tuple[str, ...]] = ("cluster_sizes_", "weights_", "means_")
    _sweep = MixtureSweep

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
        check_choice("criterion", self.criterion, CRITERIA)
        if isinstance(self.init, str):
            check_choice("init", self.init, ["auto", "kmeans", *SEEDINGS])
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter, 0)
        check_amount("reg_covar", self.reg_covar)
        check_amount("tol", self.tol)

    def _models(self, d: int) -> list[Model]:
        """The covariance models to try for d numeric features."""
        raise NotImplementedError

    def _parameters(
        self, training: Training, best: Candidate, means: Array, covariances: Array, tables: Array
    ) -> Fitted:
        """The subclass's own results, from arrays in the final order and the columns' own units."""
        raise NotImplementedError

    def _metric_for(self, training: Training) -> FittedMetric | None:
        """The dissimilarity for silhouettes, unless it is Euclidean."""
        return None

    def _candidates(self, sizes: list[int], recipe: Recipe) -> list[Candidate]:
        candidates, levels = [], level_counts(recipe)
        d, free = int(np.count_nonzero(levels == 0)), int((levels - 1).clip(0).sum())
        for k in sizes:
            for model in self._models(d):
                size = 8 * k * 4 * (d * (1 if model.is_diagonal else d) + free)
                too_large = "its covariances are over the memory budget" * (size > KEPT_BYTES)
                candidates.append(
                    Candidate(
                        model,
                        k,
                        (model.parameters(k, d) if d else k - 1) + k * free,
                        size,
                        failure=too_large,
                    )
                )
        if all(candidate.failure for candidate in candidates):
            raise MemoryError(
                f"{sizes[0]} covariance(s) of {d:,} features need {candidates[0].bytes / 1e9:.1f} GB, "
                f"over the limit of {KEPT_BYTES / 1e9:.2f} GB. Use covariance_type='diag', or a PCA first."
            )
        return candidates

    def _space(self, training: Training, points: WeightedRows) -> Space:
        recipe, levels = training.recipe, level_counts(training.recipe)
        full = not all(
            model.is_diagonal for model in self._models(int(np.count_nonzero(levels == 0)))
        )
        is_plain = recipe.missing != "em" and not levels.any()
        return space_for(
            points,
            training.moments,
            recipe.factor,
            self.reg_covar,
            full,
            None if is_plain else levels,
        )

    def _as_chosen_by(self, earlier: Self) -> Self:
        return self.set_params(n_components=earlier.n_components_, init="auto")

    def _oddness(self) -> Measure:
        model = self._model
        is_typical = self._is_typical()[model.label_of_center]
        return replace(model, constants=np.where(is_typical, model.constants, -1e299)).surprises

    def _with_size(self, k: int) -> Self:
        check_size_is_free(self.init)
        return super()._with_size(k)

    def _survey(self, preparation: Preparation) -> Survey:
        d = preparation.recipe.width
        first_sample = first_sample_size(d, self._candidates(self._sizes(), preparation.recipe))
        return Survey(sample_size=sample_size(first_sample, d))

    def _fit(self, training: Training) -> Fitted:
        d, sizes = training.recipe.width, self._sizes()
        candidates = self._candidates(sizes, training.recipe)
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
            viable = viable_among(candidates, len(points), search.n, space.guards.shape[-1])
            if self._previous and viable:  # another start could win, and give other clusters
                noise = _REFIT_NOISE * viable[0].parameters / 2 / search.n
                search = replace(
                    search, init="given labels", tol=max(self.tol, noise * bool(self.tol))
                )
                search.resume(points, rows, viable[0], self._previous.labels(points.values).clip(0))
            else:
                search.screen(points, rows, viable)
            search.conclude(sample, first_sample, reduce, viable)
            if not _winner(candidates, search):  # a regularised fit, with a warning, beats none
                search = replace(search, strict=False, init=init)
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
        d, space = search.space.guards.shape[-1], search.space
        diagonal = all(model.is_diagonal for model in self._models(d))
        start = given_start(self.init, training, space, diagonal)
        if (k := len(start.means)) not in self._sizes() and not isinstance(self.n_components, str):
            raise DataError(f"init has {k} components, and n_components is {self.n_components}.")
        candidates, tol = self._candidates([k], training.recipe), self.tol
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
        converged = run.converged or abs(run.gain) <= search.tol
        self._warn(training, best, converged, candidates)
        order = (
            order_by_size(run.sizes, mixture.means) if search.init != "given" else np.arange(best.k)
        )
        numeric, back = level_counts(recipe) == 0, reciprocal(recipe.factor)
        means = np.tile(training.moments.mean, (best.k, 1))
        means[:, numeric] += mixture.means[order] * back[numeric]
        slopes = (recipe.slopes(means) * back)[:, numeric]
        across = slopes[:, :, None] if mixture.model.is_diagonal else slopes[:, None, :]
        covariances = mixture.covariances[order] * slopes[:, :, None] * across
        return {
            "_model": Components.numbered(
                mixture, search.space, np.argsort(order).astype(np.int32)
            ),
            **self._parameters(
                training,
                best,
                recipe.to_original(means)[:, numeric],
                covariances,
                mixture.tables[order],
            ),
            "n_components_": best.k,
            "n_parameters_": best.parameters,
            "weights_": mixture.scalars[0][order],
            "cluster_sizes_": run.sizes[order],
            "log_likelihood_": best.total(n),
            **{f"{criterion}_": best.score(criterion, n) for criterion in CRITERIA},
            "selection_": selection_table(candidates, best, self.criterion, n),
            "n_iter_": max(run.steps, min(1, self.max_iter)),
            "converged_": converged,
        }

    def _warn(
        self, training: Training, best: Candidate, converged: bool, candidates: list[Candidate]
    ) -> None:
        sizes = sorted({candidate.k for candidate in candidates})
        if best.failure:
            training.warn(
                f"No fit was sound: {best.failure}, so the likelihood reflects reg_covar and not the "
                "data. Try fewer components, or leaving out columns with many ties. A GaussianMixture can "
                "take a covariance_type that shares more, and a LatentClass can take them as nominal in types=."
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

    def score_samples(self, X: Any) -> Any:
        """Each row's log density in the clustered space, of shape (rows,). Lazy for lazy input."""
        return self._rows(
            X, self._fitted_model.log_densities, ResultColumns("log_density", np.float64)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.
        """
        total, weight = self._total(X, self._fitted_model.log_densities, sample_weight)
        return total / weight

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
            f"{self._chosen()}{chosen}.",
            f"Log-likelihood {self.log_likelihood_:,.2f}, {self.n_parameters_:,} parameters, "
            f"BIC {self.bic_:,.2f}, ICL {self.icl_:,.2f} (larger is better).",
        ]

    def _chosen(self) -> str:
        """The winner, in a few words."""
        raise NotImplementedError


def level_counts(recipe: Recipe) -> Array:
    """(features,) the levels of each that is a level number, and 0 for the others."""
    counts = np.zeros(recipe.width, np.int64)
    for j, name in enumerate(recipe.inputs if recipe.levels else ()):
        if name in recipe.levels and j not in recipe.one_hot:
            counts[recipe.firsts[j]] = recipe.level_count(j)
    return counts


def _winner(candidates: list[Candidate], search: ModelSearch) -> Candidate | None:
    exact = (
        c for c in ranked(candidates, search.criterion, search.n) if c.rows == np.inf and c.run
    )
    return next(exact, None)
