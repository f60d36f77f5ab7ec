"""The scores that a choice of k rests on. Each is computed on a bounded, weighted sample."""

from collections.abc import Iterator, Sequence

import numpy as np

from dunsup.engine.batch import Batch, row_draws
from dunsup.engine.weighted_rows import WeightedRows, at_most
from dunsup.evaluate.silhouettes import cluster_sums, widths_from
from dunsup.kernels.groups import group_moments
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.sparse import SparseRows
from dunsup.metric import OBSERVED, FittedMetric
from dunsup.prepare.moments import moments
from dunsup.sweep import Labeller, Sweep

#: Rows at which each score is steady to about 0.01, given how often it is computed.
SILHOUETTE_ROWS, _GAP_ROWS, _STABILITY_ROWS = 4000, 1000, 3000
#: Reference data sets for the gap statistic, and held-out halves for prediction strength.
_REFERENCES, _SPLITS = 20, 6
#: The floats of cluster sums that are held at once (64 MB).
_MOST_SUMS = 1 << 23


def labelled(rows: WeightedRows, labellers: Sequence[Labeller]) -> Array:
    """(m, candidates) labels from 0. A row that compares with nothing joins cluster 0."""
    return np.column_stack([labeller(rows.values) for labeller in labellers]).clip(0)


