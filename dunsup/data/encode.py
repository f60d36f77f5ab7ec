"""From Arrow columns to one matrix of floats: a category is its level number, and null is NaN."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.conversion import as_text
from dunsup.data.kinds import FLOAT_IDS, is_spark_vector, is_text, kind_of, value_type
from dunsup.data.select import Elements, FeatureColumn, field_of
from dunsup.data.source import Chunk, Request, as_table
from dunsup.data.vectors import floats, sparse_matrix, vector_matrix
from dunsup.errors import DataError
from dunsup.kernels.columns import row_major, side_by_side
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import joined
from dunsup.kernels.sparse import SparseRows

#: The code of a value that is not among the levels: far from them all, even on an ordinal scale.
UNSEEN = -1e15
_NARROW_IDS = {pa.float32().id, pa.float16().id}
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def as_levels(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Values in the type that levels of their kind have: text, int64, float64 or boolean."""
    type_ = values.type
    if pa.types.is_dictionary(type_):
        return as_levels(values.cast(type_.value_type))
    if pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        values = values.cast(pa.float64())
        return pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))  # so that -0.0 is 0.0
    if pa.types.is_integer(type_):
        return values.cast(pa.int64(), safe=False)
    return values if pa.types.is_boolean(type_) or pa.types.is_null(type_) else as_text(values)


