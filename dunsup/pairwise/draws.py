"""Samples to solve on, and how far their solutions agree."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dunsup.engine.passes import Rows
from dunsup.engine.points import distinct_rows
from dunsup.engine.sampling import Sample
from dunsup.engine.threads import in_slabs
from dunsup.kernels.jit import Array
from dunsup.pairwise.fitted_metric import FittedMetric


class Draw(NamedTuple):
    """Rows to solve on, in input order."""

    values: Array  # (m, d)
    points: Array  # the same, as the measure's points
    weights: Array  # (m,)
    places: Array  # (m, 2)

    @classmethod
    def of(cls, sample: Sample, fitted_metric: FittedMetric, rows: Rows) -> "Draw":
        """The rows of a sample, weighted to stand for all rows."""
        points = fitted_metric.points(sample.values, rows.positions(sample.places))
        return cls(sample.values, points, sample.weights, sample.places)

    def take(self, rows: Array) -> "Draw":
        """Some of the rows."""
        values = self.values.take(rows, axis=0)
        points = values if self.points is self.values else self.points[rows]
        return Draw(values, points, self.weights[rows], self.places[rows])

    def distinct(self, fitted_metric: FittedMetric) -> "Draw":
        """Each row once, with its copies' weight, in an order that depends on the values alone."""
        firsts, groups = distinct_rows(self.values, fitted_metric.factor)
        return self.take(firsts)._replace(weights=np.bincount(groups, self.weights))


def draws_from(pool: Draw, size: int, count: int, seed: int) -> list[Draw]:
    """Priority samples of the pool, which overlap only if it is too small for them not to."""
    luck = np.random.default_rng([seed, 7]).random(len(pool.values))
    draws = []
    for number in range(count):
        keys = (luck + number / count) % 1 / pool.weights
        order = np.argsort(keys)
        draw = pool.take(np.sort(order[:size]))
        # A row so heavy that it is sure to be drawn counts for more than one.
        threshold = keys[order[min(size, len(keys) - 1)]]
        draws.append(draw._replace(weights=np.maximum(draw.weights * threshold, 1.0)))
    return draws


def adjusted_rand(left: Array, right: Array) -> float:
    """The adjusted Rand index (Hubert and Arabie 1985) of two labellings, from -1 up."""

    def pairs(labels: Array) -> float:
        counts = np.unique(labels, return_counts=True)[1].astype(float)
        return float(counts @ (counts - 1) / 2)

    both = pairs((left.astype(np.int64) + 1) * (right.max() + 2) + right + 1)
    ours, theirs = pairs(left), pairs(right)
    chance = ours * theirs / (len(left) * (len(left) - 1) / 2)
    best = (ours + theirs) / 2
    return 1.0 if best == chance else (both - chance) / (best - chance)


def agreements(models: Sequence[Any], rows: Array) -> Array:
    """(models,) how well each model's labels for the rows agree with the others', on average."""
    if len(models) < 2:
        return np.full(1, np.nan)
    rows = rows[:: len(rows) // 10_000 + 1]
    labels = [
        np.concatenate(in_slabs(lambda slab, m=model: m.labels(rows[slab]), len(rows), 1000, 2500))  # type: ignore[misc]
        for model in models
    ]
    scores = np.zeros(len(models))
    for a, b in combinations(range(len(models)), 2):
        scores[[a, b]] += adjusted_rand(labels[a], labels[b]) / (len(models) - 1)
    return scores
