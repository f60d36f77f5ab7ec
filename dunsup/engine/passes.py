"""Passes over an input. Each maps a function over its blocks, and reduces the summaries."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from dunsup.engine.batch import unpacked
from dunsup.engine.blas import serial_blas
from dunsup.engine.graphs import Blocks
from dunsup.engine.progress import Progress
from dunsup.engine.scheduling import runner_for
from dunsup.engine.tasks import BlockFunction, Job
from dunsup.engine.threads import interruptible
from dunsup.kernels.jit import Array


class Passes:
    """Runs and counts the passes over one input, and remembers how long its blocks are.

    The result of a pass depends on the blocks alone, and not on who runs them.
    """

    def __init__(self, blocks: Blocks, count: int = 0) -> None:
        self.blocks, self.count = blocks, count
        self.runner = runner_for(blocks)
        self._progress = Progress()
        self._lengths = [n or 0 for n in blocks.most_rows] if blocks.exact else None

    @property
    def lengths(self) -> list[int]:
        """The rows of each block, usable or not. Unless the blocks are exact, make a pass first."""
        assert self._lengths is not None, "the rows have not been counted yet"
        return self._lengths

    @property
    def bounds(self) -> Sequence[int | None]:
        """The most rows that each block can have, where that is known without another pass."""
        return self._lengths or self.blocks.most_rows

    @property
    def most_rows(self) -> int | None:
        """The same for the whole input."""
        return None if None in self.bounds else sum(n or 0 for n in self.bounds)

    @property
    def starts(self) -> Array:
        """The position of each block's first row in the whole input."""
        return np.cumsum([0, *self.lengths[:-1]])

    def positions(self, places: Array) -> Array:
        """(m,) positions in the whole input, from the places that a pass noted."""
        blocks, offsets = unpacked(places)
        return np.asarray(self.starts[blocks] + offsets)

    def runs(self, blocks: Sequence[int], longest: int) -> list[tuple[int, ...]]:
        """These blocks as jobs of up to `longest`, of which every thread gets as many."""
        runs = []
        for group, threads in self.runner.groups(blocks):
            count = min(len(group), threads * math.ceil(len(group) / (threads * longest)))
            edges = [len(group) * j // count for j in range(count + 1)] if group else []
            runs += [tuple(group[start:stop]) for start, stop in pairwise(edges)]
        return sorted(runs)

    def job(self, function: BlockFunction, run: tuple[int, ...], allowance: int = 0) -> Job:
        """The job that reads these blocks."""
        blocks = self.runner.blocks
        return Job(function, run, [blocks.parts[j] for j in run], allowance, blocks.read_ahead)

    def map_reduce(self, function: BlockFunction, label: str) -> Any:
        """Make one pass, and return the merged summary. `label` captions the progress bar."""
        self.runner.refresh()
        runs = self.runs(range(len(self.blocks.parts)), self.runner.longest_run)
        return self.run([self.job(function, run) for run in runs], label)[0]

    def run(
        self, jobs: Sequence[Job], label: str, reads: bool = True
    ) -> tuple[Any, list[int], list[Any]]:
        """One pass of jobs that cover every block, of which any `reads` the input.

        Gives the merged summary, the bytes of each block, and what each job with an allowance kept.
        """
        self.count += 1
        with self._progress.stage(label, len(jobs)) as tick, serial_blas():
            tree, cached = interruptible(partial(self.runner.run, jobs, reads, tick))
            summary, extents = tree.total()
        self._lengths, sizes = map(list, zip(*extents, strict=True))
        return summary, sizes, cached
