"""Lloyd's algorithm (1982), for any number of starts that share each pass. O(n k d) a pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from dunsup.engine.batch import Batch, RowBuffer
from dunsup.engine.merging import Together
from dunsup.engine.weighted_rows import Reduce
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.lloyd import move_centers
from dunsup.kernels.sparse import dense

#: Gains shrink slowly while each is over this share of the last, and then overshooting pays.
_SLOW_SHRINKING = 0.3


@dataclass(frozen=True)
class Assign:
    """Summarises a batch as the (k, d + 2) sums of `nearest_sums`."""

    index: CenterIndex
    labels: RowBuffer | None = None
    quick: bool = False

    @property
    def parameters(self) -> list[Array]:
        """By which a checkpoint knows this step."""
        return [self.index.centers, self.index.factor]

    def __call__(self, batch: Batch) -> Any:
        labels, sums = self.index.sums(batch.values, batch.weights, self.quick)
        if self.labels is not None:
            self.labels.put(batch, labels)
        return sums


@dataclass(frozen=True)
class Farthest:
    """Up to `count` distinct rows that lie farthest from their centres, and not on them."""

    rows: Array
    squares: Array
    count: int

    @classmethod
    def among(cls, rows: Array, squares: Array, count: int) -> "Farthest":
        values, firsts = np.unique(squares, return_index=True)
        chosen = firsts[values > 0][::-1][:count]
        return cls(dense(rows[chosen]), squares[chosen], count)

    def merge(self, other: Self) -> "Farthest":
        rows, squares = np.vstack([self.rows, other.rows]), np.append(self.squares, other.squares)
        return self.among(rows, squares, self.count)


@dataclass(frozen=True)
class _FindFarthest:
    index: CenterIndex
    count: int

    def __call__(self, batch: Batch) -> Farthest:
        _, squares = self.index.squares(batch.values, quick=True)
        return Farthest.among(batch.values, squares, self.count)


class Solution(NamedTuple):
    """Centres, with the sums that a pass found for exactly these centres."""

    centers: Array  # (k, d)
    sums: Array  # (k, d + 2)
    inertia: float
    passes: int
    converged: bool

    @property
    def sizes(self) -> Array:
        """(k,) the weight in each cluster."""
        return self.sums[:, -1]

    @property
    def within(self) -> Array:
        """(k,) each cluster's sum of squares."""
        return self.sums[:, -2]

    @property
    def moves(self) -> Array:
        """(k, d) from each centre to the mean of its rows."""
        return np.asarray(self.sums[:, :-2] / np.maximum(self.sums[:, -1:], 1e-300))

    @property
    def means(self) -> Array:
        """(k, d) of each cluster's rows."""
        means = self.moves
        means += self.centers
        return means


class StoppingRule(NamedTuple):
    """When to stop: after `steps` updates, or once one would gain under `tol` of the inertia."""

    steps: int
    tol: float
    floor: float = np.inf  # go on down to this gain while gains shrink fast, as that is cheap
    overshoot: bool = False  # overshoot while gains shrink slowly
    enough: float = 0.0  # a gain that counts as converged, if the steps run out before `tol`


def run_lloyd(
    reduce: Reduce,
    starts: Sequence[Array],
    factor: Array,
    rule: StoppingRule,
    labels: RowBuffer | None = None,
    quick: bool = False,
) -> list[Solution]:
    """Iterate from each of the (k, d) `starts`. A single start can leave its `labels`.

    `quick` steps are for mini-batches: a row searches only nearby centres, and one with no rows stays.
    """
    factor = frozen(factor)
    running = {number: (frozen(centers), np.inf) for number, centers in enumerate(starts)}
    solutions: dict[int, Solution] = {}
    for passes in range(1, rule.steps + 2):
        steps = [
            Assign(CenterIndex(centers, factor), labels, quick) for centers, _ in running.values()
        ]
        found = map(np.asarray, reduce(Together(steps)))
        for (number, (centers, last_gain)), sums in zip(list(running.items()), found, strict=True):
            moved, slow_above = np.empty(centers.shape), _SLOW_SHRINKING * last_gain
            inertia, gain, empty = move_centers(
                centers, frozen(sums), factor, slow_above if rule.overshoot else np.inf, moved
            )
            if empty and inertia > 0 and passes <= rule.steps and not quick:
                rows = reduce(_FindFarthest(CenterIndex(centers, factor), empty)).rows
                emptied = np.flatnonzero(sums[:, -1] == 0)[: len(rows)]
                moved[emptied] = np.where(np.isnan(rows), moved[emptied], rows)
                running[number] = frozen(moved), np.inf
                continue
            share = gain and gain / inertia
            converged = share <= rule.tol
            if (converged and (gain > slow_above or share <= rule.floor)) or passes > rule.steps:
                converged |= share <= rule.enough
                solutions[number] = Solution(centers, sums, inertia, passes, converged)
                del running[number]
            else:
                running[number] = frozen(moved), gain
        if not running:
            break
    return [solutions[number] for number in range(len(starts))]
