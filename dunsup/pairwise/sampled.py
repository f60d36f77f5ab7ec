"""Sample, solve, assign: the fit that the tree, medoid and fuzzy estimators share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import squareform

from dunsup.base import Fitted
from dunsup.clusterers import Clusterer, check_enough_rows
from dunsup.data.inputs import as_source
from dunsup.data.source import Source
from dunsup.engine.batch import row_draws
from dunsup.engine.weighted_rows import WeightedRows, draws_from
from dunsup.errors import DataError, check_count, listed
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import joined
from dunsup.kernels.sparse_distances import SPARSE_METRICS
from dunsup.metric import FittedMetric
from dunsup.monitoring.reference import Measure
from dunsup.pairwise.agreement import agreements
from dunsup.pairwise.matrices import SMALLER_SAMPLE, check_fits, incomparable_pairs
from dunsup.pairwise.metrics import (
    check_metric,
    compares_units,
    fit_metric,
    metric_name,
    typing_of,
)
from dunsup.pairwise.sweeps import SampledSweep
from dunsup.prepare.features import Typing
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.sparsity import Sparsity
from dunsup.prepare.training import Training
from dunsup.rare import RareRows

#: The most rows in one sample, even where they would fit in memory: the time is quadratic.
MOST_SAMPLE_ROWS = 100_000
#: The rows on which draws are compared and medoids refined, within 128 MB.
_POOL_ROWS, _POOL_FLOATS = 20_000, 1 << 24

#: An outlier is far from its fourth nearest of this many sampled rows.
_NEIGHBOUR, _NEIGHBOUR_POOL = 3, 128


class Drawn(NamedTuple):
    """The samples of a fit."""

    fitted_metric: FittedMetric
    draws: list[WeightedRows]
    pool: WeightedRows  # the rows that they were drawn from
    exact: bool


@dataclass(kw_only=True, repr=False, eq=False)
class SampledClusterer(Clusterer):
    """A subclass has `_solve` for one draw, and `_assign` for the pass over all rows."""

    metric: Any = "euclidean"
    sample_size: int | str = "auto"
    n_draws: int | str = "auto"

    #: For "auto": the most rows that are solved exactly, and the size and number of the samples.
    _auto: ClassVar[tuple[int, int, int]]
    _sweep = SampledSweep

    def _clusters(self) -> int:
        """How many clusters are asked for, or 1 if that is not known."""
        return int(self.n_clusters)

    def _cell_bytes(self, n: int, d: int) -> int:
        """What solving n rows of d features takes, for each cell of their square matrix."""
        return 8

    def _solve(self, fitted_metric: FittedMetric, draw: WeightedRows, seed: int) -> Any:
        """A model of one draw. It has `labels(rows)`."""
        raise NotImplementedError

    def _assign(
        self, training: Training, drawn: Drawn, models: list[Any], best: int
    ) -> tuple[Fitted, int]:
        """The results for all rows, and the draw that they come from. `best` agrees most with the rest.

        Any `medoids_` are a `WeightedRows`, which becomes a frame along with the sample.
        """
        raise NotImplementedError

    def _check(self) -> None:
        check_metric(self.metric, self)
        if self.sample_size != "auto":
            check_count("sample_size", self.sample_size, max(2, self._clusters()))
        if self.n_draws != "auto":
            check_count("n_draws", self.n_draws)

    def _typing(self) -> Typing | None:
        return typing_of(self.metric)

    @property
    def _sparsity(self) -> Sparsity:
        name = "binary" if self.metric == "jaccard" else self.metric
        is_shifted = name == "cosine" and self.scale
        return "as given" if name in SPARSE_METRICS and not is_shifted else "never"

    def _needs(self) -> Needs:
        why = f"only the metrics {listed(SPARSE_METRICS)} take sparse rows, and cosine only without scale"
        return replace(super()._needs(), why_dense=why)

    def _source(self, X: Any) -> Source:
        if (
            isinstance(self.metric, str)
            and self.metric == "precomputed"
            and not isinstance(X, Source)
        ):
            if hasattr(X, "__dask_graph__") and getattr(X, "chunks", None):
                rows, columns = np.nan_to_num(X.shape).astype(int)
                check_fits(
                    rows,
                    columns,
                    8,
                    "Cluster the rows themselves, with a metric.",
                )
                X = X.compute()
            if isinstance(X, np.ndarray) and X.ndim == 1 and (8 * len(X) + 1) ** 0.5 % 1 == 0:
                X = squareform(X)
        return as_source(X)

    def _most_exact(self, d: int, weighted: bool) -> int:
        """The most rows of d features that "auto" solves exactly."""
        return self._auto[0]

    def _plan(self, rows: int | None, d: int, weighted: bool, is_sparse: bool) -> tuple[int, int]:
        """The size and number of the samples, for data of up to `rows` rows."""
        largest, size, draws = self._auto
        size = max(size, min(40 * self._clusters(), largest), 2 * self._clusters())
        most_exact = largest if is_sparse else self._most_exact(d, weighted)
        if metric_name(self.metric) == "precomputed":
            most_exact = MOST_SAMPLE_ROWS
        if self.sample_size != "auto":
            most_exact = size = int(self.sample_size)
        if rows is not None and rows <= max(most_exact, size):
            return rows, 1
        return size, draws if self.n_draws == "auto" else int(self.n_draws)

    def _check_size(self, size: int, width: int) -> None:
        check_fits(size, size, self._cell_bytes(size, width), SMALLER_SAMPLE)
        if size > MOST_SAMPLE_ROWS:
            raise MemoryError(
                f"{size:,} rows have {size * (size - 1) // 2:,} pairs ({size**2 * 4 / 1e9:,.0f} GB as a "
                f"matrix), and one sample is limited to {MOST_SAMPLE_ROWS:,} rows. {SMALLER_SAMPLE}"
            )

    def _survey(self, preparation: Preparation) -> Survey:
        width = preparation.recipe.width
        size, draws = self._plan(
            preparation.passes.most_rows, width, preparation.weighted, preparation.is_sparse
        )
        if preparation.passes.blocks.exact and self.missing == "error":  # refuse before any pass
            self._check_size(size, width)
        return Survey(
            sample_size=_pool_size(size * draws, 1 if preparation.is_sparse else width),
            compares_units=compares_units(self.metric),
        )

    def _draw(self, training: Training) -> Drawn:
        check_enough_rows(self._clusters(), training)
        size, draws = self._plan(
            training.moments.rows, training.recipe.width, training.weighted, training.entries > 0
        )
        self._check_size(size, training.recipe.width)
        exact = size == training.moments.rows
        pool = training.sample(
            _pool_size(size * draws, 1 if training.entries else training.recipe.width)
        ).rows
        fitted_metric = fit_metric(self.metric, training)
        if fitted_metric.name == "precomputed":
            _check_matrix(training, fitted_metric, pool)
        found = [pool]
        if not exact:
            rare = RareRows(fitted_metric, pool, training)
            found = [rare.into(draw) for draw in draws_from(pool, size, draws, training.seed)]
            pool = pool if len(pool) == training.moments.rows else rare.into(pool, size)
        if apart := incomparable_pairs(fitted_metric, found[0].values):
            training.warn(
                f"{apart:,} pair(s) among {size:,} rows have no column in common, and were taken to be "
                "as far apart as can be (1). Add a column that is seldom missing, or use missing='drop'."
            )
        return Drawn(fitted_metric, found, pool, exact)

    def _fit(self, training: Training) -> Fitted:
        return self._fit_drawn(training, self._draw(training))

    def _fit_drawn(self, training: Training, drawn: Drawn) -> Fitted:
        models = [
            self._solve(drawn.fitted_metric, draw, training.seed + j)
            for j, draw in enumerate(drawn.draws)
        ]
        return self._conclude(training, drawn, models)

    def _conclude(self, training: Training, drawn: Drawn, models: list[Any]) -> Fitted:
        scores = agreements(models, drawn.pool.values)
        fitted, best = self._assign(training, drawn, models, int(scores.argmax()))
        sample = drawn.draws[best]
        medoids, m = fitted.pop("medoids_", None), len(sample)
        both = [sample] if medoids is None else [sample, medoids]
        positions = joined([np.asarray(d.positions) for d in both])
        values = np.empty(
            (len(positions), 0)
        )  # sparse and precomputed rows are too wide for a frame
        if drawn.fitted_metric.has_kernel(sample.values):
            values = joined([d.values for d in both])
        _, firsts, at = np.unique(positions, return_index=True, return_inverse=True)
        frame = training.original_rows(positions[firsts], values[firsts])
        if medoids is not None:
            fitted["medoids_"] = frame.take(at[m:])
        return fitted | {
            "exact_": drawn.exact,
            "sample_": frame if len(frame) == m else frame.take(at[:m]),
            "sample_indices_": positions[:m],
            "n_draws_": len(models),
            "agreement_": 1.0 if drawn.exact else float(scores.mean()),
        }

    def _as_chosen_by(self, earlier: Self) -> Self:
        if metric_name(self.metric) == "precomputed":
            raise ValueError(
                "A precomputed matrix does not say which rows are like the earlier ones. Use fit."
            )
        return self

    def _oddness(self) -> Measure:
        """The distance to a near one of some sampled rows, but not the nearest, which can be the row itself."""
        model = self._model
        masses = model.shares.sum(axis=1) if hasattr(model, "shares") else model.masses
        keys = row_draws(0).exponential(size=len(masses)) / np.maximum(masses, 1e-300)
        return partial(
            _neighbour_distances,
            model.fitted_metric,
            model.points[np.sort(keys.argsort()[:_NEIGHBOUR_POOL])],
        )

    def _size_table(self) -> Any:
        return (
            super()._size_table().assign(sample_size=len(self.sample_), agreement=self.agreement_)
        )

    def _tables(self) -> dict[str, Any]:
        summary = self.summary()  # the remarks give the sample's size and agreement once
        return {"Clusters": summary.iloc[:, [0, 1, *range(4, summary.shape[1])]]}

    def _fitted_metric(self) -> FittedMetric:
        fitted_metric: FittedMetric = self._model.fitted_metric
        return fitted_metric

    def _remarks(self) -> list[str]:
        name = metric_name(self.metric)
        if self.exact_:
            return [f"Exact: solved on all {len(self.sample_):,} rows, with the {name} metric."]
        agreed = f" The draws agree to {self.agreement_:.2f} (adjusted Rand index)." * (
            self.n_draws_ > 1
        )
        return [
            f"The best of {self.n_draws_} sample(s) of {len(self.sample_):,} rows, with the {name} "
            f"metric; every other row was assigned.{agreed}"
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.metric, str) and self.metric == "precomputed"
        return tags


def _neighbour_distances(fitted_metric: FittedMetric, points: Array, rows: Array) -> Array:
    rank = min(_NEIGHBOUR, len(points) - 1)
    slabs = (
        fitted_metric.between(rows[i : i + 4096], points, 1.0) for i in range(0, len(rows), 4096)
    )
    return np.concatenate([np.partition(slab, rank, axis=1)[:, rank] for slab in slabs])


def _pool_size(drawn: int, width: int) -> int:
    return max(drawn, min(_POOL_ROWS, _POOL_FLOATS // width))


def _check_matrix(training: Training, fitted_metric: FittedMetric, pool: WeightedRows) -> None:
    rows, width = sum(training.passes.lengths), training.recipe.width
    if rows != width:
        raise DataError(
            f"metric='precomputed' needs a square matrix, and this is {rows:,} by {width:,}."
        )
    if (least := training.moments.low.min()) < -1e-9 * training.moments.high.max():
        raise DataError(
            f"Negative values in data: a dissimilarity is {least:.3g}, and none may be below 0."
        )
    some = pool.take(np.arange(0, len(pool.values), len(pool.values) // 500 + 1))
    matrix = fitted_metric.between(some.values, fitted_metric.points_of(some))
    if max(np.abs(matrix - matrix.T).max(), np.diag(matrix).max()) > 1e-5 * matrix.max():
        raise DataError(
            "A precomputed matrix must be symmetric, with zeros on its diagonal. If it holds "
            "similarities such as correlations, subtract them from 1."
        )
