"""Dissimilarities between the columns of a table, in one pass."""

from dataclasses import dataclass

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.resources import require_memory
from dunsup.kernels import pairwise
from dunsup.kernels.jit import Array
from dunsup.kernels.pairwise import KernelMetric
from dunsup.metric import FORMULAS, FittedMetric
from dunsup.pairwise.matrices import full_matrix
from dunsup.pca import tsqr
from dunsup.prepare.preparation import Survey
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training


@dataclass(frozen=True)
class _Largest:
    values: Array

    def merge(self, other: "_Largest") -> "_Largest":
        return _Largest(np.maximum(self.values, other.values))


@dataclass(frozen=True)
class _Differences:
    """Summarises a batch for the metrics that add up, or take the largest, over rows."""

    name: str
    shift: Array
    factor: Array

    def __call__(self, batch: Batch, _: object = None) -> Array | _Largest:
        rows = (batch.values - self.shift) * self.factor
        if self.name == "binary":
            return np.asarray((rows != 0).T * batch.weights @ (rows != 0))
        found = np.zeros((rows.shape[1],) * 2)
        for first in range(0, len(rows), 512):
            columns = np.ascontiguousarray(rows[first : first + 512].T)
            weights = batch.weights[first : first + 512]
            factor = weights if self.name == "manhattan" else np.ones(len(weights))
            part = pairwise.to_points(
                KernelMetric(FORMULAS[self.name], 0 * factor, factor, weights), columns, columns
            )
            found = np.maximum(found, part) if self.name == "chebyshev" else found + part
        return _Largest(found) if self.name == "chebyshev" else found


_FROM_ROOT = ("euclidean", "cosine", "correlation")


def column_survey(recipe: Recipe, name: str, scaled: bool) -> Survey:
    """The first pass. Metrics that need the scales first take a second one if `scaled`."""
    d = recipe.width
    require_memory(80 * d * d, f"The matrix between {d:,} columns", "Choose fewer with columns=.")
    if name in _FROM_ROOT:
        return Survey(tsqr.cholesky, cache=False, compares_units=False)
    differences = None if scaled else _Differences(name, recipe.shift, recipe.factor)
    return Survey(differences, cache=scaled, compares_units=False)


def between_columns(training: Training, name: str) -> Array:
    """(features, features), after a `column_survey`."""
    if name in _FROM_ROOT:
        return _from_root(training, name)
    if (found := training.extra_summary) is None:
        recipe = training.recipe
        found = training.rows.reduce(_Differences(name, recipe.shift, recipe.factor), "Comparing")
    if name != "binary":
        return np.asarray(found.values if name == "chebyshev" else found)
    either = np.add.outer(np.diag(found), np.diag(found)) - found
    return np.asarray((either - found) / np.where(either > 0, either, 1.0))


def _from_root(training: Training, name: str) -> Array:
    """The columns of R, over a row for the means, have the lengths and angles of the data's."""
    root = training.extra_summary.root()
    recipe, seen = training.recipe, training.moments
    means = (name != "correlation") * np.sqrt(seen.weight) * (seen.mean - recipe.shift)
    columns = np.ascontiguousarray(
        (np.vstack([root * (seen.low < seen.high), means]) * recipe.factor).T
    )
    plain = FittedMetric(
        "euclidean" if name == "euclidean" else "cosine", 0 * columns[0], np.ones(columns.shape[1])
    )
    return full_matrix(plain, columns, columns)
