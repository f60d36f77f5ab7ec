"""How the summaries of two runs of rows become one."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.kernels.jit import Array

Summariser = Callable[[Batch], Any]
#: Summaries by (height, number): each is of the 2 ** height blocks from number * 2 ** height on.
Nodes = dict[tuple[int, int], Any]


def merge(left: Any, right: Any) -> Any:
    """Merge two summaries, changing neither.

    None is the empty summary. A record with a `merge` method uses it, tuples merge item by
    item, lists are joined, and numbers and arrays add.
    """
    if left is None or right is None:
        return right if left is None else left
    if hasattr(left, "merge"):
        return left.merge(right)
    if isinstance(left, tuple):
        return tuple(map(merge, left, right))
    return left + right


def merge_means(
    weight: Any, mean: Array, other_weight: Any, other_mean: Array
) -> tuple[Any, Array, Array]:
    """The weight and the mean of two sets of rows, and the row that stands for the gap between them.

    Its squares, or its outer product, add to those about the two means (Chan, Golub and LeVeque 1979).
    """
    total, gap = weight + other_weight, other_mean - mean
    share = other_weight / np.maximum(total, 1e-300)
    return total, mean + gap * share, gap * np.sqrt(weight * share)


def merge_all(*summaries: Any) -> Any:
    """Merge summaries from left to right."""
    return reduce(merge, summaries, None)


class MergeTree:
    """The binary tree, fixed by block number, in which the summaries of a pass merge.

    Two nodes merge as soon as both are known. So neither the order in which they come, nor how
    the blocks were shared out between tasks, can change a bit of the total.
    """

    def __init__(self, nodes: Nodes | None = None) -> None:
        self.nodes = dict(nodes or {})
        self._lock = threading.Lock()

    def add(self, nodes: Nodes) -> None:
        """Take in the summaries of more blocks. Several threads may do so at once."""
        for place, summary in nodes.items():
            self._merge_upwards(*place, summary)

    def _merge_upwards(self, height: int, number: int, summary: Any) -> None:
        while True:
            with self._lock:
                if (height, number ^ 1) not in self.nodes:
                    self.nodes[height, number] = summary
                    return
                sibling = self.nodes.pop((height, number ^ 1))
            summary = merge(sibling, summary) if number & 1 else merge(summary, sibling)
            height, number = height + 1, number // 2

    def total(self) -> Any:
        """The summary of all the blocks, once each has been added."""
        return merge_all(*(self.nodes[place] for place in sorted(self.nodes, reverse=True)))


@dataclass(frozen=True)
class Together:
    """Several summarisers that share one pass. The summary has an item for each."""

    summarisers: Sequence[Summariser | None]

    def __call__(self, batch: Batch) -> tuple[Any, ...]:
        return tuple(each and each(batch) for each in self.summarisers)
