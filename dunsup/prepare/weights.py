"""Row weights, from a column or from beside the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from dask import is_dask_collection

from dunsup.data.graphs import graph_of, shuffles_in
from dunsup.data.kinds import kind_of
from dunsup.data.select import match_columns
from dunsup.data.source import Chunk, Opener, Request, Source, as_table
from dunsup.data.vectors import floats
from dunsup.engine.graphs import Blocks
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.engine.tasks import ReadAhead
from dunsup.errors import DataError
from dunsup.kernels.jit import Array


class RawBatch(NamedTuple):
    """Rows `start` on of a block, as they were read."""

    chunk: Chunk
    columns: tuple[str, ...]
    weights: Array | None
    block: int
    start: int
    nbytes: int = 0  # it is never cached

    @property
    def length(self) -> int:
        """The number of rows."""
        return len(self.chunk)

    @property
    def usable(self) -> Array | None:
        """Which rows have any weight, if there are weights."""
        return None if self.weights is None else self.weights > 0


@dataclass(frozen=True)
class RawReader:
    """Reads a block as batches, whichever way the weights were given."""

    open: Opener
    columns: tuple[str, ...]
    weight_column: str | None = None
    paired: bool = False  # each block comes as a pair with its weights

    def __call__(self, part: Any, block: int) -> Iterator[RawBatch]:
        part, given = part if self.paired else (part, None)
        stop = 0
        for chunk in self.open(part):
            start, stop = stop, stop + len(chunk)
            if given is not None and stop > len(given):
                break
            weights = None if given is None else np.asarray(given)[start:stop]
            if self.weight_column is not None:
                weights = floats(as_table(chunk, self.columns)[self.weight_column])
            yield RawBatch(chunk, self.columns, _checked(weights, self.weight_column), block, start)
        if given is not None and stop != len(given):
            raise DataError(
                "A partition and its weights differ in length. Give sample_weight as the name of a column."
            )


def count_rows(passes: Passes, reader: RawReader) -> None:
    """Make a pass for the blocks' lengths, unless they are known."""
    if not passes.blocks.exact:
        Rows(passes, reader).reduce(attrgetter("length"), "Counting rows")


class Weights:
    """A `sample_weight` argument: None, a column's name, an array or a Dask collection."""

    def __init__(self, source: Source, given: Any) -> None:
        self._source = source
        self._beside = None if isinstance(given, str) else given
        self.columns = (
            match_columns(source, given, "sample_weight") if isinstance(given, str) else []
        )
        if [kind_of(source.type_of(name)) for name in self.columns] not in (
            [],
            ["number"],
            ["boolean"],
        ):
            raise DataError(f"The weight column {given!r} must hold one number for each row.")

    def open(self, request: Request, count: int = 0) -> tuple[Passes, RawReader]:
        """The source's passes, after `count` earlier ones, and their reader. `request` must include `columns`."""
        (blocks, opener), weights = self._source.blocks(request), self._beside
        reader = RawReader(opener, request.columns, next(iter(self.columns), None))
        if weights is None:
            return Passes(blocks, count), reader
        is_shuffled = is_dask_collection(weights) and shuffles_in(graph_of(weights)[0])
        if is_shuffled or not (blocks.ordered or np.isscalar(weights)):
            blocks = _from_one_shuffle(blocks, self._source.collection, weights)
        else:
            count_rows(passes := Passes(blocks, count), reader)
            blocks, count = _by_position(blocks, passes.lengths, weights), passes.count
        return Passes(blocks, count), replace(reader, paired=True)


def _checked(weights: Array | None, column: str | None = None) -> Array | None:
    """Weights as float64, if they are all finite and none is negative."""
    if weights is None:
        return None
    weights = np.asarray(weights, float)
    if len(weights) and not (weights.min() >= 0 and weights.max() < np.inf):
        bad = weights[~(np.isfinite(weights) & (weights >= 0))][0]
        name = "sample_weight" if column is None else f"The weight column {column!r}"
        what = "a negative weight" if bad < 0 else "a missing or infinite weight"
        raise DataError(f"{name} has {what} ({bad}). Weights must be finite, and zero or more.")
    return weights


def _from_one_shuffle(blocks: Blocks, data: Any, weights: Any) -> Blocks:
    """Shuffled rows meet their weights only within one compute of the same shuffle.

    Dask's optimiser would give each side a shuffle of its own, so neither is optimised.
    """
    from dask.task_spec import List

    if data is not None and getattr(weights, "ndim", 0) == 1 and hasattr(weights, "to_delayed"):
        (graph, parts), (other, pieces) = graph_of(data, False), graph_of(weights, False)
        if shuffles_in(graph) == shuffles_in(other) and len(parts) == len(pieces):
            pairs = list(map(List, parts, pieces))
            return Blocks(pairs, [None] * len(pairs), False, True, other | graph, ordered=False)
    raise DataError(
        "A Dask frame that was merged, sorted or shuffled gives its rows in another order at each "
        "compute, so these weights would meet the wrong rows. Give sample_weight as the name of a "
        "column or as a Series of the same frame, or persist() the frame first."
    )


def _by_position(blocks: Blocks, lengths: list[int], weights: Any) -> Blocks:
    """Blocks whose parts are pairs of rows and their weights, from an array or a Dask collection."""
    is_dask = is_dask_collection(weights)
    if is_dask and not blocks.lazy:
        weights, is_dask = weights.compute(), False
    if not is_dask:
        weights = np.asarray(weights, float)
        weights = np.full(sum(lengths), weights) if weights.ndim == 0 else weights
    else:
        if hasattr(weights, "to_dask_array"):  # its lengths=True counts another graph's partitions
            weights = weights.astype(float).optimize().to_dask_array()
        if np.isnan(weights.shape).any():
            weights = weights.copy().compute_chunk_sizes()
    if weights.shape != (sum(lengths),):
        raise DataError(
            f"sample_weight has shape {weights.shape}, and the data has {sum(lengths):,} rows. "
            "Give one weight per row, or the name of a column."
        )
    if is_dask:
        graph, pieces = graph_of(weights.rechunk((tuple(lengths),)))
    else:
        graph, pieces = {}, np.split(weights, np.cumsum(lengths[:-1]))
    parts: list[Any] = list(zip(blocks.parts, pieces, strict=True))
    if blocks.lazy:
        from dask.task_spec import List

        parts = [List(*pair) for pair in parts]
    ahead = blocks.read_ahead and partial(_read_pairs_ahead, blocks.read_ahead)
    return replace(
        blocks,
        parts=parts,
        most_rows=lengths,
        exact=True,
        graph=blocks.graph | graph,
        read_ahead=ahead,
    )


def _read_pairs_ahead(read_ahead: ReadAhead, pairs: Sequence[Any]) -> list[Any]:
    parts, weights = zip(*pairs, strict=True)
    return list(zip(read_ahead(parts), weights, strict=True))
