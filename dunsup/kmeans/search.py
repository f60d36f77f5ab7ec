"""The part of a k-means fit that runs on samples: restarts, then mini-batches that grow."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from dunsup.engine.points import Points
from dunsup.engine.sampling import Sample
from dunsup.kernels.hartigan import transfer_rows
from dunsup.kernels.jit import Array
from dunsup.kmeans.lloyd import Solution, StoppingRule, run_lloyd
from dunsup.kmeans.seeding import SEEDINGS, another_round

_GROWTH = 4
#: With up to this many rows a cluster, one row moves a centre enough for Hartigan's rule to matter.
_FEW_ROWS = 60
_inertia = attrgetter("inertia")


def row_cost(k: int, d: int) -> int:
    """Multiply-adds, or the like, for one row in one pass."""
    return (k + 12) * (d + 6)


def first_sample_size(k: int) -> int:
    """Rows in the first mini-batch."""
    return max(16_000, 48 * k)


def sample_size(k: int, d: int, rows: int) -> int:
    """Rows in the last mini-batch, past which a pass over all the rows is the better buy."""
    first_sample = first_sample_size(k)
    ratio = 3 + 2400 // row_cost(k, d)  # the cheaper a pass, the less a sample's copying saves
    return max(first_sample, min(_GROWTH**2 * first_sample, rows // ratio, (1 << 25) // d))


@dataclass(frozen=True)
class SampleSearch:
    """The settings of one fit."""

    k: int
    factor: Array
    init: str
    restarts: int | None  # None leaves it to the cost of a start
    steps: int
    seed: int

    @property
    def cost(self) -> int:
        """Of one row in one pass."""
        return row_cost(self.k, len(self.factor))

    @property
    def tolerance_factor(self) -> float:
        """How much looser tolerances get where a row's arithmetic costs far more than reading it."""
        return min(max(1.0, self.cost / 2000), 100.0)

    def _effort(self, points: Points) -> int:
        """How many tries are cheap."""
        work = len(points) * self.cost
        return 25 if work < 100_000 else int(np.clip(1e8 / work, 1, 10))

    def _settle(self, points: Points, centers: Array) -> Solution:
        # Going far below the sample's own noise, which is about k / m, only fits that noise.
        rule = StoppingRule(
            min(self.steps, 60),
            min(1e-3, 0.03 * self.tolerance_factor * self.k / len(points)),
            overshoot=True,
        )
        if len(points) <= _FEW_ROWS * self.k and self.k <= 30 and self.init == "k-means||":
            centers = transfer_rows(points.values, points.weights, centers, self.factor)
        return run_lloyd(points.reduce, [centers], self.factor, rule)[0]

    def _seed(self, points: Points, number: int) -> Array:
        return SEEDINGS[self.init](
            points, self.k, self.factor, np.random.default_rng([self.seed, number])
        )

    def seeds(self, points: Points) -> list[Array]:
        """First centres for each restart."""
        return points.each(self.cost, self._seed, range(self.restarts or self._effort(points)))

    def reference(self, points: Points) -> Solution:
        """Rough centres, for the round of oversampling on all rows to measure from."""
        points = points.threaded(self.cost)
        return run_lloyd(
            points.reduce, [self._seed(points, 1 << 20)], self.factor, StoppingRule(1, 0.0)
        )[0]

    def restarted(self, points: Points, reference: Solution | None) -> list[Array]:
        """The centres that the restarts reach on the first mini-batch, best first."""

        def run(points: Points, number: int) -> Solution:
            if number or reference is None:
                return self._settle(points, self._seed(points, number))
            return self._round(points, reference.centers, self.k // 2 + 1, 0)

        found = points.each(self.cost, run, range(self.restarts or self._effort(points)))
        found.sort(key=_inertia)
        if self.init == "k-means||" and self.k > 1:
            found[0] = self._improved(points, found[0], len(found))
        return [solution.centers for solution in found]

    def _round(self, points: Points, centers: Array, extra: int, number: int) -> Solution:
        random = np.random.default_rng([self.seed, 1 << 21, number])
        return self._settle(points, another_round(points, centers, self.factor, extra, random))

    def _improved(self, points: Points, best: Solution, restarts: int) -> Solution:
        """More rounds of k-means||, for as long as they pay."""
        tries = 2 if restarts > 1 else 1
        patience = restarts // 3
        for number in range(1, 40, tries):
            start, sizes = best.centers, [self.k // 3 + 2, self.k // 8 + 1][:tries]
            found = points.each(
                self.cost,
                lambda points, j: self._round(points, start, sizes[j], number + j),  # noqa: B023
                range(tries),
            )
            gain = best.inertia - min(map(_inertia, found))
            best = min(best, *found, key=_inertia)
            if gain <= 0.05 * best.inertia / self.k and (patience := patience - 1) < 0:
                break
        return best

    def grown(self, sample: Sample, starts: list[Array]) -> Array:
        """Lloyd on ever larger batches. The runners-up get one batch to prove the first wrong."""
        size, starts = first_sample_size(self.k), starts[: 2 if len(starts) > 2 else 1]
        while size < sample.size:
            size = sample.size if 2 * _GROWTH * size > sample.size else _GROWTH * size
            found = Points.of(sample.head(size)).each(self.cost, self._settle, starts)
            best = min(found, key=_inertia)
            starts = [best.centers + best.moves]
        return starts[0]
