"""The levels of categorical columns, from all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.encode import Encoder, as_levels, comparable
from dunsup.data.select import FeatureColumn, field_of
from dunsup.data.source import as_table
from dunsup.errors import DataError
from dunsup.prepare.weights import RawBatch

MOST_ONE_HOT_LEVELS = 5_000
MOST_LEVELS = 20_000_000


@dataclass(frozen=True)
class Levels:
    """The distinct values of one column. They are joined only when that pays for itself."""

    name: str
    most: int
    pieces: tuple[pa.Array, ...]

    def merge(self, other: Self) -> "Levels":
        both = Levels(self.name, self.most, self.pieces + other.pieces)
        if sum(map(len, both.pieces)) < 2 * len(both.pieces[0]):
            return both
        return Levels(self.name, self.most, (both.distinct(),))

    def distinct(self) -> pa.Array:
        """The values, in no order."""
        pieces = [piece for piece in self.pieces if len(piece)] or [pa.array([], pa.string())]
        types = {piece.type for piece in pieces}
        if len(types) > 1 and pa.string() in types:
            raise DataError(f"Column {self.name!r} mixes text and numbers. Convert it to one type.")
        pieces = pieces if len(types) == 1 else [piece.cast(pa.float64()) for piece in pieces]
        values = pieces[0] if len(pieces) == 1 else pc.unique(pa.chunked_array(pieces))
        if len(values) > self.most:
            raise DataError(
                f"Column {self.name!r} has over {self.most:,} distinct values, such as "
                f"{values[0].as_py()!r}. Leave it out, or group its rare values first."
            )
        return values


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
            gaps: Any = np.isnan(self.others(table.select(self.others.columns))).any(axis=1)
            for column in columns:
                gaps |= column.is_null(nan_is_null=True).to_numpy()
            usable = ~gaps if usable is None else usable & ~gaps
        found = []
        for feature, most, column in zip(self.features, self.limits, columns, strict=True):
            column = comparable(column if usable is None else column.filter(usable))
            pieces = [as_levels(pc.unique(piece)).drop_null() for piece in column.chunks]
            distinct = Levels(feature.name, most, tuple(pieces)).distinct()
            found.append(Levels(feature.name, most, (distinct,)))
        return tuple(found)
