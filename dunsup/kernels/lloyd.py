"""The bookkeeping of k-means. On a small sample, NumPy's cost for each call would outweigh a pass."""

import numpy as np

from dunsup.kernels.jit import Array, kernel

#: How far a slow step goes past the mean. Below 2, the inertia still falls.
_OVERSHOOT = 1.7


@kernel
def move_centers(
    centers: Array, sums: Array, factor: Array, slow_above: float, moved: Array
) -> tuple[float, float, int]:
    """Fill `moved` with the means that the `sums` of a pass give, or past them if progress is slow.

    Returns the inertia, what the means would gain, and the number of empty clusters.
    """
    k, d = centers.shape
    inertia, gain, empty, is_still = 0.0, 0.0, 0, True
    for c in range(k):
        inertia, empty = inertia + sums[c, d], empty + (sums[c, d + 1] == 0)
        for j in range(d):
            moved[c, j] = sums[c, j] / max(sums[c, d + 1], 1e-300)
            gain += moved[c, j] * (factor[j] * factor[j]) * sums[c, j]
    reach = _OVERSHOOT if gain > slow_above else 1.0
    for c in range(k):
        for j in range(d):
            moved[c, j] = centers[c, j] + reach * moved[c, j]
            is_still &= moved[c, j] == centers[c, j]
    return inertia, 0.0 if is_still or gain <= 1e-24 * inertia else gain, empty


@kernel
def rows_by_cost(weights: Array, costs: Array, shares: Array) -> Array:
    """The distinct rows that lie at these rising shares of the total of `weights * costs`."""
    whole = reached = 0.0
    for i in range(len(costs)):
        whole += weights[i] * costs[i]
    rows, found, drawn = np.zeros(len(shares), np.intp), 0, 0
    for i in range(len(costs)):
        reached += weights[i] * costs[i]
        if drawn < len(shares) and shares[drawn] * whole < reached:
            rows[found], found = i, found + 1
            while drawn < len(shares) and shares[drawn] * whole < reached:
                drawn += 1
    return rows[:found]