def _sums_of_each(
    fitted_metric: FittedMetric, rows: WeightedRows, labels: Array
) -> Iterator[Array]:
    """(k, m) cluster sums for each labelling. As many as fit in a budget share the dissimilarities."""
    points, sizes = fitted_metric.points_of(rows), labels.max(axis=0) + 1
    group = max(1, _MOST_SUMS // (len(rows) * int(sizes.max())))
    for first in range(0, len(sizes), group):
        own = slice(first, first + group)
        k = int(sizes[own].max())
        yield from cluster_sums(fitted_metric, rows.values, points, labels[:, own], rows.weights, k)


def dispersions(fitted_metric: FittedMetric, rows: WeightedRows, labels: Array) -> Array:
    """(candidates,) the within-cluster sum of squares, or for other metrics its like."""
    weights, k = rows.weights, labels.max() + 1
    if fitted_metric.name == "euclidean" and isinstance(rows.values, SparseRows):
        groups = (
            (Batch(rows.values[own == c], weights[own == c]) for c in np.unique(own))
            for own in labels.T
        )
        return np.array(
            [
                sum(m.squares @ fitted_metric.factor**2 for m in map(moments, each) if m)
                for each in groups
            ]
        )
    if fitted_metric.name == "euclidean":
        squares = (
            group_moments(rows.values, weights, own.astype(np.int32), k)[2] for own in labels.T
        )
        return np.array([each.sum(axis=0) @ fitted_metric.factor**2 for each in squares])
    sums = _sums_of_each(fitted_metric, rows, labels)
    at = np.arange(len(weights))
    return np.array(
        [
            weights @ (own_sums[own, at] / np.bincount(own, weights)[own]) / 2
            for own_sums, own in zip(sums, labels.T, strict=True)
        ]
    )


def silhouettes(
    fitted_metric: FittedMetric, rows: WeightedRows, labellers: Sequence[Labeller], complete: bool
) -> Array:
    """(candidates,) average widths, which share one computation of the dissimilarities."""
    labels, weights = labelled(rows, labellers), rows.weights
    own = np.minimum(weights, 1) if complete else weights
    sums = _sums_of_each(fitted_metric, rows, labels)
    widths = [widths_from(*pair, weights, own) for pair in zip(sums, labels.T, strict=True)]
    return np.where(
        labels.max(axis=0) > labels.min(axis=0), widths @ weights / weights.sum(), np.nan
    )


def structureless(sweep: Sweep, rows: WeightedRows, random: np.random.Generator) -> WeightedRows:
    """Rows with no clusters: uniform in the box that the data spans on its principal axes."""
    fitted_metric, values = sweep.fitted_metric, rows.values.astype(float)
    if isinstance(values, SparseRows):  # each column's entries go to rows of their own
        columns = values.csr.tocsc()
        counts = np.diff(columns.indptr)
        columns.indices = np.concatenate(
            [[], *(random.choice(len(rows), n, False) for n in counts[counts > 0])]
        ).astype(columns.indptr.dtype)
        values = SparseRows.of(
            type(columns)((columns.data, columns.indices, columns.indptr), columns.shape)
        )
    elif fitted_metric.name in (
        "gower",
        "binary",
        "hamming",
        OBSERVED,
    ):  # these columns cannot be rotated
        values = random.permuted(values, axis=0)
        recipe = sweep.training.recipe
        for j in np.flatnonzero(
            np.isin(np.array(recipe.kinds)[recipe.origins], ("number", "time"))
        ):
            if fitted_metric.name == "gower" and (present := ~np.isnan(values[:, j])).any():
                values[present, j] = random.uniform(
                    values[present, j].min(), values[present, j].max(), present.sum()
                )
    else:
        mean, factor = values.mean(axis=0), fitted_metric.factor
        axes = np.linalg.svd((values - mean) * factor, full_matrices=False)[2]
        scores = (values - mean) * factor @ axes.T
        values = random.uniform(scores.min(axis=0), scores.max(axis=0), scores.shape) @ axes
        values = values / np.where(factor > 0, factor, 1) + mean
    return WeightedRows(frozen(values), rows.weights)


def gaps(sweep: Sweep, sizes: Sequence[int], labellers: Sequence[Labeller]) -> tuple[Array, Array]:
    """The gap statistic for each k, and its standard error (Tibshirani, Walther and Hastie 2001)."""
    seed, fitted_metric = sweep.training.seed, sweep.fitted_metric
    rows = at_most(sweep.pool, max(_GAP_ROWS, 30 * max(sizes)), seed)
    random = row_draws(seed)

    def logs(rows: WeightedRows, labellers: Sequence[Labeller]) -> Array:
        return np.log(
            np.maximum(dispersions(fitted_metric, rows, labelled(rows, labellers)), 1e-300)
        )

    expected = []
    for number in range(_REFERENCES):
        reference = structureless(sweep, rows, random)
        expected.append(logs(reference, sweep.fit(reference, sizes, seed + number)))
    # A sample is refitted, so that it flatters its clusters just as the references do.
    observed = logs(rows, labellers if rows is sweep.pool else sweep.fit(rows, sizes, seed))
    return np.mean(expected, axis=0) - observed, np.std(expected, axis=0, ddof=1) * np.sqrt(
        1 + 1 / _REFERENCES
    )


def prediction_strengths(sweep: Sweep, sizes: Sequence[int]) -> Array:
    """For each k, how well one half's clusters predict the other's (Tibshirani and Walther 2005)."""
    found = []
    for seed in range(sweep.training.seed, sweep.training.seed + _SPLITS // 2):
        rows = at_most(sweep.pool, max(_STABILITY_ROWS, 60 * max(sizes)), seed)
        order = np.random.default_rng(seed).permutation(len(rows.values))
        halves = [rows.take(np.sort(order[side::2])) for side in (0, 1)]
        fits = [sweep.fit(half, sizes, seed) for half in halves]
        for test, own, other in zip(halves, fits, reversed(fits), strict=True):
            found.append(
                list(map(_strength, labelled(test, own).T, labelled(test, other).T, sizes))
            )
    return np.asarray(np.mean(found, axis=0))


def _strength(own: Array, predicted: Array, k: int) -> float:
    """In the worst cluster, the share of its pairs that the prediction keeps together."""
    table = np.bincount(own * k + predicted, minlength=k * k).reshape(k, k)
    sizes = table.sum(axis=1)
    return float(((table * (table - 1)).sum(axis=1) / np.maximum(sizes * (sizes - 1), 1)).min())


def elbow_sharpness(sizes: Sequence[int], dispersion: Array) -> Array:
    """For each k, the fall in log dispersion on reaching it, over the steepest fall after it."""
    logs = np.log(np.maximum(dispersion, 1e-14 * dispersion.max() + 1e-300))
    falls = np.maximum(-np.diff(logs) / np.diff(sizes), 0)
    later = np.maximum.accumulate(falls[::-1])[::-1]
    return np.concatenate(
        [[np.nan], falls[:-1] / (later[1:] + 1e-3 * falls.max() + 1e-300), [np.nan]]
    )
