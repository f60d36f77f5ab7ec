"""FANNY (Kaufman and Rousseeuw 1990, chapter 4). O(n² k) a step.

It minimises, over clusters v, the sum of u[i,v]^r u[j,v]^r d[i,j] / (2 sum(u[j,v]^r)). At the
optimum a row's memberships follow from its dissimilarities alone, so new rows get them too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dunsup.engine.batch import Batch, RowBuffer
from dunsup.engine.threads import in_slabs
from dunsup.kernels.jit import Array
from dunsup.metric import FittedMetric
from dunsup.stored import stored


def memberships_at(gaps: Array, fuzziness: float) -> Array:
    """(k, n) from how far each row is from each cluster. At 0 or less, it belongs there wholly."""
    gaps = np.maximum(gaps, 1e-150)
    closeness = (gaps.min(axis=0) / gaps) ** (1 / (fuzziness - 1))
    return np.asarray(closeness / closeness.sum(axis=0))


class State(NamedTuple):
    """Memberships, and what one product with the matrix tells about them."""

    memberships: Array  # (k, n)
    shares: Array  # (k, n) each row's share of each cluster
    spreads: Array  # (k,) half the mean dissimilarity within each cluster
    objective: float
    following: Array  # (k, n) the memberships of the next step


def _evaluate(matrix: Array, weights: Array, memberships: Array, fuzziness: float) -> State:
    masses = memberships**fuzziness * weights
    totals = np.maximum(masses.sum(axis=1, keepdims=True), 1e-300)
    shares, n = masses / totals, len(matrix)
    means = np.vstack(in_slabs(lambda slab: matrix[slab] @ shares.T, n, n, max(256, n // 8 + 1))).T
    spreads = (shares * means).sum(axis=1) / 2
    following = memberships_at(means - spreads[:, None], fuzziness)
    return State(memberships, shares, spreads, float(totals[:, 0] @ spreads), following)


def solve(
    matrix: Array, weights: Array, medoids: Array, fuzziness: float, steps: int, tol: float
) -> tuple[State, int, bool]:
    """Iterate from the medoids' clusters. Returns the state, the steps taken and convergence.

    Every third step extrapolates (SQUAREM; Varadhan and Roland 2008), if that lowers the objective.
    """

    def at(memberships: Array) -> State:
        return _evaluate(matrix, weights, memberships, fuzziness)

    crisp = np.eye(len(medoids))[matrix[medoids].argmin(axis=0)].T
    state = at(0.9 * crisp + 0.1 / len(medoids))
    for taken in range(1, steps + 1):
        move = state.following - state.memberships
        if np.abs(move).max() <= tol:
            return state, taken, True
        second, share = at(state.following), 1.0
        while second.objective > state.objective * (1 + 1e-12) and share > 1e-3:
            share /= 2  # a full step can overshoot when dissimilarities are not Euclidean
            second = at(state.memberships + share * move)
        if share <= 1e-3:
            return state, taken, True
        bend = second.following - second.memberships - move
        if share == 1 and (curve := weights @ (bend**2).sum(axis=0)) > 0:
            reach = min(np.sqrt(weights @ (move**2).sum(axis=0) / curve), 2.0**taken, 64.0)
            leap = np.maximum(state.memberships + 2 * reach * move + reach**2 * bend, 1e-12)
            third = at(leap / leap.sum(axis=0))
            second = third if third.objective <= second.objective * (1 + 1e-15) else second
        state = second
    return state, steps, False


@stored(
    "Memberships",
    "points",
    "shares",
    "spreads",
    "fuzziness",
    measure="fitted_metric",
    numbers="label_of_center",
)
@dataclass(frozen=True)
class Memberships:
    """Fitted fuzzy clusters, as they act on cleaned rows."""

    fitted_metric: FittedMetric
    points: Array  # (m, d)
    shares: Array  # (m, k)
    spreads: Array  # (k,)
    fuzziness: float
    label_of_center: Array  # (k,) the label of each cluster

    def shapes_match(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        return self.shares.shape == (
            len(self.points),
            len(self.spreads),
        ) and self.fitted_metric.shapes_match(d, self.points)

    def gaps(self, rows: Array) -> Array:
        """(k, n) how far each row is from each cluster, in the order of the fit."""
        k = len(self.spreads)
        clusters = np.broadcast_to(np.arange(k), self.shares.shape)
        return (
            self.fitted_metric.sums(rows, self.points, clusters, self.shares, k)
            - self.spreads[:, None]
        )

    def memberships(self, rows: Array) -> Array:
        """(n, k)."""
        return memberships_at(self.gaps(rows), self.fuzziness)[np.argsort(self.label_of_center)].T

    def matches(self, rows: Array) -> tuple[Array, Array]:
        """(n,) labels, and (n,) the membership of that cluster."""
        found = memberships_at(self.gaps(rows), self.fuzziness)
        return self.label_of_center.take(found.argmax(axis=0)), found.max(axis=0)

    def labels(self, rows: Array) -> Array:
        """(n,)."""
        return self.matches(rows)[0]


@dataclass(frozen=True)
class FuzzyTally:
    """Summarises a batch as (3, k): sizes, the objective, and squared memberships."""

    model: Memberships
    labels: RowBuffer | None

    def __call__(self, batch: Batch) -> Array:
        gaps, weights = self.model.gaps(batch.values), batch.weights
        found = memberships_at(gaps, self.model.fuzziness)
        labels = found.argmax(axis=0)
        if self.labels is not None:
            self.labels.put(batch, labels)
        costs = found**self.model.fuzziness * gaps
        return np.array(
            [np.bincount(labels, weights, len(gaps)), costs @ weights, found**2 @ weights]
        )
