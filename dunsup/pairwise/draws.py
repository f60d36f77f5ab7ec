"""Samples to solve on, and how far their solutions agree."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from dunsup.engine.threads import in_slabs
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.jit import Array, frozen


def draws_from(pool: WeightedRows, size: int, count: int, seed: int) -> list[WeightedRows]:
    """Priority samples of the pool, which overlap only if it is too small for them not to."""
    luck = np.random.default_rng([seed, 7]).random(len(pool.values))
    draws = []
    for number in range(count):
        keys = (luck + number / count) % 1 / pool.weights
        order = np.argsort(keys)
        draw = pool.take(np.sort(order[:size]))
        # A row so heavy that it is sure to be drawn counts for more than one.
        threshold = keys[order[min(size, len(keys) - 1)]]
        draws.append(replace(draw, weights=frozen(np.maximum(draw.weights * threshold, 1.0))))
    return draws


def at_most(rows: WeightedRows, size: int, seed: int) -> WeightedRows:
    """The rows, or a sample of them if there are more than `size`."""
    return rows if len(rows) <= size else draws_from(rows, size, 1, seed)[0]


def agreements(models: Sequence[Any], rows: Array) -> Array:
    """(models,) how well each model's labels for the rows agree with the others', on average."""
    if len(models) < 2:
        return np.full(1, np.nan)
    from sklearn.metrics import adjusted_rand_score

    rows = rows[:: len(rows) // 10_000 + 1]
    labels = [
        np.concatenate(in_slabs(lambda slab, m=model: m.labels(rows[slab]), len(rows), 1000, 2500))  # type: ignore[misc]
        for model in models
    ]
    scores = np.zeros(len(models))
    for a, b in combinations(range(len(models)), 2):
        scores[[a, b]] += adjusted_rand_score(labels[a], labels[b]) / (len(models) - 1)
    return scores
