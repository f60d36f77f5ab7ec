"""Hartigan's k-means (Hartigan and Wong 1979), as R runs it. O(n k d) a sweep.

It moves one row at a time, allowing for how that shifts both centres, and so leaves many
optima that Lloyd's step stops in. That matters only when clusters have few rows.
"""

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.nearest import nearest_sums


def transfer_rows(rows: Array, weights: Array, centers: Array, factor: Array) -> Array:
    """(k, d) centres that no move of one row improves."""
    labels, sums = nearest_sums(rows, weights, centers, factor)
    sizes = sums[:, -1].copy()
    means = centers + sums[:, :-2] / np.maximum(sizes, 1e-300)[:, None]
    _transfer(
        frozen(rows.astype(float, copy=False)),
        frozen(weights),
        factor * factor,
        labels,
        sizes,
        means,
    )
    return means


@kernel
def _transfer(
    rows: Array, weights: Array, scale: Array, labels: Array, sizes: Array, means: Array
) -> None:
    n, d = rows.shape
    quiet = 0
    for visit in range(30 * n):
        i = visit % n
        a, w = labels[i], weights[i]
        b, least, saved = a, np.inf, 0.0
        for c in range(len(means) if sizes[a] > w * (1 + 1e-9) else 0):
            square = 0.0
            for j in range(d):
                square += (rows[i, j] - means[c, j]) ** 2 * scale[j]
            if c == a:
                saved = square * sizes[a] / (sizes[a] - w)
            elif square * sizes[c] < least * (sizes[c] + w):
                b, least = c, square * sizes[c] / (sizes[c] + w)
        quiet += 1
        if least < saved * (1 - 1e-9):
            sizes[a], sizes[b], labels[i], quiet = sizes[a] - w, sizes[b] + w, b, 0
            for j in range(d):
                means[a, j] -= (rows[i, j] - means[a, j]) * (w / sizes[a])
                means[b, j] += (rows[i, j] - means[b, j]) * (w / sizes[b])
        if quiet >= n:
            return
