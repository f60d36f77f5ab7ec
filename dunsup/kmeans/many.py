"""The search for many clusters, in time that grows no faster than their number.

Every step is a pass over some rows, wherever they lie, in which a row searches only nearby centres.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser
from dunsup.engine.sampling import GROWTH, OnSample, Sample, Sampler, uniform_sampler
from dunsup.engine.threads import in_threads
from dunsup.engine.weighted_rows import Reduce, WeightedRows, distinct_rows
from dunsup.kernels.index import CenterIndex, cells_of, quick_share
from dunsup.kernels.jit import Array
from dunsup.kernels.nearest import nearest_squares
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.ward import center_merges, merged
from dunsup.kmeans.lloyd import Solution, StoppingRule, run_lloyd
from dunsup.kmeans.seeding import filled
from dunsup.prepare.training import Training

#: The search with restarts is quadratic in k. It is left past this many clusters, or if they are wide.
_MANY, _MANY_IF_WIDE, _WIDE_FLOATS = 1000, 128, 1 << 16
#: The first mini-batch gives each candidate about 30 rows, or more while that is cheap.
_FIRST_ROWS_PER_CLUSTER, _LEAST_FIRST_ROWS = 96, 50_000
#: Candidates for each cluster. More gain little, and fewer are taken past this many floats (128 MB).
_CANDIDATES, _FEWEST_CANDIDATES, _MOST_CANDIDATE_FLOATS = 3, 1.75, 1 << 24
#: Up to so many, twice the candidates are cheap.
_CHEAP_CANDIDATES = 300
#: The share of them that each round draws: the first by weight, and the others by cost.
_ROUND_SHARES = (1 / 3, 2 / 3)
#: Rounds go on, up to this many, while there are too few distinct candidates.
_MOST_ROUNDS = 20
#: Where clusters touch, a squared gap between neighbours is under a + b / d times a row's cost.
_TOUCHING = 2, 20
#: More rounds then go on while one gains this share of a cluster's inertia, and that share of the whole.
_USEFUL_GAIN, _LEAST_GAIN = 0.05, 1e-3
#: Ward's merges are quadratic, so they are found within cells of this many candidates.
_WARD_CELL = 512
#: A cell's edge can part two centres of one clear cluster, so there the cells are larger.
_CLEAR_WARD_CELL = 2048
#: A mini-batch is left after this many steps, or at this gain times the tolerance factor.
_BATCH_STEPS, _BATCH_TOLERANCE = 30, 2e-5
#: The bytes of a sample that the driver holds.
_MOST_SAMPLE_BYTES = 256 << 20
#: A row that misses its own clear cluster drags another's centre away, and hides what a round gains.
#: Up to this many clusters, a full search costs at most four quick ones.
_MOST_SEARCHED_IN_FULL = 5000


def is_many(k: int, d: int, is_sparse: bool) -> bool:
    """Whether k clusters of d features take this search. For sparse rows, the centres are the cost."""
    return k > _MANY or ((is_sparse or k >= _MANY_IF_WIDE) and k * d >= _WIDE_FLOATS)


def batch_sizes(k: int, rows: int) -> list[int]:
    """The rows of each mini-batch. One that saves under half of an exact pass is left out."""
    sizes = (max(_FIRST_ROWS_PER_CLUSTER * k, _LEAST_FIRST_ROWS) * GROWTH**j for j in range(3))
    first, *later = dict.fromkeys(size if 2 * size < rows else rows for size in sizes)
    return [first, *(size for size in later if 2 * size * quick_share(k) < rows)]


def held_size(k: int, training: Training) -> int:
    """The rows of the largest mini-batch that the driver should hold, or 0."""
    rows, row_bytes = (
        training.moments.rows,
        8 * training.binding.request().width
        if training.entries
        else training.recipe.width * training.dtype.itemsize,
    )
    sizes = batch_sizes(k, rows)
    return max((n for n in sizes if n < rows and n * row_bytes <= _MOST_SAMPLE_BYTES), default=0)


def on_driver(rows: WeightedRows, k: int) -> Reduce:
    """Passes over rows in memory, in pieces long enough to outweigh their sums."""
    values = rows.values
    density = len(values.data) / len(rows) / values.width if isinstance(values, SparseRows) else 1
    return rows.in_pieces_of(max(4096, int(k / max(density, 1e-9) / 8 + 4 * k))).reduce


def mini_batches(k: int, training: Training, sample: Sample | None) -> list[Reduce]:
    """Passes over ever more rows: of the driver's sample, and past that, where the rows lie."""
    seen, everything = training.moments, partial(training.rows.reduce, label="Mini-batches")

    def on_workers(sampler: Sampler, summarise: Summariser) -> object:
        return everything(OnSample(sampler, summarise))

    def batch(size: int) -> Reduce:
        if sample is not None and size <= held_size(k, training):
            return on_driver(sample.head(size).rows, k)
        if size == seen.rows:
            return everything
        return partial(
            on_workers, uniform_sampler(size, seen.rows, seen.weight, training.seed + size)
        )

    return list(map(batch, batch_sizes(k, seen.rows)))


