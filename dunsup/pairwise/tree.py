"""Reading a tree in SciPy's linkage format: cuts, and how well it describes the data."""

import numpy as np

from dunsup.engine.threads import in_slabs
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric


def merges_below(linkage: Array, height: float) -> Array:
    """Which merges a cut at `height` keeps: those with no higher one, even beneath them."""
    n = len(linkage) + 1
    kept = [True] * n
    for a, b, own, _ in linkage.tolist():
        kept.append(own <= height and kept[int(a)] and kept[int(b)])
    return np.array(kept[n:], bool)


def cut(linkage: Array, n_clusters: int | None, height: float | None) -> Array:
    """(n,) labels from 0. A count undoes the last merges, as R's `cutree`, wherever heights fall."""
    n = len(linkage) + 1
    kept = (
        np.arange(n - 1) < n - (n_clusters or 0)
        if height is None
        else merges_below(linkage, height)
    )
    parents = np.arange(2 * n - 1)
    parents[linkage[kept, :2].astype(np.intp)] = n + np.flatnonzero(kept)[:, None]
    while (parents != (higher := parents[parents])).any():
        parents = higher
    return (np.bincount(parents[:n]) > 0).cumsum()[parents[:n]] - 1


def coefficient(linkage: Array) -> float:
    """The agglomerative or divisive coefficient: how early rows join, from 0 to 1."""
    if not len(linkage) or not (top := linkage[:, 2].max()):
        return np.nan
    leaves = (linkage[:, :2] <= len(linkage)).sum(axis=1)
    return float(1 - leaves @ linkage[:, 2] / (len(linkage) + 1) / top)


def leaf_order(linkage: Array) -> tuple[Array, Array]:
    """(n,) the leaves from left to right, and (n - 1,) the merge that joins each to the next."""
    n = len(linkage) + 1
    sizes = [1] * n + linkage[:, 3].astype(int).tolist()
    starts, joins = [0] * (2 * n - 1), np.empty(n - 1, np.intp)
    for step, (a, b) in reversed(list(enumerate(linkage[:, :2].astype(int).tolist()))):
        starts[a], starts[b] = starts[n + step], starts[n + step] + sizes[a]
        joins[starts[b] - 1] = step
    return np.argsort(starts[:n]), joins


def cophenetic_correlation(
    linkage: Array, fitted_metric: FittedMetric, rows: Array, points: Array
) -> float:
    """The correlation of the dissimilarities with the heights at which pairs join, in O(n) memory."""
    if len(linkage) < 2:
        return np.nan
    order, joins = leaf_order(linkage)
    points, heights = points[order], linkage[:, 2] - linkage[-1, 2]
    typical = float(
        fitted_metric.between(rows[:1], points, 1.0).mean()
    )  # centring keeps the digits

    def sums(slab: slice) -> Array:
        matrix = (
            fitted_metric.between(rows[order[slab]].astype(float), points[slab.start :], 1.0)
            - typical
        )
        found = np.zeros(6)
        for i, line in enumerate(matrix):
            x, y = line[i + 1 :], heights[np.maximum.accumulate(joins[slab.start + i :])]
            found += len(x), x.sum(), y.sum(), x @ x, y @ y, x @ y
        return found

    count, x, y, xx, yy, xy = np.sum(in_slabs(sums, len(rows), len(rows), 64), axis=0)
    spread = (xx - x * x / count) * (yy - y * y / count)
    return float((xy - x * y / count) / np.sqrt(spread)) if spread > 0 else np.nan
