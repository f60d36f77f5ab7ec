"""Weighted rows in the driver's memory, which take passes as the whole data does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser, merge_all
from dunsup.engine.threads import check_interrupted, in_threads
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.memory import joined, taken
from dunsup.kernels.sparse import SparseRows, dense

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Makes one pass over some rows, and returns the merged summary.
Reduce = Callable[[Summariser], Any]
#: Multiply-adds that are worth handing to another thread, as a piece of a pass and as a whole item.
_PIECE_COST, _ITEM_COST = 10_000_000, 2_000_000
#: A pass has at most this many pieces, since each brings a summary to merge.
_MOST_PIECES, _ROWS_PER_FEATURE = 32, 16


@dataclass(frozen=True)
class WeightedRows:
    """Some rows, each with the weight that it stands for.

    With a `cost` per row, in multiply-adds, passes are shared between threads.
    """

    values: Any  # (m, d), an array or `SparseRows`
    weights: Array  # (m,)
    positions: Array | None = None  # (m,) in the whole input, if they are rows of it
    cost: int = 0

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> "WeightedRows":
        """Some of the rows."""
        positions = None if self.positions is None else self.positions[rows]
        return WeightedRows(frozen(taken(self.values, rows)), frozen(self.weights[rows]), positions)

    def beside(self, other: "WeightedRows") -> "WeightedRows":
        """These rows, and then the others."""
        values, weights = (
            joined([self.values, other.values]),
            np.append(self.weights, other.weights),
        )
        is_placed = self.positions is not None and other.positions is not None
        positions = np.append(self.positions, other.positions) if is_placed else None  # type: ignore[arg-type]
        return WeightedRows(frozen(values), frozen(weights), positions)

    def distinct(self, scale: Array) -> "WeightedRows":
        """Each row once, with its copies' weight, in an order that depends on the values alone.

        So on small data, neither the order of the rows nor the choice between repeating a row
        and weighting it can change a result. `scale` makes the columns comparable.
        """
        firsts, groups = distinct_rows(self.values, scale)
        return replace(self.take(firsts), weights=frozen(np.bincount(groups, self.weights)))

    def as_centers(self, rows: Any) -> Array:
        """Some rows like these as float64 arrays, with these rows' means in any holes."""
        centers = dense(rows).astype(float)
        if (holes := np.isnan(centers)).any():
            present = self.weights @ ~np.isnan(self.values)
            centers = np.where(
                holes,
                self.weights @ np.nan_to_num(self.values) / np.maximum(present, 1e-300),
                centers,
            )
        return centers

    def threaded(self, cost: int) -> "WeightedRows":
        """The same rows, for passes that cost this much for each."""
        return replace(self, cost=cost)

    def in_pieces_of(self, rows: int) -> "WeightedRows":
        """The same rows, for passes whose pieces have at least this many."""
        return self.threaded(_PIECE_COST // rows)

    def each(
        self, cost: int, work: Callable[["WeightedRows", Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Do `work` for each item. Threads share the items, and any that are left share the rows."""
        rows = self.threaded(cost)
        if len(self) * cost > _ITEM_COST:
            return in_threads(lambda item: work(rows, item), items)
        return [work(rows, item) for item in items]

    def reduce(self, summarise: Summariser) -> Any:
        """Make one pass. The pieces depend on the work alone, and so does the rounding."""
        check_interrupted()
        n = len(self)
        worthwhile = n * self.cost // _PIECE_COST
        if isinstance(self.values, np.ndarray):  # a piece's summary can cost as much as d rows
            worthwhile = min(
                worthwhile, max(2, n // (_ROWS_PER_FEATURE * self.values.shape[1] + 1))
            )
        pieces = min(_MOST_PIECES, 1 << max(0, worthwhile.bit_length() - 1))
        if pieces == 1:
            return summarise(Batch(self.values, self.weights))
        cuts = [slice(n * i // pieces, n * (i + 1) // pieces) for i in range(pieces)]
        batches = [Batch(self.values[cut], self.weights[cut], start=cut.start) for cut in cuts]
        return merge_all(*in_threads(summarise, batches))


def row_keys(values: Any, scale: Array) -> Array:
    """(n,) numbers that are equal for equal rows, and almost never for others."""
    direction = scale * np.sqrt(np.arange(2, len(scale) + 2) * np.pi)
    if isinstance(values, SparseRows):
        return values.row_sums(values.data * direction[values.columns])
    keys = np.einsum("ij,j->i", values, direction)
    return row_keys(np.nan_to_num(values, nan=-0.37), scale) if np.isnan(keys).any() else keys


def distinct_rows(values: Any, scale: Array) -> tuple[Array, Array]:
    """The first of each set of equal rows, in the order of their keys, and the set of each row."""
    keys = row_keys(values, scale)
    order = keys.argsort()
    is_new, keys = np.ones(len(keys), bool), keys[order]
    if len(tied := np.flatnonzero(keys[1:] == keys[:-1])):
        order = order[np.lexsort((order, keys))]  # ties go by position, which a quick sort loses
        left, right = (getattr(v, "csr", v) for v in (values[order[tied]], values[order[tied + 1]]))
        differs = left != right
        if isinstance(differs, np.ndarray):
            differs &= ~(np.isnan(left) & np.isnan(right))
        is_new[tied + 1] = differs.sum(axis=1) > 0
    groups = np.empty(len(values), np.intp)
    groups[order] = np.cumsum(is_new) - 1
    return order[is_new], groups


def pick(chances: Array, random: np.random.Generator) -> int:
    """One row number, drawn in proportion to `chances`."""
    ends = chances.cumsum()
    return min(int(ends.searchsorted(random.random() * ends[-1], "right")), len(ends) - 1)


def draws_from(pool: WeightedRows, size: int, count: int, seed: int) -> list[WeightedRows]:
    """Priority samples of the pool, which overlap only if it is too small for them not to."""
    luck = np.random.default_rng([seed, 7]).random(len(pool.values))
    draws = []
    for number in range(count):
        keys = (luck + number / count) % 1 / pool.weights
        order = np.argsort(keys)
        draw = pool.take(np.sort(order[:size]))
        # A row so heavy that it is sure to be drawn counts for more than one.
        threshold = keys[order[min(size, len(keys) - 1)]]
        draws.append(replace(draw, weights=frozen(np.maximum(draw.weights * threshold, 1.0))))
    return draws


def at_most(rows: WeightedRows, size: int, seed: int) -> WeightedRows:
    """The rows, or a sample of them if there are more than `size`."""
    return rows if len(rows) <= size else draws_from(rows, size, 1, seed)[0]
