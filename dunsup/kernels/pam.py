"""FasterPAM (Schubert and Rousseeuw 2021), with weights. O(n²) a sweep, whatever k is."""

import numpy as np

from dunsup.kernels.jit import Array, helper, kernel
from dunsup.kernels.simd import item, load_octet, lower, splat, store, total


@helper
def _rank(matrix: Array, medoids: Array, o: int, labels: Array, gaps: Array) -> None:
    """Find row o's nearest and second nearest medoid."""
    gaps[0, o] = gaps[1, o] = 1e300
    for c in range(len(medoids)):
        _offer(c, matrix[medoids[c], o], o, labels, gaps)


@helper
def _offer(c: int, gap: float, o: int, labels: Array, gaps: Array) -> None:
    if gap < gaps[0, o]:
        labels[1, o], gaps[1, o], labels[0, o], gaps[0, o] = labels[0, o], gaps[0, o], c, gap
    elif gap < gaps[1, o]:
        labels[1, o], gaps[1, o] = c, gap


@kernel
def swap_medoids(matrix: Array, weights: Array, medoids: Array) -> float:
    """Swap `medoids` in place until no swap helps. Returns the weighted sum of dissimilarities."""
    n, k = len(matrix), len(medoids)
    labels, gaps = np.zeros((2, n), np.intp), np.zeros((2, n))
    members, ends, losses = np.zeros(n, np.intp), np.zeros(k + 1, np.intp), np.zeros(n + 8)
    for o in range(n):
        _rank(matrix, medoids, o, labels, gaps)
    cost, quiet, stale = 0.0, 0, True
    for visit in range(100 * n):
        if stale:  # list the rows by cluster, so that each cluster's loss is one run of sums
            cost, stale = 0.0, False
            for c in range(k + 1):
                ends[c] = 0
            for o in range(n):
                ends[labels[0, o] + 1] += 1
                cost += weights[o] * gaps[0, o]
            for c in range(k):
                ends[c + 1] += ends[c]
            for o in range(n):
                members[ends[labels[0, o]]] = o
                ends[labels[0, o]] += 1
        if quiet >= n:
            break
        # With the candidate added, what rows cost, and what more if their own medoid then goes.
        candidate, added = visit % n, splat(0.0, 8)
        for o in range(0, n, 8):
            gap = load_octet(matrix, candidate * n + o, n - o)
            weight = load_octet(weights, o, n - o)
            kept = lower(gap, load_octet(gaps, o, n - o))
            added = added + kept * weight
            store(losses, o, (lower(gap, load_octet(gaps, n + o, n - o)) - kept) * weight)
        allowance, dropped, at = cost * (1 - 1e-12) - total(added), -1, 0
        for c in range(k):
            loss = 0.0
            while at + 4 <= ends[c] and loss < allowance:
                pair = item(losses, item(members, at)) + item(losses, item(members, at + 1))
                loss += pair + (
                    item(losses, item(members, at + 2)) + item(losses, item(members, at + 3))
                )
                at += 4
            while at < ends[c] and loss < allowance:
                loss, at = loss + item(losses, item(members, at)), at + 1
            if loss < allowance:
                allowance, dropped = loss, c
            at = ends[c]
        quiet += 1
        if dropped >= 0:
            medoids[dropped], quiet, stale = candidate, 0, True
            for o in range(n):
                if labels[0, o] == dropped or labels[1, o] == dropped:
                    _rank(matrix, medoids, o, labels, gaps)
                else:
                    _offer(dropped, matrix[candidate, o], o, labels, gaps)
    return cost
