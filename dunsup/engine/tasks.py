"""One task of a pass: it maps a function over some blocks, and merges their summaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dunsup.engine.blas import serial_blas
from dunsup.engine.merging import MergeTree, Nodes, Summariser, merge
from dunsup.engine.retries import with_retries
from dunsup.engine.threads import check_interrupted, stream_in_threads


class BlockResult(NamedTuple):
    """What one block gave."""

    summary: Any
    rows: int
    nbytes: int = 0  # of its batches
    batches: Sequence[Any] = ()  # if they are to be cached


#: From a part and its block number to its result.
BlockFunction = Callable[[Any, int], BlockResult]
#: From a part and its block number to batches, each with a `length` and `nbytes`.
Reader = Callable[[Any, int], Iterable[Any]]
#: From the parts of one task to parts that are fetched ahead of their turn.
ReadAhead = Callable[[Sequence[Any]], Sequence[Any]]


def map_batches(
    function: Callable[[Any], Any],
    batches: Iterator[Any],
    collect: Callable[[Any], object],
    shared: bool,
) -> None:
    """Collect a function of each batch, in order. If the block is `shared`, idle threads help."""
    if shared:
        stream_in_threads(function, batches, collect)
    else:
        for batch in batches:
            check_interrupted()
            collect(function(batch))


@dataclass(frozen=True)
class Summarise:
    """Reading, preparing and summarising, fused: a block streams through, a batch at a time."""

    read: Reader
    prepare: Callable[[Any], Any] | None
    summarise: Summariser
    allowance: int = 0  # the bytes of prepared batches to keep
    shared: bool = False

    def _one(self, batch: Any) -> tuple[Any, Any]:
        batch = self.prepare(batch) if self.prepare else batch
        return batch, self.summarise(batch)

    def __call__(self, part: Any, block: int) -> BlockResult:
        summary, rows, nbytes, batches = None, 0, 0, []

        def collect(pair: tuple[Any, Any]) -> None:
            nonlocal summary, rows, nbytes
            batch, own = pair
            summary, rows, nbytes = merge(summary, own), rows + batch.length, nbytes + batch.nbytes
            batches.append(batch)
            if nbytes > self.allowance or not self.allowance:
                batches.clear()

        map_batches(self._one, iter(self.read(part, block)), collect, self.shared)
        return BlockResult(summary, rows, nbytes, batches)


@dataclass(frozen=True)
class Deferred:
    """A partition's own Dask tasks, which run inside ours when its turn comes."""

    graph: dict[Any, Any]
    key: Any
    inputs: dict[Any, Any]

    def compute(self) -> Any:
        """The partition."""
        from dask.core import get

        return get(self.graph, self.key, cache=dict(self.inputs))


class Job(NamedTuple):
    """What one task does."""

    function: BlockFunction
    blocks: tuple[int, ...]
    parts: Sequence[Any]  # one for each block
    allowance: int = 0  # the bytes of batches that it may keep for later passes
    read_ahead: ReadAhead | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        """For `run_job`. The parts come one by one, since Dask fills in only a task's own arguments."""
        return self.function, self.blocks, self.allowance, self.read_ahead, *self.parts


@dataclass(frozen=True)
class TaskResult:
    """What a job gave. The summary of a block is paired with a list of its (rows, bytes)."""

    nodes: Nodes
    batches: dict[int, Sequence[Any]]  # by block; empty if they were over the allowance

    def __sizeof__(self) -> int:
        return sum(batch.nbytes for block in self.batches.values() for batch in block)


def run_job(
    function: BlockFunction,
    blocks: tuple[int, ...],
    allowance: int,
    read_ahead: ReadAhead | None,
    *parts: Any,
) -> TaskResult:
    """Do a job."""
    tree, batches = MergeTree(), {}
    with serial_blas():
        for block, part in zip(blocks, read_ahead(parts) if read_ahead else parts, strict=True):
            part = part.compute() if isinstance(part, Deferred) else part
            result = with_retries(partial(function, part, block))
            tree.add({(0, block): (result.summary, [(result.rows, result.nbytes)])})
            batches[block], allowance = result.batches, allowance - result.nbytes
            if allowance < 0:
                batches.clear()
    return TaskResult(tree.nodes, batches)


def read_cached(earlier: TaskResult, block: int) -> Iterable[Any]:
    """The reader of a job whose parts are an earlier one's result."""
    return earlier.batches[block]
