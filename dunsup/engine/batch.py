"""The unit of work: a few thousand prepared rows, small enough to stay in the CPU's cache."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dunsup.kernels.jit import Array, frozen

_OFFSET_BITS = 40


@lru_cache(maxsize=24)
def _ones(size: int) -> Array:
    return frozen(np.ones(size))


def unit_weights(n: int) -> Array:
    """`n` read-only ones, shared between callers."""
    return _ones(1 << n.bit_length())[:n]


def packed(block: int, offsets: Array) -> Array:
    """A row's place is its block and its offset in that, as one number.

    Places sort as positions do, which a pass cannot know until it has counted every block.
    """
    return np.asarray(offsets + (block << _OFFSET_BITS))


def unpacked(places: Array) -> tuple[Array, Array]:
    """The blocks and the offsets."""
    return places >> _OFFSET_BITS, places & ((1 << _OFFSET_BITS) - 1)


@dataclass(frozen=True)
class Batch:
    """The usable rows among rows `start` to `start + length` of block number `block`."""

    values: Any  # (n, d) float32 or float64: an array in C order, or `SparseRows`
    given_weights: Array | None = None  # (n,), all positive
    block: int = 0
    start: int = 0
    length: int = 0
    usable_rows: Array | None = None  # (n,) offsets from `start`, if any row was left out
    missing: Array | None = None  # missing values by column, then rows with any
    weightless: int = 0  # rows left out for a weight of zero

    @property
    def weights(self) -> Array:
        """(n,) weights, given or not."""
        given = self.given_weights
        return unit_weights(len(self.values)) if given is None else given

    @property
    def nbytes(self) -> int:
        """What holding this batch costs."""
        return sum(
            a.nbytes for a in (self.values, self.given_weights, self.usable_rows) if a is not None
        )

    def offsets(self, rows: Array) -> Array:
        """Where these rows of `values` lie in the block."""
        return self.start + (rows if self.usable_rows is None else self.usable_rows[rows])

    def places(self, rows: Array) -> Array:
        """Their places in the input."""
        return packed(self.block, self.offsets(rows))

    def random(self, seed: int) -> np.random.Generator:
        """Its own draws."""
        return row_draws(seed, self.block, self.start)


def row_draws(seed: int, block: int = 0, start: int = 0) -> np.random.Generator:
    """Draws for rows, which depend on the seed and the rows' place, and not on who runs them."""
    # Without the key they would repeat the values of data that was simulated with the same seed.
    return np.random.default_rng(np.random.SeedSequence([seed, block, start], spawn_key=(0, 0, 0)))


@dataclass(frozen=True)
class RowBuffer:
    """One result per row of an in-memory input, which a pass fills in place."""

    values: Array  # (rows, ...)
    starts: Array  # (blocks,)

    def put(self, batch: Batch, results: Array) -> None:
        """Store the results of a batch's usable rows."""
        first = self.starts[batch.block] + batch.start
        rows = self.values[first : first + batch.length]
        rows[slice(None) if batch.usable_rows is None else batch.usable_rows] = results

    def renumbered(self, label_of_center: Array) -> Array:
        """The stored labels, each replaced by its entry in `label_of_center`. -1 stays."""
        return np.append(label_of_center, -1).astype(np.int32).take(self.values)
