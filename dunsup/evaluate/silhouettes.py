"""Silhouettes (Rousseeuw 1987), in O(m²) time and O(m) memory."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dunsup.data.inputs import as_source
from dunsup.data.select import names_in
from dunsup.describe import as_html
from dunsup.engine.threads import in_slabs
from dunsup.errors import DataError, check_count
from dunsup.evaluate.inspection import Inspection, inspect, require_clusterer
from dunsup.evaluate.labellings import is_model
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import pooled
from dunsup.kmeans.estimator import KMeans
from dunsup.metric import FittedMetric
from dunsup.steps import own_part


@dataclass(frozen=True)
class Silhouette:
    """How much closer rows are to their own cluster than to the next, from -1 to 1.

    Attributes
    ----------
    average : float
        Over all rows.
    standard_error : float
        Of the average, from sampling. It is 0 when every row was scored.
    by_cluster : Series of shape (clusters,)
        Each cluster's average.
    widths, labels, weights : Series of shape (scored rows,)
        By position in the input: each row's width, its cluster, and the rows that it stands for.
    """

    average: float
    standard_error: float
    by_cluster: pd.Series
    widths: pd.Series
    labels: pd.Series
    weights: pd.Series

    def __repr__(self) -> str:
        return f"Silhouette(average={self.average:.4f}, standard_error={self.standard_error:.2g})"

    def _repr_html_(self) -> str:
        error = f" ± {self.standard_error:.2g}" if self.standard_error else ""
        return as_html(
            f"The average silhouette is {self.average:.3f}{error}.",
            self.by_cluster.to_frame("silhouette"),
        )


def cluster_sums(
    fitted_metric: FittedMetric, rows: Array, points: Array, labels: Array, weights: Array, k: int
) -> Array:
    """(q, k, m): for each of q labellings (m, q), each row's weighted dissimilarity to each cluster."""
    q = labels.shape[1]
    slots, shares = labels + k * np.arange(q), np.repeat(weights[:, None], q, axis=1)
    slab = max(512, len(rows) // 16)
    parts = in_slabs(
        lambda s: fitted_metric.sums(rows[s], points, slots, shares, k * q),
        len(rows),
        len(rows),
        slab,
    )
    return np.concatenate(parts, 1, pooled((q * k, len(rows)))).reshape(q, k, len(rows))


def widths_from(sums: Array, labels: Array, weights: Array, own: Array) -> Array:
    """(m,) from (k, m) sums. `own` is the part of a row's weight that is the row itself."""
    sizes, rows = np.bincount(labels, weights, len(sums)), np.arange(len(labels))
    others = sizes[labels] - own
    with np.errstate(divide="ignore", invalid="ignore"):
        inside, means = sums[labels, rows] / others, pooled(sums.shape)
        np.divide(sums, sizes[:, None], out=means)
        means[labels, rows], means[sizes == 0] = np.inf, np.inf
        outside = means.min(axis=0)
        widths = (outside - inside) / np.maximum(inside, outside)
    return np.where((others > 1e-9 * own) & np.isfinite(widths), widths, 0.0)


def silhouette_of(found: Inspection) -> Silhouette:
    """Score the sample of an inspection."""
    rows = np.flatnonzero(found.groups > 0)
    labels, weights, values = found.groups[rows] - 1, found.weights[rows], found.values[rows]
    if len(present := np.unique(labels)) < 2:
        raise DataError("A silhouette needs rows in at least 2 clusters.")
    fitted_metric, k, positions = (
        found.estimator._fitted_metric(),
        len(found.sizes) - 1,
        found.positions[rows],
    )
    points = fitted_metric.points(values, positions)
    own = weights / np.maximum(found.own_weights[rows], 1)
    sums = cluster_sums(fitted_metric, values, points, labels[:, None], weights, k)[0]
    widths = widths_from(sums, labels, weights, own)
    sizes, taken = found.sizes[1:][present], np.bincount(labels)[present]
    means = np.bincount(labels, weights * widths)[present] / sizes
    residuals = weights * (widths - means[np.searchsorted(present, labels)])
    unseen = 1 - taken / found.counts[1:][present]
    variance = (
        np.bincount(labels, residuals**2)[present] * taken / np.maximum(taken - 1, 1) @ unseen
    )
    by_row = {"width": widths, "cluster": labels, "weight": weights}
    return Silhouette(
        float(sizes @ means / sizes.sum()),
        float(np.sqrt(variance) / sizes.sum()),
        pd.Series(means, pd.Index(present, name="cluster"), name="width"),
        *(pd.Series(column, positions, name=name) for name, column in by_row.items()),
    )


def silhouette(
    model: Any,
    data: Any,
    sample_size: int = 20_000,
    sample_weight: Any = None,
    random_state: int = 0,
    **options: Any,
) -> Silhouette:
    """The silhouette of a clustering, with the model's own metric, in one pass.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, column name, or labels of shape (rows,)
        The clustering to score.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    sample_size : int, default=20000
        Up to this many rows the result is exact. Above it, it comes from a sample in which
        every cluster, however small, has rows, and which is reweighted by the clusters' sizes.
    sample_weight : array of shape (rows,), or column name, optional
        A weight counts as that many repeats of its row.
    random_state : int, default=0
        The seed of the sample.
    **options
        With labels: the shared parameters, such as `columns` and `scale`, for Euclidean distances.

    Examples
    --------
    >>> import dunsup as du
    >>> rows = [[0], [1], [10], [11]]
    >>> du.silhouette(du.KMeans(2).fit(rows), rows)
    Silhouette(average=0.8997, standard_error=0)
    """
    size = check_count("sample_size", sample_size, 2)
    if is_model(model):
        if options:
            raise TypeError(
                f"A model has its own preparation, so {next(iter(options))} has no place here."
            )
        require_clusterer(model, "silhouette")
        return silhouette_of(
            inspect(*own_part(model, data), size, (), None, sample_weight, random_state)
        )
    source = as_source(data)
    if isinstance(model, str):
        options["exclude"] = [*names_in(options.get("exclude"), source), model]
    space = KMeans(1, **options).fit(source, sample_weight=sample_weight)
    found = inspect(space, source, size, (), None, sample_weight, random_state, model)
    result, names = silhouette_of(found), dict(enumerate(found.cluster_names))
    return replace(
        result, by_cluster=result.by_cluster.rename(index=names), labels=result.labels.map(names)
    )
