"""Medoids of rows in memory."""

import numpy as np

from dunsup.engine.threads import in_slabs, in_threads
from dunsup.engine.weighted_rows import pick
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.pam import swap_medoids
from dunsup.metric import FittedMetric
from dunsup.pairwise.matrices import square_matrix

#: Above this many rows, the search ends once this many starts all agree.
_SMALL_ROWS, _AGREEING = 300, 6


def _seeds(matrix: Array, weights: Array, k: int, random: np.random.Generator) -> Array:
    """k distinct rows, each drawn in proportion to its cost so far."""
    medoids, gaps = np.empty(k, np.intp), np.ones(len(matrix))
    free = np.ones(len(matrix))
    for c in range(k):
        chances = weights * gaps * free
        medoids[c] = pick(chances if chances.any() else free, random)
        gaps = matrix[medoids[c]] if c == 0 else np.minimum(gaps, matrix[medoids[c]])
        free[medoids[c]] = 0
    return medoids


def best_medoids(
    matrix: Array, weights: Array, k: int, seed: int, start: Array | None = None
) -> Array:
    """(k,) row numbers, or fewer if there are fewer rows: the best of as many starts as are cheap."""
    n, weights = len(matrix), frozen(weights)
    if start is not None and len(set(start.tolist()) - {-1}) == k:  # of an earlier model
        swap_medoids(matrix, weights, medoids := start.astype(np.intp))
        return medoids

    def run(number: int) -> tuple[float, Array]:
        medoids = _seeds(matrix, weights, min(k, n), np.random.default_rng([seed, number]))
        return swap_medoids(matrix, weights, medoids), medoids

    tries = int(np.clip(1e7 / (n * (n + 200 * k)), 2, 20))
    first = min(tries, _AGREEING if n > _SMALL_ROWS else tries)
    found = in_threads(run, range(first)) if n > _SMALL_ROWS else list(map(run, range(first)))
    if len({frozenset(medoids.tolist()) for _, medoids in found}) > 1:
        found += in_threads(run, range(first, tries))
    least = min(cost for cost, _ in found)
    return next(medoids for cost, medoids in found if cost <= least * (1 + 1e-12))


def solve(
    fitted_metric: FittedMetric,
    rows: Array,
    points: Array,
    weights: Array,
    k: int,
    seed: int,
    start: Array | None = None,
) -> Array:
    """The medoids of these rows, as row numbers."""
    # Single precision halves the memory and the time. Reported costs never come from it.
    spread = np.abs(fitted_metric.between(rows[:1], points, 1.0)).max() if len(rows) > 3000 else 0
    dtype = np.float32 if 1e-20 < spread < 1e20 else np.float64
    return best_medoids(square_matrix(fitted_metric, rows, points, dtype), weights, k, seed, start)


def recentred(
    fitted_metric: FittedMetric, rows: Array, points: Array, weights: Array, medoids: Array
) -> Array:
    """Better medoids for many rows: each cluster's most central member, until none changes."""
    medoids = medoids.copy()
    for _ in range(6):
        labels, gaps = fitted_metric.closest(rows, points[medoids])
        before = medoids.copy()
        for c, medoid in enumerate(before):
            members = np.flatnonzero(labels == c)
            # A better medoid lies near the present one.
            near = np.append(medoid, members[np.argsort(gaps[members], kind="stable")[:512]])
            given = points[members], np.zeros((len(members), 1), np.intp), weights[members, None]

            def costs(
                slab: slice, near: Array = near, given: tuple[Array, Array, Array] = given
            ) -> Array:
                return fitted_metric.sums(rows[near[slab]], *given, 1)[0]

            if len(members):
                totals = np.concatenate(in_slabs(costs, len(near), 10 * len(members)))
                medoids[c] = near[totals.argmin()]
        if (medoids == before).all():
            break
    return medoids
