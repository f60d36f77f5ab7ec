"""Histograms of a model's inputs, with bins from its training rows. They hold no row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.jit import Array
from dunsup.kernels.ranks import bin_weights
from dunsup.kernels.sparse import SparseRows
from dunsup.prepare.recipe import Recipe
from dunsup.stored import stored

#: Deciles, and the tails, which show a change of unit in a column that is mostly one value.
_EDGES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
#: The commonest levels, or terms, have a bin each. One more is for the others, and the last for holes.
_OWN_BINS = 30
WIDTH = _OWN_BINS + 2


def _entries(rows: Any, features: slice | Array) -> Any:
    return (rows.csr if isinstance(rows, SparseRows) else rows)[:, features]


@stored("Bins", "numbers", "edges", "categories", "commonest", "is_vector")
@dataclass(frozen=True)
class Bins:
    """A histogram has a line for each input, or just one for sparse vectors."""

    numbers: Array  # the numeric inputs
    edges: Array  # (numbers, edges)
    categories: Array  # the categorical inputs
    commonest: Array  # (categories, bins) level numbers, or -1
    is_vector: bool

    @classmethod
    def of(cls, recipe: Recipe, rows: WeightedRows, is_vector: bool) -> "Bins":
        """From a sample of cleaned rows."""
        is_coded = np.array(
            [name in recipe.levels for name in recipe.inputs]
            if recipe.levels
            else [False] * (0 if is_vector else len(recipe.inputs)),
            bool,
        )
        numbers, categories = (
            np.flatnonzero(~is_coded & (not is_vector)),
            np.flatnonzero(is_coded & (not is_vector)),
        )
        dense, columns = _numbers(recipe, rows.values, numbers)
        values = dense.T[columns]
        values.sort(axis=1)
        ranks = (_EDGES * (np.count_nonzero(values == values, axis=1)[:, None] - 1).clip(0)).astype(
            np.intp
        )
        commonest = np.full((1 if is_vector else len(categories), _OWN_BINS), -1)
        for line, j in enumerate([-1] if is_vector else categories.tolist()):
            weights = _level_weights(recipe, rows.values, rows.weights, j)[0]
            order = np.argsort(-weights, kind="stable")[:_OWN_BINS]
            commonest[line, : len(order)] = order
        return cls(
            numbers,
            np.take_along_axis(values, ranks, 1).astype(float),
            categories,
            commonest,
            is_vector,
        )

    def histogram(self, recipe: Recipe, rows: Any, weights: Array) -> Array:
        """(lines, WIDTH) the weight of the cleaned rows in each bin."""
        counts = np.zeros((1 if self.is_vector else len(recipe.inputs), WIDTH))
        if len(self.numbers):
            values, columns = _numbers(recipe, rows, self.numbers)
            found = bin_weights(values, weights, columns, self.edges)
            counts[self.numbers, : found.shape[1] - 1] = found[:, :-1]
            counts[self.numbers, -1] = found[:, -1]
        for j, own in zip(
            [-1] if self.is_vector else self.categories.tolist(), self.commonest, strict=True
        ):
            levels, others, holes = _level_weights(recipe, rows, weights, j)
            counts[j, :_OWN_BINS] = np.where(
                own >= 0, levels.take(own, mode="clip") if len(levels) else 0, 0
            )
            counts[j, _OWN_BINS:] = (
                max(levels.sum() - counts[j, :_OWN_BINS].sum(), 0) + others,
                holes,
            )
        return counts


def _numbers(recipe: Recipe, rows: Any, inputs: Array) -> tuple[Array, Array]:
    """Dense rows, and the columns of them that hold these inputs."""
    columns = recipe.firsts[inputs].astype(np.intp)
    if isinstance(rows, np.ndarray):
        return rows, columns
    dense = _entries(rows, columns).toarray() if len(inputs) else np.empty((len(rows), 0))
    return dense, np.arange(len(inputs))


def _level_weights(recipe: Recipe, rows: Any, weights: Array, j: int) -> tuple[Array, Any, Any]:
    """The weight of each level of input j, of unseen ones, and of holes. For -1, each term's mass."""
    if j < 0:
        return np.asarray(weights @ abs(_entries(rows, slice(None)))), 0.0, 0.0
    first, count = recipe.firsts[j], recipe.level_count(j)
    if j in recipe.one_hot:
        dummies = _entries(rows, slice(first, first + count))
        holes = (
            np.isnan(dummies[:, 0])
            if isinstance(dummies, np.ndarray)
            else np.zeros(len(rows), bool)
        )
        levels = weights @ (np.nan_to_num(dummies) if holes.any() else dummies)
        known = weights @ (dummies.sum(axis=1) > 0)
        return (
            levels * (known / (levels.sum() or 1)),
            max(weights @ ~holes - known, 0),
            weights @ holes,
        )
    codes = rows[:, first]
    levels = np.bincount(codes[codes >= 0].astype(np.intp), weights[codes >= 0], count)
    return levels, weights @ (codes < 0), weights @ np.isnan(codes)
