"""Lloyd's sums for only the clusters that some rows are in, which are few of very many."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.kernels.memory import pooled
from dunsup.kernels.simd import fma, item, load, load_octet, or_zero, prefetch, splat, store, total
from dunsup.kernels.tiles import padded


@dataclass(frozen=True)
class TouchedSums:
    """Some rows of the (k, d + 2) sums of `nearest_sums`. As an array, it has them all."""

    k: int
    clusters: Array  # (t,) sorted
    sums: Array  # (t, d + 2)

    def merge(self, other: Self) -> "TouchedSums":
        is_touched = np.zeros(self.k, bool)
        is_touched[self.clusters] = is_touched[other.clusters] = True
        clusters = np.flatnonzero(is_touched)
        sums = pooled((len(clusters), self.sums.shape[1]))
        a, a_sums, b, b_sums = map(frozen, (self.clusters, self.sums, other.clusters, other.sums))
        _merge(clusters, a, a_sums, b, b_sums, sums)
        return TouchedSums(self.k, clusters, sums)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if len(self.clusters) == self.k:
            return self.sums
        sums = np.zeros((self.k, self.sums.shape[1]))
        sums[self.clusters] = self.sums
        return sums


def touched_sums(
    rows: Array, weights: Array, labels: Array, centers: Array, factor: Array
) -> TouchedSums:
    """The sums of (n, d) rows with these labels."""
    counts = np.bincount(labels, minlength=len(centers))
    clusters = np.flatnonzero(counts)
    sums = pooled((len(clusters), rows.shape[1] + 2))
    rows, weights, labels, centers, factor = map(
        frozen, (rows, weights, labels, centers, padded(factor))
    )
    _sum(rows, weights, labels, centers, factor, counts.cumsum(), clusters, sums)
    return TouchedSums(len(centers), clusters, sums)


@kernel
def _sum(
    rows: Array,
    weights: Array,
    labels: Array,
    centers: Array,
    factor: Array,
    ends: Array,
    clusters: Array,
    sums: Array,
) -> None:
    (n, d), done = rows.shape, 0
    members, gaps = np.zeros(n + 4, np.int64), np.empty(len(factor))
    for i in range(n - 1, -1, -1):
        ends[labels[i]] -= 1
        members[ends[labels[i]]] = i
    for t, c in enumerate(clusters):
        gaps[:], squares, weight = 0.0, splat(0.0, 8), 0.0
        while done < n and labels[members[done]] == c:
            i, ahead = members[done], members[done + 4]
            own = splat(0.0, 8)
            for j in range(0, d, 8):
                prefetch(rows, ahead * d + j)
                gap = load_octet(rows, i * d + j, d - j) - load_octet(centers, c * d + j, d - j)
                gap = or_zero(gap)
                store(gaps, j, fma(gap, item(weights, i), load(gaps, j, 8)))
                gap = gap * load(factor, j, 8)
                own = fma(gap, gap, own)
            squares, weight, done = fma(own, weights[i], squares), weight + weights[i], done + 1
        for j in range(d):
            sums[t, j] = gaps[j]
        sums[t, d], sums[t, d + 1] = total(squares), weight


@kernel
def _merge(clusters: Array, a: Array, a_sums: Array, b: Array, b_sums: Array, sums: Array) -> None:
    at_a = at_b = 0
    for t, c in enumerate(clusters):
        in_a, in_b = at_a < len(a) and a[at_a] == c, at_b < len(b) and b[at_b] == c
        first = a_sums[at_a] if in_a else b_sums[at_b]
        if in_a and in_b:
            for j in range(len(first)):
                sums[t, j] = first[j] + b_sums[at_b, j]
        else:
            for j in range(len(first)):
                sums[t, j] = first[j]
        at_a, at_b = at_a + in_a, at_b + in_b