def comparable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Values whose distinct ones Arrow can find, which it cannot for intervals, UUIDs and the like."""
    return as_text(values) if isinstance(values.type, pa.BaseExtensionType) else values


def codes(values: pa.ChunkedArray, levels: pa.Array, name: str) -> Array:
    """Level numbers. Dictionary codes differ between files, so only values are compared."""
    if pa.types.is_dictionary(values.type) and values.num_chunks:
        parts = []
        for chunk in values.chunks:
            dictionary, indices = chunk.dictionary, chunk.indices
            if len(dictionary) > len(chunk):
                return codes(values.cast(values.type.value_type), levels, name)
            table = np.append(codes(pa.chunked_array([dictionary]), levels, name), np.nan)
            if indices.null_count:
                indices = indices.cast(pa.int32()).fill_null(-1)
            parts.append(table.take(indices.to_numpy()))
        return joined(parts)
    values = as_levels(values)
    if values.type != levels.type and not pa.types.is_null(values.type):
        if is_text(values.type) != is_text(levels.type) and len(levels):
            raise DataError(
                f"Column {name!r} held values like {levels[0].as_py()!r} at fit, and is now "
                f"{values.type}. Convert it back."
            )
        common = pa.string() if is_text(values.type) else pa.float64()
        values, levels = values.cast(common, safe=False), levels.cast(common, safe=False)
    found = pc.index_in(values.cast(levels.type), levels).cast(pa.float64()).fill_null(UNSEEN)
    return np.asarray(pc.if_else(values.is_null(), np.nan, found) if values.null_count else found)


def seconds(values: pa.ChunkedArray) -> Array:
    """Times, dates and durations in seconds, whatever unit stores them."""
    type_ = values.type
    ticks = floats(values.cast(f"int{type_.bit_width}")).astype(float)
    infinite = (
        np.abs(ticks) >= 2.0 ** (type_.bit_width - 1) - 1
    )  # as DuckDB and PostgreSQL store it
    ticks[infinite] *= np.inf
    return (
        ticks * 86_400
        if pa.types.is_date32(type_)
        else ticks / _PER_SECOND[getattr(type_, "unit", "ms")]
    )


class _Run(NamedTuple):
    """Neighbouring features that come from one column or vector."""

    feature: FeatureColumn
    column: int
    elements: Sequence[int] | None
    levels: pa.Array | None


class Encoder:
    """Turns chunks into (n, features) matrices. `levels` has an entry for each categorical feature.

    If `sparse`, a matrix that takes in any sparse vector is `SparseRows`.
    """

    def __init__(
        self,
        features: Sequence[FeatureColumn],
        levels: dict[str, pa.Array],
        extra: Sequence[str] = (),
        sparse: bool = False,
    ) -> None:
        self.width, self._features = len(features), features
        if isinstance(features, Elements):
            self.names, features = features.names, [features.first]
        else:
            self.names = tuple([feature.name for feature in features])
        self.is_sparse = sparse and any(feature.entries for feature in features)
        self.columns = tuple(dict.fromkeys([*[feature.column for feature in features], *extra]))
        self._levels = (
            {name: levels[name] for name in self.names if name in levels} if levels else {}
        )
        narrow = {feature.type.id for feature in features} <= _NARROW_IDS
        self.dtype: Any = np.float32 if narrow and not self._levels else np.float64
        self._is_plain = (
            not self._levels and self.names == self.columns and not features[0].length
            if features
            else True
        )
        self._categories = frozenset(self._levels).intersection(self.columns)
        self._read_width = self.width
        if not self._is_plain:
            self._read_width = len(extra) + sum(
                # An entry is an index and a value.
                int(1.5 * f.entries + 1) if self.is_sparse and f.entries else f.length or 1
                for f, *_ in self._runs
            )

    @cached_property
    def _runs(self) -> list[_Run]:
        number, runs = {name: j for j, name in enumerate(self.columns)}, []
        if isinstance(self._features, Elements):
            return [_Run(self._features.first, 0, range(self.width), None)]
        for _, group in groupby(self._features, key=lambda feature: (feature.column, feature.path)):
            feature, *_ = run = list(group)
            elements = None if feature.element is None else [each.element or 0 for each in run]
            runs.append(
                _Run(feature, number[feature.column], elements, self._levels.get(feature.name))
            )
        return runs

    def request(self, width: int = 1) -> Request:
        """What to read, for work in which a row becomes up to `width` floats."""
        read = max(self._read_width, 1)
        return Request(
            self.columns, max(width, read), read * np.dtype(self.dtype).itemsize, self._categories
        )

    def __call__(self, chunk: Chunk) -> Any:
        if not self.width:
            return np.empty((len(chunk), 0))
        if isinstance(chunk, np.ndarray) and self._is_plain:
            return row_major(chunk.astype(self.dtype, copy=False))
        columns = as_table(chunk, self.columns).columns
        parts = [self._encoded(run, columns[run.column]) for run in self._runs]
        if self.is_sparse:
            return _beside(parts).astype(self.dtype)
        if len(parts) == 1 and parts[0].ndim == 2:
            return row_major(parts[0].astype(self.dtype, copy=False))
        return side_by_side(
            [c for part in parts for c in (part.T if part.ndim == 2 else [part])], self.dtype
        )

    def _encoded(self, run: _Run, values: pa.ChunkedArray) -> Any:
        """One column, or a matrix for the elements of a vector."""
        feature, _, elements, levels = run
        values = field_of(values, feature.path) if feature.path else values
        is_sparse = self.is_sparse and is_spark_vector(values.type)
        if values.null_count == len(values) and not is_sparse:
            return np.full((len(values), len(elements)) if elements else len(values), np.nan)
        if elements is not None:
            matrix = (sparse_matrix if is_sparse else vector_matrix)(
                values, feature.length, feature.vector
            )
            if isinstance(elements, range) or elements == list(range(feature.length)):
                return matrix
            if not isinstance(matrix, SparseRows):
                return matrix[:, elements]
            # A null vector's NaN must be in whichever column now comes first.
            nulls = np.where(values.is_null().to_numpy(), np.nan, 0)[:, None]
            gaps = replace(SparseRows.of(nulls), width=len(elements))
            return SparseRows.of(matrix.csr[:, elements] + gaps.csr)
        if levels is None:
            return _numbers(values, feature)
        if feature.kind == "number" and is_text(feature.type) and not is_text(levels.type):
            values = values.cast(pa.float64())  # these numbers had no quotes at fit
        return codes(values, levels, feature.name)

    def unseen_value(self, chunk: Chunk, name: str, row: int) -> object:
        """The value behind an `UNSEEN` code."""
        run = next(run for run in self._runs if run.feature.name == name)
        values = as_table(chunk, self.columns).column(run.column)
        return field_of(values, run.feature.path)[row].as_py()


def _numbers(values: pa.ChunkedArray, feature: FeatureColumn) -> Array:
    if values.type.id in FLOAT_IDS:
        return values.to_numpy()
    if feature.kind == "time":
        return seconds(values)
    if values.type != feature.type and kind_of(value_type(values.type)) not in (
        "number",
        "boolean",
    ):
        raise DataError(
            f"Column {feature.name!r} starts with numbers and goes on with values like "
            f"{values.drop_null()[0].as_py()!r}. Convert it to one type."
        )
    return floats(values)


def _beside(parts: list[Any]) -> SparseRows:
    """Dense parts keep their zeros, since level 0 is one."""
    from scipy.sparse import hstack

    parts = [
        p if isinstance(p, SparseRows) else SparseRows.whole(np.c_[p].astype(float)) for p in parts
    ]
    return parts[0] if len(parts) == 1 else SparseRows.of(hstack([p.csr for p in parts], "csr"))
