"""A mixture's rare rows: those that are far from the rest, in units of the clusters' own spread."""

from functools import partial
from typing import Any

import numpy as np

from dunsup.engine.weighted_rows import WeightedRows, at_most
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.kernels.nearest import nearest_squares
from dunsup.metric import euclidean
from dunsup.mixture import starts
from dunsup.prepare.training import Training
from dunsup.rare import RareRows

#: The spread is that within so many rough clusters of so many rows.
_ROUGH_CLUSTERS, _ROUGH_ROWS = 8, 2000
#: Up to this many features, correlations count too.
_MOST_WHITENED = 32
#: A rare stratum keeps this many rows more than the features, for a covariance of its own.
_SPARE_ROWS, _MOST_ROWS = 10, 60


def _closest(
    numeric: Any, mean: Array, root: Array, rows: Array, points: Array
) -> tuple[Array, Array]:
    rows, points = (
        rows[:, numeric],
        np.where(np.isnan(points[:, numeric]), mean, points[:, numeric]),
    )
    if root.ndim == 2:
        rows, points, root = (rows - mean) @ root, (points - mean) @ root, np.ones(len(root))
    labels, squares = nearest_squares(rows, points.astype(float), root)
    return labels, np.sqrt(squares)


def rare_rows(training: Training, pilot: WeightedRows) -> RareRows:
    """It takes a pass."""
    seen, recipe, rough = training.moments, training.recipe, at_most(pilot, _ROUGH_ROWS, 0)
    is_number = (
        np.array([name not in recipe.levels for name in recipe.inputs])
        if recipe.levels and not recipe.one_hot
        else None
    )
    numeric = slice(None) if is_number is None else is_number
    mean, scale = (
        seen.mean[numeric],
        (reciprocal(np.sqrt(seen.variance)) * (recipe.factor > 0))[numeric],
    )
    d, gaps, shares = (
        len(mean),
        (rough.values[:, numeric] - mean) * scale,
        rough.weights / rough.weights.sum(),
    )
    if not d:
        return RareRows(euclidean(recipe, True), pilot, training)
    random = np.random.default_rng(training.seed)
    labels = starts.partition(gaps, rough.weights, _ROUGH_CLUSTERS, "k-means++", random)
    gaps -= starts.hard_start(gaps, shares, labels, _ROUGH_CLUSTERS, True).means[labels]
    gaps = np.nan_to_num(gaps)
    floor = 1e-6  # of a column's variance, so that ties leave distances finite
    if d <= _MOST_WHITENED and seen.present is None:
        values, vectors = np.linalg.eigh(gaps.T * shares @ gaps)
        root = scale[:, None] * vectors / np.sqrt(np.maximum(values, floor))
    else:
        root = scale / np.sqrt(np.maximum(shares @ gaps**2, floor))
    fitted_metric = euclidean(recipe, False)
    quota = min(d + _SPARE_ROWS, _MOST_ROWS)
    return RareRows(fitted_metric, pilot, training, quota, partial(_closest, numeric, mean, root))
