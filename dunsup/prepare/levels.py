"""The levels of categorical columns, from all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dunsup.data.encode import Encoder, as_levels, comparable
from dunsup.data.select import FeatureColumn, field_of
from dunsup.data.source import as_table
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows
from dunsup.prepare.weights import RawBatch

MOST_ONE_HOT_LEVELS = 1_000_000
MOST_LEVELS = 20_000_000


@dataclass(frozen=True)
class Levels:
    """The distinct values of one column, and their weights. They are joined only when that pays."""

    name: str
    most: int
    pieces: tuple[tuple[pa.Array, Array], ...]

    def merge(self, other: Self) -> "Levels":
        both = Levels(self.name, self.most, self.pieces + other.pieces)
        if sum(len(values) for values, _ in both.pieces) < 2 * len(both.pieces[0][0]):
            return both
        return Levels(self.name, self.most, (both.distinct(),))

    def distinct(self) -> tuple[pa.Array, Array]:
        """The values, in no order, and the weight of each."""
        found = [piece for piece in self.pieces if len(piece[0])] or [
            (pa.array([], pa.string()), np.empty(0))
        ]
        pieces, weights = zip(*found, strict=True)
        types = {piece.type for piece in pieces}
        if len(types) > 1 and pa.string() in types:
            raise DataError(f"Column {self.name!r} mixes text and numbers. Convert it to one type.")
        pieces = pieces if len(types) == 1 else tuple(piece.cast(pa.float64()) for piece in pieces)
        coded = pa.concat_arrays(pieces).dictionary_encode()
        check_level_count(self.name, coded.dictionary, self.most)
        return coded.dictionary, np.bincount(coded.indices.to_numpy(), np.concatenate(weights))


def check_level_count(name: str, levels: pa.Array, most: int) -> None:
    """Refuse too many."""
    if len(levels) > most:
        raise DataError(
            f"Column {name!r} has over {most:,} distinct values, such as {levels[0].as_py()!r}. "
            "Leave it out, or pool its rare values with min_frequency=."
        )


def _counted(values: pa.Array, weights: Array | None) -> tuple[pa.Array, Array]:
    coded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    indices = coded.indices.cast(pa.int32())
    indices = indices.fill_null(len(coded.dictionary)) if indices.null_count else indices
    levels = as_levels(coded.dictionary)
    counts = np.bincount(indices.to_numpy(), weights, len(levels) + 1)[:-1]
    is_present = (counts > 0) & levels.is_valid().to_numpy(zero_copy_only=False)
    return levels.filter(is_present), counts[is_present]


@dataclass(frozen=True)
class FindLevels:
    """Summarises a raw batch as the levels in the rows that a fit will use."""

    features: Sequence[FeatureColumn]
    limits: Sequence[int]
    others: Encoder | None  # the other features, when a gap in any drops the row

    def __call__(self, batch: RawBatch) -> tuple[Levels, ...]:
        table, usable = as_table(batch.chunk, batch.columns), batch.usable
        columns = [field_of(table[feature.column], feature.path) for feature in self.features]
        if self.others is not None:
            values = self.others(table.select(self.others.columns))
            is_sparse = isinstance(values, SparseRows)
            gaps: Any = (
                np.isnan(values.row_sums(values.data * 0))
                if is_sparse
                else np.isnan(values).any(axis=1)
            )
            for column in columns:
                gaps |= column.is_null(nan_is_null=True).to_numpy()
            usable = ~gaps if usable is None else usable & ~gaps
        weights = (
            batch.weights if usable is None or batch.weights is None else batch.weights[usable]
        )
        found = []
        for feature, most, column in zip(self.features, self.limits, columns, strict=True):
            column, pieces, done = (
                comparable(column if usable is None else column.filter(usable)),
                [],
                0,
            )
            for piece in column.chunks if column.null_count < len(column) else ():
                pieces.append(
                    _counted(piece, None if weights is None else weights[done:][: len(piece)])
                )
                done += len(piece)
            found.append(
                Levels(feature.name, most, (Levels(feature.name, most, tuple(pieces)).distinct(),))
            )
        return tuple(found)
