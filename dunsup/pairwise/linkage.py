"""Building trees, in SciPy's linkage format."""

import fastcluster
import numpy as np

from dunsup.engine.resources import memory_limit
from dunsup.kernels import trees
from dunsup.kernels.chain import CHAINED, chain_merges
from dunsup.kernels.jit import Array
from dunsup.kernels.prim import spanning_tree
from dunsup.kernels.ward import ward_merges
from dunsup.metric import FittedMetric
from dunsup.pairwise.matrices import condensed_matrix, square_matrix

LINKAGES = ["ward", "complete", "single", "average", "centroid", "median", "weighted", "ward.D"]
#: These treat dissimilarities as lengths in a Euclidean space.
GEOMETRIC = ["ward", "ward.D", "centroid", "median"]
#: With Euclidean distances, these can work on the rows and need no matrix.
_VECTOR = ["ward", "single", "centroid", "median"]
#: Up to this many rows, a square matrix (800 MB) is worth its speed. Half of one serves fastcluster.
_MOST_FOR_SQUARE = 10_000


def works_on_rows(metric: str, method: str, n: int, d: int) -> bool:
    """Whether a tree needs no matrix. With many columns, one that is not too large is quicker."""
    return metric == "euclidean" and method in _VECTOR and (d < 32 or n > _MOST_FOR_SQUARE)


def as_linkage(pairs: Array, heights: Array) -> Array:
    """(n - 1, 4) from merges in order, each given by any one row of either side."""
    linkage = np.empty((len(pairs), 4))
    trees.number_merges(pairs, linkage)
    linkage[:, 2] = heights
    return linkage


def agglomerative(
    fitted_metric: FittedMetric, rows: Array, points: Array, weights: Array, method: str
) -> Array:
    """The tree of these rows, each of which counts `weights` times."""
    if len(rows) < 2:
        return np.empty((0, 4))
    by_rows = fitted_metric.has_kernel(rows) and works_on_rows(
        fitted_metric.name, method, *rows.shape
    )
    if by_rows and method == "ward":
        pairs, costs = ward_merges(rows.astype(float), weights, fitted_metric.factor)
        return as_linkage(pairs, np.sqrt(2 * costs))
    if by_rows and method == "single":
        return as_linkage(*spanning_tree(rows.astype(float), fitted_metric.factor))
    is_roomy = len(rows) <= _MOST_FOR_SQUARE and 32 * len(rows) ** 2 < memory_limit()
    has_weights = method in ("average", "centroid", "ward", "ward.D") and (weights != 1).any()
    if has_weights or (method in CHAINED and is_roomy):  # fastcluster takes no weights
        return _from_square(square_matrix(fitted_metric, rows, points), weights, method)
    if by_rows:
        return np.asarray(
            fastcluster.linkage_vector(
                (rows - rows[0].astype(float)) * fitted_metric.factor, method
            )
        )
    condensed = condensed_matrix(fitted_metric, rows, points)
    if method == "ward.D":  # R's old "ward" applies the update for squares to the plain values
        np.sqrt(condensed, out=condensed)
    linkage = fastcluster.linkage(condensed, method.removesuffix(".D"), preserve_input=False)
    linkage[:, 2] **= 2 if method == "ward.D" else 1
    return np.asarray(linkage)


def _from_square(matrix: Array, weights: Array, method: str) -> Array:
    if is_squared := method in ("ward", "centroid"):
        matrix *= matrix
    for i in range(len(matrix) if method.startswith("ward") and (weights != 1).any() else 0):
        matrix[i] *= 2 / (1 / weights + 1 / weights[i])
    pairs, heights = np.empty((len(matrix) - 1, 2), np.intp), np.empty(len(matrix) - 1)
    if method in CHAINED:
        chain_merges(matrix, weights.copy(), CHAINED[method], pairs, heights)
        order = np.argsort(heights, kind="stable")
        pairs, heights = pairs[order], heights[order]
    else:
        trees.centroid_merges(matrix, weights.copy(), pairs, heights)
    return as_linkage(pairs, np.sqrt(np.maximum(heights, 0)) if is_squared else heights)


def divisive(fitted_metric: FittedMetric, rows: Array, points: Array, weights: Array) -> Array:
    """DIANA's tree. A height is the diameter of the cluster that is split there."""
    pairs, heights = np.empty((len(rows) - 1, 2), np.intp), np.empty(len(rows) - 1)
    trees.divide(square_matrix(fitted_metric, rows, points), weights.copy(), pairs, heights)
    order = np.argsort(-heights, kind="stable")[::-1]
    return as_linkage(pairs[order], heights[order])
