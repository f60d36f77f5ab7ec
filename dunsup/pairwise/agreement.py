"""How far the solutions of several samples agree."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dunsup.engine.threads import in_slabs
from dunsup.kernels.jit import Array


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
