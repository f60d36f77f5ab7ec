"""The scale that regularisation and the test for collapse are relative to."""

from dataclasses import replace

import numpy as np

from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.scatter import centred_products
from dunsup.kernels.tiles import padded
from dunsup.mixture.em import Space
from dunsup.prepare.moments import Moments

#: A component has collapsed when its variance is this small a share of its column's scale.
_COLLAPSED = 1e-6


def _local_variance(column: Array) -> float:
    """The variance that the densest tenth of the distinct values implies.

    Unlike the column's own variance, neither an outlier nor the distance between tight
    clusters can inflate it, and ties cannot shrink it.
    """
    values = np.unique(column[~np.isnan(column)])
    span = min(len(values) - 1, max(8, len(values) // 10))
    if span < 1:
        return np.inf
    width = (values[span:] - values[:-span]).min()
    return float((0.4 * width * len(values) / span) ** 2)


def space_for(
    points: WeightedRows,
    seen: Moments,
    factor: Array,
    reg_covar: float,
    full: bool,
    levels: Array | None,
) -> Space:
    """The space of one fit, from a sample and the moments of all rows. `full` if any model is."""
    numeric = slice(None) if levels is None else levels == 0
    mean, factor = seen.mean[numeric], factor[numeric]
    variance = seen.variance[numeric] * factor**2
    local = (
        np.array([_local_variance(column) for column in points.values[:4000, numeric].T])
        * factor**2
    )
    varying = variance > 0
    scale = np.where(
        varying, np.fmin(variance, local), variance[varying].min() if varying.any() else 1.0
    )
    floor = (_COLLAPSED + 2 * min(reg_covar, 1e-4)) * scale
    # A column that is constant, or that earlier ones determine, is flat for every component.
    diagonal = np.where(varying, floor, 0.0)
    ridge = np.where(varying, reg_covar, max(reg_covar, 1e-12)) * scale
    whole = diagonal.copy()
    if full and len(factor) <= 2000:
        if seen.present is not None:  # only complete rows can show that a column is determined
            whole_rows = np.flatnonzero(~np.isnan(points.values).any(axis=1))
            is_enough = len(whole_rows) > 2 * len(factor)
            points = (
                points.take(whole_rows)
                if is_enough
                else replace(points, values=points.as_centers(points.values))
            )
        scatter = centred_products(points.values, points.weights, seen.mean) * np.outer(
            factor, factor
        )
        spread = scatter / points.weights.sum()
        spread += np.diag(1e-12 * (np.diag(spread) + scale))
        unexplained = np.diag(np.linalg.cholesky(spread)) ** 2
        whole[unexplained < np.maximum(10 * floor, 1e-10 * variance)] = 0.0
    frame = frozen(padded(np.array([mean, factor])))
    unit = 1.0 if seen.weight >= 2 else seen.weight / seen.rows
    return Space(frame, np.array([[ridge, whole], [ridge, diagonal]]), seen.weight, unit, levels)