@dataclass(frozen=True)
class _Cost:
    """A row's weighted squared distance to the nearest candidate."""

    index: CenterIndex
    quick: bool

    def __call__(self, batch: Batch) -> Array:
        return np.asarray(batch.weights * self.index.squares(batch.values, self.quick)[1])


@dataclass(frozen=True)
class ManySearch:
    """The settings of one fit."""

    k: int
    factor: Array
    seed: int
    tolerance_factor: float
    quick: bool = True  # whether a row searches only nearby centres while they are seeded

    def _drawn(
        self, reduce: Reduce, pilot: WeightedRows, earlier: Array | None, count: int, seed: int
    ) -> Array:
        """Up to `count` distinct rows, by their cost about `earlier` candidates, or else by weight."""
        cost = None if earlier is None else _Cost(CenterIndex(earlier, self.factor), self.quick)
        whole = (cost(Batch(pilot.values, pilot.weights)) if cost else pilot.weights).sum()
        # The pilot's total is only an estimate, so rows are drawn to spare.
        sampler = Sampler(1.5 * count / whole if whole else np.inf, count, seed, cost)
        rows = reduce(sampler).joined().drawn.values
        return pilot.as_centers(rows[distinct_rows(rows, self.factor)[0]] if len(rows) else rows)

    def at_random(self, reduce: Reduce, pilot: WeightedRows, number: int) -> Array:
        """(k, d) rows, drawn by weight."""
        seed = int(np.random.default_rng([self.seed, number]).integers(1 << 31))
        return filled(self._drawn(reduce, pilot, None, self.k, seed), self.k)

    def parallel(self, reduce: Reduce, pilot: WeightedRows, number: int) -> Array:
        """(k, d) centres by k-means||. `pilot` is a small sample that stands for the same rows."""
        random, inertia = np.random.default_rng([self.seed, number]), np.inf
        centers, are_clear = self._reclustered(reduce, self._candidates(reduce, pilot, random))
        best, search = centers, replace(self, quick=self.k > _MOST_SEARCHED_IN_FULL)
        for _ in range(_MOST_ROUNDS if are_clear else 0):  # some clusters may still lack a centre
            found = search._weighed(reduce, centers)
            gain = inertia - found.inertia
            best, inertia = found.means if gain > 0 else best, found.inertia
            if gain <= max(_USEFUL_GAIN / self.k, _LEAST_GAIN) * inertia:
                break
            drawn = search._drawn(
                reduce, pilot, best, self.k // 2 + 1, int(random.integers(1 << 31))
            )
            centers, _ = search._reclustered(reduce, np.vstack([best, drawn]), _CLEAR_WARD_CELL)
        return best

    def _candidates(
        self, reduce: Reduce, pilot: WeightedRows, random: np.random.Generator
    ) -> Array:
        k = self.k
        wanted = np.clip(
            _MOST_CANDIDATE_FLOATS / len(self.factor),
            _FEWEST_CANDIDATES * k,
            max(_CANDIDATES * k, min(2 * _CANDIDATES * k, _CHEAP_CANDIDATES)),
        )
        counts, found = [int(share * wanted) + 1 for share in _ROUND_SHARES], None
        for done in range(_MOST_ROUNDS):
            count = counts[done] if done < len(counts) else k
            drawn = self._drawn(reduce, pilot, found, count, int(random.integers(1 << 31)))
            found = drawn if found is None else np.vstack([found, drawn])
            if done + 1 >= len(counts) and (len(found) >= (k + wanted) / 2 or not len(drawn)):
                break
        assert found is not None
        return found

    def _weighed(self, reduce: Reduce, candidates: Array) -> Solution:
        rule = StoppingRule(1, 0.0)
        return run_lloyd(reduce, [candidates], self.factor, rule, quick=self.quick)[0]

    def _reclustered(
        self, reduce: Reduce, candidates: Array, cell: int = _WARD_CELL
    ) -> tuple[Array, bool]:
        """k centres, and whether the clusters lie clearly apart."""
        weighed = self._weighed(reduce, candidates)
        centers, weights = weighed.means[weighed.sizes > 0], weighed.sizes[weighed.sizes > 0]
        row_cost = weighed.inertia / weights.sum()
        del weighed, candidates
        if (extra := len(centers) - self.k) <= 0:
            return filled(centers, self.k), False
        pairs = self._merges(centers, weights, cell)
        left = centers[pairs[extra :: self.k // 64 + 1]]
        gaps = np.square((left[:, 0] - left[:, 1]) * self.factor).sum(axis=1)
        return merged(centers, weights, pairs[:extra]), self._are_clear(gaps, row_cost)

    def _are_clear(self, gaps: Array, row_cost: float) -> bool:
        """From the squared gaps between some neighbouring centres."""
        touching = (_TOUCHING[0] + _TOUCHING[1] / len(self.factor)) * row_cost
        return bool(len(gaps) and np.median(gaps) > touching)

    def _is_quick_about(self, centers: Array, pilot: WeightedRows) -> bool:
        """Whether steps from these centres should search only nearby ones. Sparse rows search all."""
        if self.k > _MOST_SEARCHED_IN_FULL or isinstance(pilot.values, SparseRows):
            return True
        is_probe = np.arange(self.k) % (self.k // 32 + 2) == 0
        gaps = nearest_squares(centers[is_probe], centers[~is_probe], self.factor)[1]
        some = pilot.values[:: len(pilot) // 64 + 1]
        row_cost = nearest_squares(some, centers, self.factor)[1].mean()
        return not self._are_clear(gaps, row_cost)

    def _merges(self, centers: Array, weights: Array, cell: int) -> Array:
        """All the cells' merges, cheapest first. So each cell keeps the centres that it needs."""
        count = min(len(centers) // cell, self.k // 2)  # no merge crosses a cell
        if count < 2:
            return center_merges(centers, weights, self.factor)[0]
        _, cells = cells_of(centers, self.factor, len(centers) / count)

        def merges(members: Array) -> tuple[Array, Array]:
            pairs, costs = center_merges(centers[members], weights[members], self.factor)
            return members[pairs], costs

        groups = np.split(np.argsort(cells, kind="stable"), np.bincount(cells).cumsum()[:-1])
        pairs, costs = map(np.concatenate, zip(*in_threads(merges, groups), strict=True))
        return np.asarray(pairs[costs.argsort(kind="stable")])

    def settled(self, pilot: WeightedRows, batches: Sequence[Reduce], starts: list[Array]) -> Array:
        """Lloyd's steps on each mini-batch. Only the best start goes on from the first."""
        rule = StoppingRule(_BATCH_STEPS, _BATCH_TOLERANCE * self.tolerance_factor, overshoot=True)
        quick = self._is_quick_about(starts[0], pilot)
        for reduce in batches:
            found = run_lloyd(reduce, starts, self.factor, rule, quick=quick)
            starts = [min(found, key=lambda solution: solution.inertia).means]
        return starts[0]
