"""The small summary of its training rows that a model keeps: histograms, means and quantiles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.groups import group_moments
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows
from dunsup.monitoring.bins import WIDTH, Bins
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training
from dunsup.stored import stored

#: From cleaned rows to a number for each.
Measure = Callable[[Any], Array]
#: A distribution is kept at this many values.
_KEPT_VALUES = 1000
#: Each cluster's means are kept up to this many floats, and else those of all rows.
_MOST_MEANS = 1 << 16
#: A row's odd columns are named from this outlier score on: up to so many, each so far out.
_NAMED_SCORE, _MOST_NAMED, _ODD_SPREADS = 0.9, 3, 2.0


def distribution(values: Array, weights: Array) -> Array:
    """(2, m) rising values, and the share of the weight up to and with each."""
    order = np.argsort(values := np.nan_to_num(values, nan=np.inf))
    values, shares = values[order].astype(float), weights[order].cumsum() / weights.sum()
    last = np.flatnonzero(np.append(values[1:] > values[:-1], True))
    kept = last[(len(last) - 1) % (step := len(last) // _KEPT_VALUES + 1) :: step]
    return np.array([values[kept], shares[kept]])


@stored("Reference", "bins", "shares", "rows", "distributions", "means", "spreads")
@dataclass(frozen=True)
class Reference:
    """It comes from a sample of the training rows."""

    bins: Bins
    shares: Array  # the bins' histogram, with each line summing to 1
    rows: int  # of the sample
    distributions: dict[str, Array]  # of each measure; that of "oddness" gives outlier scores
    means: Array  # (clusters or 1, features), or empty for sparse rows
    spreads: Array  # (features,) about those

    @classmethod
    def of(
        cls,
        training: Training,
        rows: WeightedRows,
        measures: dict[str, Measure],
        label: Measure | None,
        k: int,
    ) -> "Reference":
        """For a model with k clusters, which `label` gives."""
        recipe, values = training.recipe, rows.values
        bins = Bins.of(recipe, rows, training.binding.encoder.is_sparse)
        counts = with_missing(
            bins.histogram(recipe, values, rows.weights),
            recipe,
            training.n_missing,
            training.moments.rows + training.n_dropped,
        )
        means, spreads = np.empty((0, 0)), np.empty(0)
        if not isinstance(values, SparseRows):
            k = k if label and k * recipe.width <= _MOST_MEANS else 1
            groups = label(values).clip(0) if label and k > 1 else np.zeros(len(rows))
            weight, means, squares = group_moments(values, rows.weights, groups.astype(np.int32), k)
            is_large = (np.bincount(groups.astype(np.intp), minlength=k) > 5)[:, None]
            whole = (weight * means).sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300)
            means = np.where(
                is_large, means, whole
            )  # a few outliers are no yardstick for themselves
            spreads = np.sqrt(squares.sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300))
        found = {
            name: distribution(measure(values), rows.weights) for name, measure in measures.items()
        }
        return cls(
            bins,
            counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300),
            len(rows),
            found,
            means,
            spreads,
        )

    def scores(self, oddness: Array) -> Array:
        """(n,) the share of the training rows that are less odd."""
        values, shares = self.distributions["oddness"]
        return np.append(0.0, np.minimum(shares, 1))[
            values.searchsorted(oddness - 1e-9 * np.abs(np.nan_to_num(oddness)))
        ]

    def quantile(self, name: str, level: float) -> float:
        """Of a measure."""
        values, shares = self.distributions[name]
        return float(np.interp(level, shares, values))

    def odd_columns(self, recipe: Recipe, rows: Any, scores: Array, label: Measure | None) -> Array:
        """(n,) text: the inputs in which each high-scoring row is farthest from its like."""
        found, odd = np.full(len(rows), "", object), np.flatnonzero(scores >= _NAMED_SCORE)
        if isinstance(rows, SparseRows) or not self.means.size:
            for i in odd:
                row = SparseRows.of(rows[i : i + 1])
                largest = row.columns[
                    np.argsort(-np.abs(row.data * recipe.factor[row.columns]))[:_MOST_NAMED]
                ]
                found[i] = ", ".join(recipe.inputs[j] for j in recipe.origins[largest].tolist())
            return found
        if not len(odd):
            return found
        rows = rows[odd]
        means = self.means[label(rows).clip(0)] if label and len(self.means) > 1 else self.means[0]
        gaps = np.nan_to_num(
            np.abs(rows - means) / np.maximum(self.spreads, 1e-12 * np.abs(means) + 1e-150)
        )
        gaps = np.maximum.reduceat(gaps, recipe.firsts, axis=1)
        for j, commonest in zip(self.bins.categories, self.bins.commonest, strict=False):
            is_level = (
                rows[:, recipe.firsts[j] + commonest.clip(0)] > 0.5
                if j in recipe.one_hot
                else rows[:, [recipe.firsts[j]]] == commonest
            )
            share = np.maximum(
                is_level * (commonest >= 0) @ self.shares[j, : len(commonest)],
                self.shares[j, -2] / len(commonest) + 1 / self.rows,
            )
            gaps[:, j] = np.sqrt(-2 * np.log(share.clip(max=1))) * ~np.isnan(
                rows[:, recipe.firsts[j]]
            )
        order = np.argsort(-gaps, axis=1, kind="stable")[:, :_MOST_NAMED]
        order[:, 1:][np.take_along_axis(gaps, order, 1)[:, 1:] < _ODD_SPREADS] = -1
        patterns, pattern_of_row = np.unique(order, axis=0, return_inverse=True)
        texts = [
            ", ".join(recipe.inputs[j] for j in pattern if j >= 0) for pattern in patterns.tolist()
        ]
        found[odd] = np.array(texts, object)[pattern_of_row]
        return found


def with_missing(counts: Array, recipe: Recipe, missing: Array, rows: float) -> Array:
    """A histogram whose last bin also has the holes that preparation dropped or filled."""
    if not len(missing) or recipe.missing in ("em", "keep") or len(counts) < len(recipe.inputs):
        return counts
    shares, counts = np.minimum(missing[: len(counts)] / max(rows, 1), 1), counts.copy()
    totals = np.maximum(counts.sum(axis=1), 1e-300)
    counts *= (1 - shares)[:, None]
    counts[:, WIDTH - 1] += shares * totals
    return counts
