"""One task of a pass: it reads a run of blocks, and summarises their batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dunsup.engine.batch import Batch
from dunsup.engine.blas import serial_blas
from dunsup.engine.merging import MergeTree, Nodes, Summariser, merge
from dunsup.engine.retries import with_retries

#: From a part and its block number to batches.
Reader = Callable[[Any, int], Iterable[Any]]
#: From the parts of one task to parts that are fetched ahead of their turn.
ReadAhead = Callable[[Sequence[Any]], Sequence[Any]]


class Job(NamedTuple):
    """What one task reads."""

    read: Reader
    first: int  # the number of its first block
    parts: Sequence[Any]  # one for each block
    allowance: int  # the bytes of batches that it may keep for later passes
    read_ahead: ReadAhead | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        """For `visit`. The parts come one by one, since Dask fills in only a task's own arguments."""
        return self.read, self.first, self.allowance, self.read_ahead, *self.parts


@dataclass(frozen=True)
class Visit:
    """What a job gave. The summary of a block is paired with a list of its (rows, bytes)."""

    nodes: Nodes
    batches: dict[int, list[Batch]]  # by block; empty if they were over the allowance

    def __sizeof__(self) -> int:
        return sum(batch.nbytes for block in self.batches.values() for batch in block)


def visit(
    summarise: Summariser,
    read: Reader,
    first: int,
    allowance: int,
    read_ahead: ReadAhead | None,
    *parts: Any,
) -> Visit:
    """Do a job."""
    tree, kept = MergeTree(), {}
    with serial_blas():
        for block, part in enumerate(read_ahead(parts) if read_ahead else parts, first):
            attempt = partial(_one_block, summarise, read, part, block, allowance)
            summary, length, size, kept[block] = with_retries(attempt)
            tree.add({(0, block): (summary, [(length, size)])})
            allowance -= size
    return Visit(tree.nodes, kept if allowance >= 0 else {})


def _one_block(
    summarise: Summariser, read: Reader, part: Any, block: int, allowance: int
) -> tuple[Any, int, int, list[Batch]]:
    summary, length, size, batches = None, 0, 0, []
    for batch in read(part, block):
        summary = merge(summary, summarise(batch))
        length, size = length + batch.length, size + batch.nbytes
        batches.append(batch)
        if size > allowance:
            batches.clear()
    return summary, length, size, batches


def read_kept(earlier: Visit, block: int) -> Iterable[Batch]:
    """The reader of a job whose parts are an earlier visit."""
    return earlier.batches[block]
