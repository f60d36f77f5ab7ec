"""How the summaries of two runs of rows become one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from dunsup.engine.batch import Batch

Summariser = Callable[[Batch], Any]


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


def merge_all(*summaries: Any) -> Any:
    """Merge summaries from left to right."""
    return reduce(merge, summaries, None)


@dataclass(frozen=True)
class Together:
    """Several summarisers that share one pass. The summary has an item for each."""

    summarisers: Sequence[Summariser | None]

    def __call__(self, batch: Batch) -> tuple[Any, ...]:
        return tuple(each and each(batch) for each in self.summarisers)
