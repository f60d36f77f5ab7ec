"""One pass: summarise every batch, and merge the summaries in a tree fixed by block number."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from types import TracebackType
from typing import Any, Self

import numpy as np

from dunsup.engine.batch import Digest
from dunsup.engine.blas import serial_blas
from dunsup.engine.cache import BlockCache
from dunsup.engine.graphs import Graph
from dunsup.engine.merging import Summariser
from dunsup.engine.progress import Progress
from dunsup.engine.resources import cache_budget
from dunsup.engine.scheduling import runner_for
from dunsup.engine.tasks import Job, ReadAhead, Reader, read_kept
from dunsup.kernels.jit import Array

#: The most blocks in one job: enough to hide a scheduler's cost, and little to lose with a worker.
_LONGEST_RUN = 8


@dataclass(frozen=True)
class Blocks:
    """An input cut into runs of rows, as a Dask graph with one part for each run."""

    parts: Sequence[Any]  # a plain value, or a `TaskRef` into `graph`
    most_rows: Sequence[int | None]
    exact: bool  # whether `most_rows` are the true counts
    lazy: bool
    graph: Graph = field(default_factory=dict)
    read_ahead: ReadAhead | None = None  # for parts that take a while to arrive
    ordered: bool = (
        True  # False if each compute may give the rows in other places, as a shuffle does
    )


class Rows:
    """All the rows of an input, for as many passes as a fit needs.

    The result of a pass depends on the blocks alone: not on the scheduler, nor on the cache.
    """

    def __init__(self, blocks: Blocks, read: Reader = lambda part, index: ()) -> None:
        self.blocks = blocks
        self.passes = 0
        self.progress = Progress()
        self._read = read
        self._lengths = [n or 0 for n in blocks.most_rows] if blocks.exact else None
        self._runner = runner_for(blocks.lazy)
        self._cache = self._new_cache()

    def read_with(self, read: Reader, cached_row_bytes: int = 0) -> None:
        """Decode blocks another way from now on, and cache them if given the size of a row."""
        self._read = read
        if cached_row_bytes or self._cache.budget:
            self._runner.release(self._cache.held.values())
            self._cache = self._new_cache(cached_row_bytes)

    def _new_cache(self, row_bytes: int = 0) -> BlockCache:
        blocks, budget = self.blocks, 0
        sizes = [n and n * row_bytes for n in self._lengths or blocks.most_rows]
        if row_bytes:
            is_small = not blocks.lazy and len(sizes) == 1
            budget = 1 << 62 if is_small else cache_budget(self._runner.workers)
        # Long runs spare a scheduler, and let a task fetch ahead. But a Dask collection's
        # partitions lie on different workers, so no job may join them.
        is_worthwhile = self._runner.workers is not None or blocks.read_ahead
        longest = _LONGEST_RUN if is_worthwhile and not blocks.graph else 1
        count = len(sizes)
        if longest > 1:
            threads = self._runner.threads or count
            if budget:  # a job is cached whole
                longest = max(1, min(longest, budget // threads // max(s or 1 for s in sizes)))
            count = min(count, threads * math.ceil(count / (threads * longest)))
        edges = [len(sizes) * j // count for j in range(count + 1)]
        return BlockCache(budget, list(map(range, edges, edges[1:])), sizes)

    @property
    def lengths(self) -> list[int]:
        """The rows of each block, usable or not. Unless the blocks are exact, make a pass first."""
        assert self._lengths is not None, "the rows have not been counted yet"
        return self._lengths

    @property
    def most_rows(self) -> int | None:
        """An upper bound on the rows, if one is known without a pass."""
        counts = self._lengths or self.blocks.most_rows
        return None if None in counts else sum(n or 0 for n in counts)

    @property
    def starts(self) -> Array:
        """The position of each block's first row in the whole input."""
        return np.cumsum([0, *self.lengths[:-1]])

    def positions(self, places: Array) -> Array:
        """(m,) positions in the whole input, from (m, 2) blocks and offsets in them."""
        return self.starts[places[:, 0]] + places[:, 1]

    def reduce(self, summarise: Summariser, label: str) -> Any:
        """Make one pass, and return the merged summary. `label` captions the progress bar."""
        self.passes += 1
        cache, parts = self._cache, self.blocks.parts
        wanted = cache.allowances()
        jobs = [
            Job(read_kept, run.start, [cache.held[run]] * len(run), 0)
            if run in cache.held
            else Job(
                self._read,
                run.start,
                parts[run.start : run.stop],
                wanted.get(run, 0),
                self.blocks.read_ahead,
            )
            for run in cache.runs
        ]
        inputs = self.blocks.graph if len(cache.held) < len(jobs) else {}
        with self.progress.stage(label, len(jobs)) as tick, serial_blas():
            tree, kept = self._runner.run(jobs, summarise, inputs, tick)
            cache.held.update(zip(wanted, kept, strict=True))
            summary, extents = tree.total()
        self._lengths, cache.sizes = map(list, zip(*extents, strict=True))
        self._runner.release(
            [cache.held.pop(run) for run in wanted if cache.size_of(run) > wanted[run]]
        )
        if not self.blocks.ordered and len(cache.held) < len(jobs):
            # Blocks of two computes need not add up to the rows, so it is all or nothing.
            self._runner.release(cache.held.values())
            cache.held.clear()
            cache.budget *= sum(map(cache.size_of, cache.runs)) <= cache.budget
        return summary

    def digest(self, read: Callable[[Any, int], Iterable[Digest]], label: str) -> Any:
        """Make one pass in which `read` does the work, past the cache."""
        usual = self._read, self._cache
        self._read, self._cache = read, self._new_cache()
        try:
            return self.reduce(attrgetter("summary"), label)
        finally:
            self._read, self._cache = usual

    def close(self) -> None:
        """Release the cached blocks."""
        self.read_with(self._read)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
