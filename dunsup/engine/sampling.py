"""Priority sampling across all blocks (Duffield, Lund and Thorup 2007).

Each row gets the key `uniform / importance`, and a sample is the rows whose keys are under a
threshold. So samples merge, and a lower threshold gives a smaller sample of the same kind.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import joined, taken


class Sample(NamedTuple):
    """Rows in input order."""

    values: Array  # (m, d)
    own_weights: Array  # (m,) as in the input
    importance: Array  # (m,)
    keys: Array  # (m,)
    places: Array  # (m, 2) block, and offset in it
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
    def weights(self) -> Array:
        """(m,) the input weight that each row stands for."""
        return self.own_weights / np.minimum(1.0, self.threshold * self.importance)

    def select(self, rows: Array, threshold: float) -> "Sample":
        """These rows, as a sample drawn with `threshold`."""
        values, weights, importance, keys, places = (taken(a, rows) for a in self[:5])
        return Sample(values, weights, importance, keys, places, threshold)

    def head(self, size: int) -> "Sample":
        """A sample of `size` rows from this one, or all of it."""
        if size >= self.size:
            return self
        threshold = float(np.partition(self.keys, size)[size])
        return self.select(np.flatnonzero(self.keys < threshold), threshold)


@dataclass(frozen=True)
class SamplePieces:
    """The summary of a sampling pass. Pieces are joined only once, or when there are too many."""

    pieces: tuple[Sample, ...]
    most: int

    def merge(self, other: Self) -> "SamplePieces":
        both = SamplePieces(self.pieces + other.pieces, self.most)
        if sum(piece.size for piece in both.pieces) <= 2 * self.most:
            return both
        return SamplePieces((both.sample(),), self.most)

    def sample(self) -> Sample:
        """All the pieces as one sample of at most `most` rows."""
        if len(self.pieces) == 1:
            return self.pieces[0].head(self.most)
        *fields, thresholds = zip(*self.pieces, strict=True)
        values, weights, importance, keys, places = map(joined, fields)
        whole = Sample(values, weights, importance, keys, places, min(thresholds))
        if max(thresholds) > whole.threshold:
            whole = whole.select(np.flatnonzero(keys < whole.threshold), whole.threshold)
        return whole.head(self.most)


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
        keys = batch.random(self.seed).random(len(weights)) / importance
        rows = np.flatnonzero(keys < self.threshold)
        places = np.empty((len(rows), 2), np.int64)
        places[:, 0], places[:, 1] = batch.block, batch.offsets(rows)
        values = batch.values if len(rows) == len(keys) else taken(batch.values, rows)
        piece = Sample(values, weights[rows], importance[rows], keys[rows], places, self.threshold)
        return SamplePieces((piece,), self.most)


def uniform_sampler(size: int, rows: int, weight: float, seed: int) -> Sampler:
    """Draws `size` of `rows` rows of total weight `weight`, or all of them if there are no more."""
    surplus = size + 6 * np.sqrt(size) + 10  # so that chance does not leave the sample short
    return Sampler(np.inf if rows <= surplus else surplus / weight, size, seed)
