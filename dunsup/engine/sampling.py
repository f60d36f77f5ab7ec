"""Priority sampling across all blocks (Duffield, Lund and Thorup 2007).

Each row gets the key `uniform / importance`, and a sample is the rows whose keys are under a
threshold. So samples merge, and a lower threshold gives a smaller sample of the same kind.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser
from dunsup.engine.passes import Passes
from dunsup.engine.threads import in_slabs
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.memory import joined, pooled, taken

#: Each of a series of growing samples is this many times the last, which halves its noise.
GROWTH = 4


class Sample(NamedTuple):
    """Rows in input order, with their own weights. Within a pass, their positions are places."""

    drawn: WeightedRows
    importance: Array  # (m,)
    keys: Array  # (m,)
    threshold: float  # infinite when these are all the rows

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.keys)

    @property
    def complete(self) -> bool:
        """Whether these are all the usable rows."""
        return self.threshold == np.inf

    @property
    def rows(self) -> WeightedRows:
        """The rows, weighted to stand for all rows."""
        chances = np.minimum(1.0, self.threshold * self.importance)
        return replace(self.drawn, weights=frozen(self.drawn.weights / chances))

    def below(self, threshold: float) -> "Sample":
        """The sample that this lower threshold would have drawn."""
        rows = np.flatnonzero(self.keys < threshold)
        return Sample(self.drawn.take(rows), self.importance[rows], self.keys[rows], threshold)

    def head(self, size: int) -> "Sample":
        """A sample of `size` rows from this one, or all of it."""
        return self if size >= self.size else self.below(float(np.partition(self.keys, size)[size]))


@dataclass(frozen=True)
class SamplePieces:
    """The summary of a sampling pass. Pieces are joined only once, or when there are too many."""

    pieces: tuple[Sample, ...]
    most: int

    def merge(self, other: Self) -> "SamplePieces":
        both = SamplePieces(self.pieces + other.pieces, self.most)
        if sum(piece.size for piece in both.pieces) <= 2 * self.most:
            return both
        return SamplePieces((both.joined(),), self.most)

    def joined(self) -> Sample:
        """All the pieces as one sample of at most `most` rows."""
        if len(self.pieces) == 1:
            return self.pieces[0].head(self.most)
        drawn, importance, keys, thresholds = zip(*self.pieces, strict=True)
        all_keys, threshold = joined(keys), min(thresholds)
        if len(all_keys) > self.most:
            threshold = min(threshold, float(np.partition(all_keys, self.most)[self.most]))
        kept = np.flatnonzero(all_keys < threshold)
        starts = np.cumsum([0, *map(len, keys)])
        rows = np.split(kept, kept.searchsorted(starts[1:-1]))
        values = _gathered([piece.values for piece in drawn], list(map(np.subtract, rows, starts)))
        weights, positions = (
            joined([getattr(r, n) for r in drawn])[kept] for n in ("weights", "positions")
        )
        whole = WeightedRows(frozen(values), frozen(weights), positions)
        return Sample(whole, joined(importance)[kept], all_keys[kept], threshold)

    def sample(self, passes: Passes) -> Sample:
        """The sample, once the pass is over and the rows' positions are known."""
        sample = self.joined()
        assert sample.drawn.positions is not None
        drawn = replace(sample.drawn, positions=passes.positions(sample.drawn.positions))
        return sample._replace(drawn=drawn)


def _gathered(pieces: list[Any], rows: list[Array]) -> Any:
    """Some rows of each piece. They are most of a sample's bytes, so they go straight to their place."""
    if not isinstance(first := pieces[0], np.ndarray):
        return joined(list(map(taken, pieces, rows)))
    edges = np.cumsum([0, *map(len, rows)])
    values = pooled((edges[-1], first.shape[1]), first.dtype)

    def copy(some: slice) -> None:
        for j in range(some.start, some.stop):
            pieces[j].take(rows[j], 0, values[edges[j] : edges[j + 1]], "clip")

    in_slabs(copy, len(pieces), values.size // len(pieces), len(pieces) // 16 + 1)
    return values


@dataclass(frozen=True)
class Sampler:
    """Takes each row with probability `threshold * importance`. By default that is its weight."""

    threshold: float
    most: int
    seed: int
    importance: Callable[[Batch], Array] | None = None

    def __call__(self, batch: Batch) -> SamplePieces:
        weights = batch.weights
        importance = weights if self.importance is None else self.importance(batch)
        with np.errstate(divide="ignore", over="ignore"):  # a row of no importance is never drawn
            keys = batch.random(self.seed).random(len(weights)) / importance
        rows, threshold = np.flatnonzero(keys < self.threshold), self.threshold
        if len(rows) > self.most:
            threshold = float(np.partition(keys, self.most)[self.most])
            rows = np.flatnonzero(keys < threshold)
        values = batch.values if len(rows) == len(keys) else taken(batch.values, rows)
        drawn = WeightedRows(frozen(values), frozen(weights[rows]), batch.places(rows))
        return SamplePieces((Sample(drawn, importance[rows], keys[rows], threshold),), self.most)


@dataclass(frozen=True)
class OnSample:
    """Summarises only the rows that a sampler draws, where they lie: a mini-batch with no journey."""

    sampler: Sampler
    summarise: Summariser

    def __call__(self, batch: Batch) -> Any:
        rows = self.sampler(batch).pieces[0].rows
        return self.summarise(Batch(rows.values, rows.weights, batch.block, batch.start))


def with_surplus(size: float) -> float:
    """How many rows to expect from a draw, for six standard deviations to leave at least `size`."""
    return float(size + 6 * np.sqrt(size) + 10)


def uniform_sampler(size: int, rows: int, weight: float, seed: int) -> Sampler:
    """Draws `size` of `rows` rows of total weight `weight`, or all of them if there are no more."""
    expected = with_surplus(size)
    return Sampler(np.inf if rows <= expected else expected / weight, size, seed)


def growing_sizes(size: int, last: int) -> Iterator[int]:
    """The sizes after `size`, up to `last`. One that would be over half of that is skipped."""
    while size < last:
        size = last if 2 * GROWTH * size > last else GROWTH * size
        yield size
