"""The KMeans estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from dunsup.base import Fitted, NotConvergedWarning
from dunsup.checkpoint import full_passes
from dunsup.clusterers import CenterClusterer, check_enough_rows, check_size_is_free, order_by_size
from dunsup.engine.resources import require_memory
from dunsup.engine.sampling import Sample, uniform_sampler
from dunsup.errors import DataError, check_amount, check_choice, check_count
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array
from dunsup.kmeans.centers import Centers
from dunsup.kmeans.lloyd import Solution, StoppingRule, run_lloyd
from dunsup.kmeans.many import ManySearch, held_size, is_many, mini_batches, on_driver
from dunsup.kmeans.search import PILOT_ROWS, SampleSearch, first_sample_size, sample_size
from dunsup.kmeans.seeding import SEEDINGS, Oversampling
from dunsup.kmeans.sweep import KMeansSweep
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.sparsity import Sparsity
from dunsup.prepare.training import Training

MOST_CLUSTERS = 1_000_000
#: k-means++ draws its centres one after another, in time that grows with their square.
_MOST_FOR_PLUS_PLUS = 20_000
#: The driver holds the centres this many times over: candidates, their sums, and copies on their way.
_COPIES_OF_CENTERS = 10
#: With many clusters, so few rough centres are enough to show which rows are far from the rest.
_ROUGH_CENTERS = 16
#: Above this many rows, plain Lloyd makes one start, as scikit-learn does.
_ONE_START_ROWS = 100_000
#: The multiply-adds of a pass (about a tenth of a second) for which `tol` is meant. A cheaper pass
#: is worth a smaller gain, and a dearer one only a larger.
_USUAL_PASS_COST = 1e9
#: The tolerance falls faster than the cost, so that small data converges fully, as it does in R.
_TOLERANCE_POWER = 1.5
#: While gains shrink fast, a few more passes reach a gain this many times smaller.
_FAST_FINISH = 300
#: New rows from the same source gain about k / n. A refit that goes far below that only moves rows about.
_REFIT_NOISE = 0.5


@dataclass(repr=False, eq=False)
class KMeans(CenterClusterer):
    """k-means clustering: k-means|| seeding, mini-batch Lloyd, then passes over all rows.

    The seeding departs from Bahmani et al. (2012) in three ways. Its rounds draw from a weighted
    sample, which one round on all rows has chosen, unless that sample would outgrow the driver. Each
    round draws a fixed number of rows, and there are two to five. And the candidates are moved to
    their rows' means and merged by Ward's criterion, where the paper uses k-means++.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, up to 1,000,000.
    init : {"k-means||", "k-means++", "random"} or array of shape (clusters, features), default="k-means||"
        An array is in the columns' own units, and keeps its order.
    n_init : int or "auto", default="auto"
        Restarts. "auto" makes from 1 to 25, as far as they are cheap.
    algorithm : {"minibatch", "lloyd"}, default="minibatch"
        "minibatch" iterates on growing samples first. "lloyd" uses all rows from the seeds on.
    max_iter : int, default=300
        The most updates on all rows.
    tol : float, default=1e-05
        Stop when another update would lower the inertia by less than this share. Where
        passes are cheap or progress is fast, the fit goes further; with very many
        clusters and features, where they are dear, "minibatch" stops sooner.
    checkpoint : folder or URL, optional
        Keeps what each pass finds, so that the same fit, run again, goes on from where it stopped.
    {shared}

    Attributes
    ----------
    cluster_centers_ : array of shape (clusters, features)
        In the columns' own units, largest cluster first. For a column in `log`, it is a geometric mean.
    within_ss_ : array of shape (clusters,)
        Each cluster's sum of squares about its centre, in the clustered space.
    inertia_, between_ss_, total_ss_ : float
        The sums of squares within clusters, between them and in all, for exactly these centres.
    n_iter_ : int
        The updates on all rows.
    {cluster attributes}

    Examples
    --------
    >>> import dunsup as du
    >>> model = du.KMeans(2).fit([[0.0], [1.0], [2.0], [10.0], [12.0]])
    >>> model.cluster_centers_.ravel(), model.inertia_
    (array([ 1., 11.]), 4.0)
    >>> model.predict([[3.0], [9.0]])
    array([0, 1], dtype=int32)
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means||"
    n_init: int | str = "auto"
    algorithm: str = "minibatch"
    max_iter: int = 300
    tol: float = 1e-5
    checkpoint: Any = None

    _tag = "KMeans"
    _command = "kmeans"
    _example = "lake/ -k 6 --scale --missing drop --keep id --out segments"
    _purpose = "k-means puts each row with the nearest of a few average rows."
    _sweep = KMeansSweep
    _by_cluster = ("cluster_sizes_", "cluster_centers_", "within_ss_")

    def _as_chosen_by(self, earlier: Self) -> Self:
        return self.set_params(init=earlier.cluster_centers_)

    def _check(self) -> None:
        if check_count("n_clusters", self.n_clusters) > MOST_CLUSTERS:
            raise ValueError(
                f"n_clusters is limited to {MOST_CLUSTERS:,}, not {self.n_clusters:,}."
            )
        if isinstance(self.init, str):
            check_choice("init", self.init, list(SEEDINGS))
            if self.init == "k-means++" and self.n_clusters > _MOST_FOR_PLUS_PLUS:
                raise ValueError(
                    f"init='k-means++' is limited to {_MOST_FOR_PLUS_PLUS:,} clusters. Use init='k-means||'."
                )
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        check_choice("algorithm", self.algorithm, ["minibatch", "lloyd"])
        check_count("max_iter", self.max_iter)
        check_amount("tol", self.tol)

    def _with_size(self, k: int) -> Self:
        check_size_is_free(self.init)
        return super()._with_size(k)

    def _survey(self, preparation: Preparation) -> Survey:
        k, d = self.n_clusters, preparation.recipe.width
        what = f"A fit of {k:,} clusters of {d:,} features"
        require_memory(
            8 * _COPIES_OF_CENTERS * k * d, what, "Ask for fewer clusters, or use a PCA first."
        )
        is_sampled = isinstance(self.init, str) or self.algorithm != "lloyd" or self.checkpoint
        size = PILOT_ROWS if is_many(k, d, preparation.is_sparse) else first_sample_size(k)
        return Survey(sample_size=size if is_sampled else 0)

    @property
    def _sparsity(self) -> Sparsity:
        return "where quicker"

    def _needs(self) -> Needs:
        return replace(super()._needs(), summary_rows=lambda *_: int(self.n_clusters))

    def _fit(
        self, training: Training, drawn: tuple[Sample, Solution | None] | None = None
    ) -> Fitted:
        is_given = not isinstance(self.init, str)
        plain = self.algorithm == "lloyd"
        check_enough_rows(self.n_clusters, training)
        reduce, search = full_passes(self, training, "Lloyd's algorithm"), self._search(training)
        if is_given and plain:
            starts = [self._given_centers(training)]
        elif search.many:
            starts = self._many_starts(training, search, search.many)
        else:
            starts = self._starts(training, search, *(drawn or self._sample(training, search)))
        starts = reduce.start("centers", starts)
        labels = training.label_buffer() if len(starts) == 1 and self.checkpoint is None else None
        found = run_lloyd(reduce, starts, search.factor, self._rule(training, search), labels)
        fitted = self._attributes(training, min(found, key=lambda solution: solution.inertia))
        if labels is not None:
            fitted["labels_"] = labels.renumbered(fitted["_model"].label_of_center)
        return fitted

    def _search(self, training: Training) -> SampleSearch:
        init = self.init if isinstance(self.init, str) else "given"
        restarts = None if self.n_init == "auto" else int(self.n_init)
        if (
            self.algorithm == "lloyd"
            and init != "k-means||"
            and training.moments.rows > _ONE_START_ROWS
        ):
            restarts = restarts or 1
        return SampleSearch(
            int(self.n_clusters),
            training.recipe.factor,
            init,
            restarts,
            self.max_iter,
            training.seed,
            training.entries,
        )

    def _rule(self, training: Training, search: SampleSearch) -> StoppingRule:
        plain = self.algorithm == "lloyd"
        relative_cost = training.moments.rows * search.cost / _USUAL_PASS_COST
        loosest = 1.0 if plain else search.tolerance_factor
        tol = self.tol * min(relative_cost**_TOLERANCE_POWER, loosest)
        if self._previous and self.tol:
            tol = max(tol, _REFIT_NOISE * search.k / training.moments.rows)
            return StoppingRule(self.max_iter, tol, enough=tol)
        floor = tol if search.many and not plain else tol / (_FAST_FINISH * search.tolerance_factor)
        return StoppingRule(self.max_iter, tol, floor, not plain, self.tol)

    def _given_centers(self, training: Training) -> Array:
        if self._previous:
            return np.asarray(self._previous.points)
        recipe, given = training.recipe, self.init
        if isinstance(given, pd.DataFrame) and set(given.columns) == set(recipe.names):
            given = given[recipe.names]
        centers = np.asarray(given.toarray() if hasattr(given, "toarray") else given, float)
        if centers.shape != (self.n_clusters, recipe.width) or not np.isfinite(centers).all():
            raise DataError(
                f"init must hold finite numbers in the shape {(self.n_clusters, recipe.width)}, "
                f"clusters by features. Its shape is {centers.shape}."
            )
        return recipe.from_original(centers)

    def _sample(self, training: Training, search: SampleSearch) -> tuple[Sample, Solution | None]:
        """The rows for the mini-batches, and the centres whose inertia guided their draw."""
        seen = training.moments
        first_sample = training.sample(first_sample_size(search.k))
        if first_sample.complete:
            return first_sample, None
        size = (
            first_sample.size
            if self.algorithm == "lloyd"
            else sample_size(search.k, search.entries or len(search.factor), seen.rows)
        )
        if search.init not in ("k-means||", "k-means++"):
            return training.draw(
                uniform_sampler(size, seen.rows, seen.weight, training.seed + 1)
            ), None
        rough = replace(search, k=_ROUGH_CENTERS) if search.many else search
        reference = rough.reference(first_sample.rows)
        return self._oversampled(
            training, reference, size
        ), reference if search.init == "k-means||" else None

    def _oversampled(self, training: Training, reference: Solution, size: int) -> Sample:
        seen = training.moments
        typical = max(reference.inertia, 1e-30 * training.total_squares, 1e-280) / seen.weight
        draw = uniform_sampler(size, seen.rows, seen.weight, training.seed + 1)
        importance = Oversampling(CenterIndex(reference.centers, training.recipe.factor), typical)
        return training.draw(replace(draw, importance=importance), "Oversampling")

    def _starts(
        self, training: Training, search: SampleSearch, sample: Sample, reference: Solution | None
    ) -> list[Array]:
        """Where the passes over all rows begin."""
        first = sample.head(first_sample_size(search.k))
        points = first.rows
        if first.complete:
            points = points.distinct(search.factor)
        if search.init == "given":
            starts = [self._given_centers(training)]
        elif self.algorithm == "lloyd" and search.init != "k-means||":
            return search.seeds(points)
        else:
            starts = search.restarted(points, reference)
        if first.complete:  # no pass is cheaper than one over these rows, and they are all there is
            rule = self._rule(training, search)
            return (
                starts
                if search.init == "given"
                else [run_lloyd(points.reduce, starts[:1], search.factor, rule)[0].centers]
            )
        return [search.grown(sample, starts)]

    def _many_starts(
        self, training: Training, search: SampleSearch, many: ManySearch
    ) -> list[Array]:
        """The same for many clusters. Seeding takes all rows, unless the driver holds a mini-batch."""
        first, sample = training.sample(PILOT_ROWS), None
        if first.complete:
            batches = [seeding := on_driver(first.rows.distinct(search.factor), search.k)]
        else:
            if size := held_size(search.k, training):
                rough = replace(search, k=_ROUGH_CENTERS, init="k-means||").reference(first.rows)
                sample = self._oversampled(training, rough, size)
            batches = mini_batches(search.k, training, sample)
            seeding = batches[0] if sample else partial(training.rows.reduce, label="Seeding")
        if search.init == "given":
            starts = [self._given_centers(training)]
        else:
            seed = many.at_random if search.init == "random" else many.parallel
            starts = [seed(seeding, first.rows, number) for number in range(search.restarts or 1)]
        return starts if self.algorithm == "lloyd" else [many.settled(first.rows, batches, starts)]

    def _attributes(self, training: Training, best: Solution) -> Fitted:
        k = len(best.centers)
        if (distinct := np.count_nonzero(best.sizes)) < k and best.inertia == 0:
            training.warn(
                f"The data has only {distinct} distinct row(s), fewer than the {k} clusters asked "
                "for. The other clusters are empty.",
                NotConvergedWarning,
            )
        elif not best.converged or distinct < k:
            training.warn(
                f"k-means did not converge in max_iter={self.max_iter} updates. Raise max_iter or tol.",
                NotConvergedWarning,
            )
        order = (
            order_by_size(best.sizes, best.centers) if isinstance(self.init, str) else np.arange(k)
        )
        return {
            "_model": Centers(
                best.centers, training.recipe.factor, np.argsort(order).astype(np.int32)
            ),
            "cluster_centers_": training.recipe.to_original(best.centers[order]),
            "cluster_sizes_": best.sizes[order],
            "inertia_": best.inertia,
            "within_ss_": best.within[order],
            "total_ss_": training.total_squares,
            "between_ss_": training.total_squares - best.inertia,
            "n_iter_": min(best.passes, self.max_iter),
        }

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` about the centres, so that larger is better.

        Parameters
        ----------
        sample_weight : array of shape (rows,), or column name, optional
            A weight counts as that many repeats of its row.
        """
        return -self._total(X, self._fitted_model.squares, sample_weight)[0]

    def summary(self) -> pd.DataFrame:
        """Each cluster's size, share, sum of squares and centre, of shape (clusters, 3 + features)."""
        table = self._size_table().assign(within_ss=self.within_ss_)
        centers = pd.DataFrame(self.cluster_centers_, table.index, self.feature_names_)
        return self._with_means(table, centers)

    def _centers(self) -> Array:
        return np.asarray(self.cluster_centers_)

    def _remarks(self) -> list[str]:
        share = self.between_ss_ / self.total_ss_ if self.total_ss_ else 0.0
        return [f"The clusters account for {share:.1%} of the variance (between_ss / total_ss)."]
