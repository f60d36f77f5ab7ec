"""`distances`: whole dissimilarity matrices."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dunsup.data.inputs import as_source
from dunsup.data.source import Source
from dunsup.engine.batch import Batch
from dunsup.engine.blas import serial_blas
from dunsup.engine.resources import require_memory
from dunsup.engine.threads import interruptible
from dunsup.errors import check_choice, warn
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import joined, pooled
from dunsup.metric import FittedMetric
from dunsup.pairwise.columns import between_columns, column_survey
from dunsup.pairwise.matrices import check_fits, full_matrix
from dunsup.pairwise.metrics import check_metric, fit_metric, metric_name, typing_of
from dunsup.prepare.options import Options
from dunsup.prepare.preparation import Needs, Preparation, Survey
from dunsup.prepare.training import Training
from dunsup.scoring.chain import Chain, ResultColumns, Step
from dunsup.scoring.results import array_results
from dunsup.scoring.scans import scan

_LAZY = "Pass a Dask or Parquet input for a lazy matrix, or let an estimator sample the rows."
_CHUNK = 4096


def distances(
    X: Any,
    Y: Any = None,
    metric: Any = "euclidean",
    axis: str = "rows",
    sample_weight: Any = None,
    **options: Any,
) -> Any:
    """The dissimilarities between rows, or between columns.

    Parameters
    ----------
    X : any input with n rows
        The rows, or the columns, to compare.
    Y : any input with m rows, optional
        By default, `X`. Its features must fit in memory. Preparation is learned from `X`, and
        Gower's ranges cover both.
    metric : str or Gower, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "cosine", "correlation", "binary" (or "jaccard"),
        "hamming" (a count) or "gower".
    axis : {"rows", "columns"}, default="rows"
        What to compare.
    sample_weight : array of shape (rows,), or column name, optional
        A weight counts as that many repeats of its row.
    **options
        The parameters that every estimator shares, such as `columns` and `scale`.

    Returns
    -------
    array of shape (n, m), which is a Dask array for lazy `X`
        It has NaN for a dropped row, and for a pair with no column in common.
    DataFrame of shape (features, features), for `axis="columns"`

    Examples
    --------
    >>> import dunsup as du
    >>> du.distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    """
    shared, name = Options(**options), metric_name(metric)
    check_choice("axis", axis, ["rows", "columns"])
    check_metric(metric, shared)
    if name == "precomputed" or (axis == "columns" and (name == "gower" or Y is not None)):
        raise ValueError(
            f"distances has no meaning with metric={name!r}, axis={axis!r} and this Y."
        )
    source = as_source(X)
    preparation = Preparation(source, shared, sample_weight, Needs(typing_of(metric)))
    survey = Survey(cache=False, compares_units=False)
    if axis == "columns":
        survey = column_survey(preparation.recipe, name, bool(shared.scale))
    with serial_blas(), preparation.survey(survey) as training:
        if axis == "columns":
            names = training.recipe.names
            result = pd.DataFrame(between_columns(training, name), names, names)
        else:
            other = None if Y is None else as_source(Y)
            result = interruptible(partial(_between_rows, training, metric, source, other))
    for warning in training.warnings:
        warn(warning)
    return result


def _between_rows(training: Training, metric: Any, source: Source, other: Source | None) -> Any:
    n, recipe = sum(training.passes.lengths), training.recipe
    if other is None:
        if not source.lazy:
            check_fits(n, n, 8, _LAZY)
        require_memory(16 * n * recipe.width, f"Holding {n:,} rows as Y", "Give a smaller Y.")
    points, usable = _collected(training, other or source)
    fitted_metric = fit_metric(metric, training, None if other is None else points)
    if other is None and source.lazy:
        import dask
        import dask.array as da

        if n <= _CHUNK:  # as the only task, it can have all the threads
            whole = dask.delayed(partial(_whole, fitted_metric, points, usable, points, usable))()
            return da.from_delayed(whole, (n, n), np.float64)
        given = points, np.where(usable, np.arange(n), -1)
        rows, ids = (da.from_array(a, (_CHUNK, *a.shape[1:]), name=False) for a in given)
        sides = rows, "ik", ids, "i", rows, "jk", ids, "j"
        return da.blockwise(
            partial(_block, fitted_metric),
            "ij",
            *sides,
            align_arrays=False,
            concatenate=True,
            meta=np.empty((0, 0)),
        )
    if source.lazy:
        output = ResultColumns([str(j) for j in range(len(points))], np.float64)
        step = Step(
            "distances", recipe, partial(_to_others, fitted_metric, points, usable), (output,)
        )
        return array_results(Chain([step], source), source)
    check_fits(n, len(points), 8, _LAZY)
    rows, mask = (points, usable) if other is None else _collected(training, source)
    return _whole(fitted_metric, rows, mask, points, usable)


def _whole(
    fitted_metric: FittedMetric, rows: Array, mask: Array, points: Array, usable: Array
) -> Array:
    matrix = full_matrix(fitted_metric, rows, points)
    matrix[~mask], matrix[:, ~usable] = np.nan, np.nan
    if rows is points:  # as in R, even for a row that has nothing to compare
        matrix[mask, mask] = 0.0
    return matrix


def _in_place(batch: Batch) -> tuple[list[Array], list[Array]]:
    usable_rows = slice(None) if batch.usable_rows is None else batch.usable_rows
    values, usable = pooled((batch.length, batch.values.shape[1])), np.zeros(batch.length, bool)
    values[usable_rows], usable[usable_rows] = batch.values, True
    values[~usable] = np.nan
    return [values], [usable]


def _collected(training: Training, source: Source) -> tuple[Array, Array]:
    """(n, d) cleaned rows with NaN for the dropped ones, and (n,) which are usable."""
    values, usable = scan(training.recipe, "distances", source, _in_place, "Reading")
    return joined(values), joined(usable)


def _to_others(fitted_metric: FittedMetric, points: Array, usable: Array, rows: Array) -> Array:
    matrix = fitted_metric.between(rows.astype(float, copy=False), points)
    matrix[:, ~usable] = np.nan
    return matrix


def _block(
    fitted_metric: FittedMetric, rows: Array, ids: Array, points: Array, other_ids: Array
) -> Array:
    """An id is a row's position, or -1 if it was dropped."""
    matrix = _to_others(fitted_metric, points, other_ids >= 0, rows)
    matrix[ids < 0] = np.nan
    if np.array_equal(ids, other_ids):
        matrix[ids >= 0, ids >= 0] = 0.0
    return matrix
