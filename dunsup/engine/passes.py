"""One pass: summarise every batch, and merge the summaries in a tree fixed by block number."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from types import TracebackType
from typing import Any, Self

import numpy as np

from dunsup.engine.batch import Batch, Digest
from dunsup.engine.cache import BlockCache
from dunsup.engine.merging import Summariser, merge, merge_all
from dunsup.engine.progress import Progress
from dunsup.engine.resources import cache_budget, serial_blas
from dunsup.engine.retries import with_retries
from dunsup.engine.scheduling import Graph, runner_for
from dunsup.kernels.jit import Array

_FAN_IN = 4

Reader = Callable[[Any, int], Iterable[Any]]  # from a part and its number to batches


@dataclass(frozen=True)
class Blocks:
    """An input cut into runs of rows, as a Dask graph with one part for each run."""

    parts: Sequence[Any]  # a plain value, or a `TaskRef` into `graph`
    most_rows: Sequence[int | None]
    exact: bool  # whether `most_rows` are the true counts
    lazy: bool
    graph: Graph = field(default_factory=dict)


@dataclass(frozen=True)
class _Visit:
    """What reading one block gave."""

    summary: Any
    batches: list[Batch] | None

    def __sizeof__(self) -> int:
        return sum(batch.nbytes for batch in self.batches or ())


def _visit(read: Reader, part: Any, index: int, summarise: Summariser, allowance: int) -> _Visit:
    return with_retries(partial(_visit_once, read, part, index, summarise, allowance))


def _visit_once(
    read: Reader, part: Any, index: int, summarise: Summariser, allowance: int
) -> _Visit:
    summary, length, size = None, 0, 0
    batches: list[Batch] = []
    with serial_blas():
        for batch in read(part, index):
            summary = merge(summary, summarise(batch))
            length, size = length + batch.length, size + batch.nbytes
            batches.append(batch)
            if size > allowance:
                batches.clear()
    return _Visit((summary, [(length, size)]), batches if size <= allowance else None)


def _summary_of(visit: _Visit) -> Any:
    return visit.summary


def _read(read: Reader, part: Any, index: int, summarise: Summariser) -> Any:
    return _visit(read, part, index, summarise, 0).summary


def _held(visit: _Visit, _: int) -> Iterable[Batch]:
    return visit.batches or ()


def _merge(*summaries: Any) -> Any:
    with serial_blas():
        return merge_all(*summaries)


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
        self._direct = not blocks.lazy and len(blocks.parts) == 1
        self._runner = runner_for(blocks.lazy)
        self._cache = BlockCache(0, [0] * len(blocks.parts))

    def read_with(self, read: Reader, cached_row_bytes: int = 0) -> None:
        """Decode blocks another way from now on, and cache them if given the size of a row."""
        self.close()
        self._read = read
        if cached_row_bytes:
            sizes = [n and n * cached_row_bytes for n in self._lengths or self.blocks.most_rows]
            budget = 1 << 62 if self._direct else cache_budget(self._runner.client)
            self._cache = BlockCache(budget, sizes)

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

    def fold(self, summarise: Summariser, label: str) -> Any:
        """Make one pass, and return the merged summary. `label` captions the progress bar."""
        self.passes += 1
        wanted = self._cache.allowances()
        if self._direct:
            held = self._cache.held.get(0)
            read, part = (_held, held) if held else (self._read, self.blocks.parts[0])
            visit = _visit(read, part, 0, summarise, wanted.get(0, 0))
            (summary, extents), kept = visit.summary, [visit] * len(wanted)
        else:
            graph, root, leaves, visits = self._graph(summarise, wanted)
            with self.progress.stage(label, len(leaves)) as tick:
                (summary, extents), kept = self._runner.run(graph, root, visits, set(leaves), tick)
        self._lengths = [length for length, _ in extents]
        self._cache.sizes = [size for _, size in extents]
        for (index, allowance), visit in zip(wanted.items(), kept, strict=True):
            if extents[index][1] <= allowance:
                self._cache.held[index] = visit
            else:
                self._runner.release([visit])
        return summary

    def digest(self, read: Callable[[Any, int], Iterable[Digest]], label: str) -> Any:
        """Make one pass in which `read` does the work, past the cache."""
        usual = self._read, self._cache
        self._read, self._cache = read, BlockCache(0, [0] * len(self.blocks.parts))
        try:
            return self.fold(attrgetter("summary"), label)
        finally:
            self._read, self._cache = usual

    def _graph(
        self, summarise: Summariser, wanted: dict[int, int]
    ) -> tuple[Graph, Hashable, list[Hashable], list[Hashable]]:
        from dask.task_spec import Task, TaskRef

        token = uuid.uuid4().hex
        held = self._cache.held
        tasks, visits = [], []
        for index, part in enumerate(self.blocks.parts):
            key = (f"summarise-{token}", index)
            if index in held:
                tasks.append(Task(key, _read, _held, held[index], index, summarise))
            elif index in wanted:
                name = (f"read-{token}", index)
                visits.append(Task(name, _visit, self._read, part, index, summarise, wanted[index]))
                tasks.append(Task(key, _summary_of, TaskRef(name)))
            else:
                tasks.append(Task(key, _read, self._read, part, index, summarise))
        level = leaves = [task.key for task in tasks]
        while len(level) > 1:
            groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = [(f"merge-{token}", len(tasks) + i) for i in range(len(groups))]
            tasks += [
                Task(key, _merge, *map(TaskRef, group))
                for key, group in zip(level, groups, strict=True)
            ]
        graph = {} if len(held) == len(leaves) else dict(self.blocks.graph)
        graph.update((task.key, task) for task in (*tasks, *visits))
        return graph, level[0], list(leaves), [visit.key for visit in visits]

    def close(self) -> None:
        """Release the cached blocks."""
        self._runner.release(self._cache.held.values())
        self._cache = BlockCache(0, [0] * len(self.blocks.parts))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
