"""The part of a k-means fit that runs on samples: restarts, then mini-batches that grow."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from dunsup.engine.sampling import GROWTH, Sample, growing_sizes
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.columns import all_finite
from dunsup.kernels.hartigan import transfer_rows
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import dense
from dunsup.kmeans.lloyd import Solution, StoppingRule, run_lloyd
from dunsup.kmeans.many import ManySearch, is_many
from dunsup.kmeans.seeding import SEEDINGS, another_round

#: The first mini-batch places each centre to about a seventh of its cluster's spread, or better.
PILOT_ROWS, _FIRST_ROWS_PER_CLUSTER = 16_000, 48
#: The floats in a sample, which the driver holds (256 MB).
_MOST_SAMPLE_FLOATS = 1 << 25
#: Reading and copying a row costs about as much as this many multiply-adds.
_READING_COST = 2000
#: Tolerances are loosened by at most this much, past which the inertia visibly suffers.
_LOOSEST = 100.0
#: With many clusters, a pass costs as much as the whole search, and each later one gains half as much.
_LOOSEST_FOR_MANY = 300.0
#: Restarts: as many as R's users make where one pass has under `_TINY_WORK` multiply-adds, and
#: otherwise as many as share `_RESTART_WORK` a pass, up to scikit-learn's ten.
_TINY_RESTARTS, _TINY_WORK, _MOST_RESTARTS, _RESTART_WORK = 25, 100_000, 10, 1e8
#: A mini-batch is left after this many steps, or at this share of its own noise, or at this gain.
_BATCH_STEPS, _SHARE_OF_NOISE, _BATCH_TOLERANCE = 60, 0.03, 1e-3
#: Another round of k-means|| pays if it gains this share of one cluster's inertia.
_USEFUL_GAIN, _MOST_ROUNDS = 0.05, 40
#: With up to this many rows a cluster, one row moves a centre enough for Hartigan's rule to matter.
_FEW_ROWS = 60
#: An entry of a sparse row costs as much as this many dense values.
_ENTRY_COST = 6
_inertia = attrgetter("inertia")


def row_cost(k: int, d: int) -> int:
    """Multiply-adds, or the like, for one row in one pass."""
    return (k + 12) * (d + 6)


def first_sample_size(k: int) -> int:
    """Rows in the first mini-batch."""
    return max(PILOT_ROWS, _FIRST_ROWS_PER_CLUSTER * k)


def sample_size(k: int, d: int, rows: int) -> int:
    """Rows in the last mini-batch, past which a pass over all the rows is the better buy."""
    first_sample = first_sample_size(k)
    ratio = 3 + 2400 // row_cost(k, d)  # the cheaper a pass, the less a sample's copying saves
    return max(first_sample, min(GROWTH**2 * first_sample, rows // ratio, _MOST_SAMPLE_FLOATS // d))


@dataclass(frozen=True)
class SampleSearch:
    """The settings of one fit."""

    k: int
    factor: Array
    init: str
    restarts: int | None  # None leaves it to the cost of a start
    steps: int
    seed: int
    entries: int = 0  # in a row, if rows are sparse

    @property
    def cost(self) -> int:
        """Of one row in one pass."""
        return row_cost(
            self.k, min(len(self.factor), _ENTRY_COST * self.entries or len(self.factor))
        )

    @property
    def tolerance_factor(self) -> float:
        """How much looser tolerances get where a row's arithmetic costs far more than reading it."""
        if is_many(self.k, len(self.factor), self.entries > 0):
            return min(2 * self.cost / _READING_COST, _LOOSEST_FOR_MANY)
        return min(max(1.0, self.cost / _READING_COST), _LOOSEST)

    @property
    def many(self) -> ManySearch | None:
        """The search that takes this one's place, if there are many clusters."""
        if self.init == "k-means++" or not is_many(self.k, len(self.factor), self.entries > 0):
            return None
        return ManySearch(self.k, self.factor, self.seed, self.tolerance_factor)

    def _effort(self, points: WeightedRows) -> int:
        """How many tries are cheap."""
        work = len(points) * self.cost
        return (
            _TINY_RESTARTS
            if work < _TINY_WORK
            else int(np.clip(_RESTART_WORK / work, 1, _MOST_RESTARTS))
        )

    def _settle(self, points: WeightedRows, centers: Array) -> Solution:
        # Going far below the sample's own noise, which is about k / m, only fits that noise.
        rule = StoppingRule(
            min(self.steps, _BATCH_STEPS),
            min(_BATCH_TOLERANCE, _SHARE_OF_NOISE * self.tolerance_factor * self.k / len(points)),
            overshoot=True,
        )
        is_small = len(points) <= _FEW_ROWS * self.k and self.k <= 30 and not self.many
        if is_small and self.init == "k-means||" and all_finite(rows := dense(points.values)):
            centers = transfer_rows(rows, points.weights, centers, self.factor)
        return run_lloyd(points.reduce, [centers], self.factor, rule)[0]

    def _seed(self, points: WeightedRows, number: int) -> Array:
        return SEEDINGS[self.init](
            points, self.k, self.factor, np.random.default_rng([self.seed, number])
        )

    def seeds(self, points: WeightedRows) -> list[Array]:
        """First centres for each restart."""
        return points.each(self.cost, self._seed, range(self.restarts or self._effort(points)))

    def reference(self, points: WeightedRows) -> Solution:
        """Rough centres, for the round of oversampling on all rows to measure from."""
        points = points.threaded(self.cost)
        return run_lloyd(
            points.reduce, [self._seed(points, 1 << 20)], self.factor, StoppingRule(1, 0.0)
        )[0]

    def restarted(self, points: WeightedRows, reference: Solution | None) -> list[Array]:
        """The centres that the restarts reach on the first mini-batch, best first."""

        def run(points: WeightedRows, number: int) -> Solution:
            if number or reference is None:
                return self._settle(points, self._seed(points, number))
            return self._round(points, reference.centers, self.k // 2 + 1, 0)

        found = points.each(self.cost, run, range(self.restarts or self._effort(points)))
        found.sort(key=_inertia)
        if self.init == "k-means||" and self.k > 1:
            found[0] = self._improved(points, found)
        return [solution.centers for solution in found]

    def _round(self, points: WeightedRows, centers: Array, extra: int, number: int) -> Solution:
        random = np.random.default_rng([self.seed, 1 << 21, number])
        return self._settle(points, another_round(points, centers, self.factor, extra, random))

    def _improved(self, points: WeightedRows, restarts: list[Solution]) -> Solution:
        """More rounds of k-means|| for the best, while they pay, and longer if restarts disagree."""
        best, tries = restarts[0], min(len(restarts), 2)
        patience = (
            sum(each.inertia > best.inertia * (1 + _BATCH_TOLERANCE) for each in restarts) // 3
        )
        for number in range(1, _MOST_ROUNDS, tries):
            start, sizes = best.centers, [self.k // 3 + 2, self.k // 8 + 1][:tries]
            found = points.each(
                self.cost,
                lambda points, j: self._round(points, start, sizes[j], number + j),  # noqa: B023
                range(tries),
            )
            gain = best.inertia - min(map(_inertia, found))
            best = min(best, *found, key=_inertia)
            if gain <= _USEFUL_GAIN * best.inertia / self.k and (patience := patience - 1) < 0:
                break
        return best

    def grown(self, sample: Sample, starts: list[Array]) -> Array:
        """Lloyd on ever larger batches. The runners-up get one batch to prove the first wrong."""
        starts = starts[: 2 if len(starts) > 2 else 1]
        for size in growing_sizes(first_sample_size(self.k), sample.size):
            found = sample.head(size).rows.each(self.cost, self._settle, starts)
            best = min(found, key=_inertia)
            starts = [best.means]
        return starts[0]
