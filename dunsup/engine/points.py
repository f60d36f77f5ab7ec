"""A sample in the driver's memory, which takes passes as the whole data does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser, merge_all
from dunsup.engine.sampling import Sample
from dunsup.engine.threads import in_threads
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.memory import taken

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Makes one pass over some rows, and returns the merged summary.
Reduce = Callable[[Summariser], Any]
#: Multiply-adds that are worth handing to another thread.
_TASK = 10_000_000


@dataclass(frozen=True)
class Points:
    """Weighted rows. With a `cost` per row, in multiply-adds, passes are shared between threads."""

    values: Array  # (m, d)
    weights: Array  # (m,)
    cost: int = 0

    @classmethod
    def of(cls, sample: Sample) -> "Points":
        """The rows of a sample, weighted to stand for all rows."""
        return cls(frozen(sample.values), frozen(sample.weights))

    def __len__(self) -> int:
        return len(self.values)

    def threaded(self, cost: int) -> "Points":
        """The same rows, for passes that cost this much for each."""
        return replace(self, cost=cost)

    def each(
        self, cost: int, work: Callable[["Points", Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Do `work` for each item. Threads share the items, or the rows if there is only one."""
        if len(items) > 1 and len(self) * cost > _TASK // 5:
            return in_threads(lambda item: work(self, item), items)
        return [work(self.threaded(cost), item) for item in items]

    def reduce(self, summarise: Summariser) -> Any:
        """Make one pass. The pieces depend on the work alone, and so does the rounding."""
        n = len(self)
        pieces = 1 << min(4, max(0, (n * self.cost // _TASK).bit_length() - 1))
        if pieces == 1:
            return summarise(Batch(self.values, self.weights))
        cuts = [slice(n * i // pieces, n * (i + 1) // pieces) for i in range(pieces)]
        batches = [Batch(self.values[cut], self.weights[cut], start=cut.start) for cut in cuts]
        return merge_all(*in_threads(summarise, batches))

    def distinct(self, scale: Array) -> "Points":
        """Each row once, in an order that depends on the values alone.

        So on small data, neither the order of the rows nor the choice between repeating a row
        and weighting it can change a result. `scale` makes the columns comparable.
        """
        firsts, groups = distinct_rows(self.values, scale)
        return Points(frozen(taken(self.values, firsts)), frozen(np.bincount(groups, self.weights)))


def row_keys(values: Array, scale: Array) -> Array:
    """(n,) numbers that are equal for equal rows, and almost never for others."""
    direction = scale * np.sqrt(np.arange(2, len(scale) + 2) * np.pi)
    keys = np.einsum("ij,j->i", values, direction)
    return row_keys(np.nan_to_num(values, nan=-0.37), scale) if np.isnan(keys).any() else keys


def distinct_rows(values: Array, scale: Array) -> tuple[Array, Array]:
    """The first of each set of equal rows, in the order of their keys, and the set of each row."""
    keys = row_keys(values, scale)
    order = keys.argsort()
    is_new, keys = np.ones(len(keys), bool), keys[order]
    if len(tied := np.flatnonzero(keys[1:] == keys[:-1])):
        order = order[np.lexsort((order, keys))]  # ties go by position, which a quick sort loses
        is_new[tied + 1] = (values[order[tied]] != values[order[tied + 1]]).any(axis=1)
    groups = np.empty(len(values), np.intp)
    groups[order] = np.cumsum(is_new) - 1
    return order[is_new], groups


def pick(chances: Array, random: np.random.Generator) -> int:
    """One row number, drawn in proportion to `chances`."""
    ends = chances.cumsum()
    return min(int(ends.searchsorted(random.random() * ends[-1], "right")), len(ends) - 1)
