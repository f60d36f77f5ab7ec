"""Columns of any type, in types that Arrow can compute with and Parquet can store."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dunsup.data.kinds import is_text


def as_text(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Any values as text. Nulls stay null."""
    if is_text(values.type):
        return values.cast(pa.string())
    if pa.types.is_dictionary(values.type) and isinstance(values, pa.Array):
        return as_text(values.dictionary).take(values.indices)
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(as_text, values.chunks), pa.string())
    if getattr(values.type, "extension_name", "").startswith("pandas."):  # intervals and periods
        return _objects_as_text(pd.Series(values.to_pandas()))
    try:
        if not isinstance(values.type, pa.UuidType):
            return values.cast(pa.string())
    except pa.ArrowException:
        pass
    return _objects_as_text(pd.Series(values.to_pylist(), dtype=object))


def _objects_as_text(values: Any) -> pa.Array:
    def text(value: Any) -> bytes:
        value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        return str(value).encode(errors="backslashreplace")

    return pa.array(list(map(text, values)), pa.string(), mask=np.asarray(pd.isna(values)))


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A numeric type in this machine's byte order, and no wider than float64."""
    return np.dtype(float) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def from_pandas(values: Any) -> pa.Array | pa.ChunkedArray:
    """A Series or an Index. Values that have no one Arrow type become text."""
    dtype = values.dtype
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas(pd.Series(np.asarray(values)))
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return pa.array(values.to_numpy(native(dtype)))
    if isinstance(dtype, pd.CategoricalDtype):
        levels, codes = from_pandas(dtype.categories), values.array.codes
        levels = levels.combine_chunks() if isinstance(levels, pa.ChunkedArray) else levels
        if levels.type.num_fields or isinstance(levels.type, pa.BaseExtensionType):
            levels = _objects_as_text(dtype.categories)  # the intervals of pd.cut
        return pa.DictionaryArray.from_arrays(codes, levels, codes < 0, bool(dtype.ordered))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return _objects_as_text(values)


def storable_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame that pandas can write as Parquet and read back. Most are so already."""

    def storable(values: Any) -> Any:
        try:
            pd.read_parquet(pa.BufferReader(pd.DataFrame({"c": values}).to_parquet()))
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            return from_pandas(values).to_pandas().array
        return values.array

    is_plain = [
        isinstance(t, np.dtype) and t.kind in "fiub" and t == native(t) for t in frame.dtypes
    ]
    frame = frame.rename(columns=str)
    for j in np.flatnonzero(np.logical_not(is_plain)):
        frame.isetitem(j, storable(frame.iloc[:, j].reset_index(drop=True)))
    index = frame.index
    if index.nlevels == 1 and index.dtype.kind not in "iu":
        frame = frame.set_axis(pd.Index(storable(index), name=index.name))
    return frame


def from_polars(frame: Any) -> Any:
    """A Polars frame, lazy or not, without the types that only Polars has."""
    import polars as pl

    changes = []
    for name, dtype in frame.collect_schema().items():
        if str(dtype) in ("Int128", "UInt128"):
            # A lazy column's values are not known, and the largest have one digit too many.
            is_eager = isinstance(frame, pl.DataFrame)
            fits = not is_eager or not (frame[name].cast(pl.Float64).abs() >= 1e38).any()
            changes.append(
                pl.selectors.by_name(name).cast(pl.Decimal(38, 0) if fits else pl.String)
            )
        elif dtype == pl.Object:
            changes.append(pl.selectors.by_name(name).map_elements(str, pl.String))
    return frame.with_columns(changes) if changes else frame


def computable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of an Arrow table, without the encodings that few of Arrow's functions take."""
    type_ = values.type
    if pa.types.is_run_end_encoded(type_):
        return computable(pa.compute.run_end_decode(values))
    if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_):
        return values.cast(pa.large_string() if is_text(type_) else pa.large_binary())
    if pa.types.is_dictionary(type_) and (
        isinstance(type_.value_type, pa.BaseExtensionType)
        or pa.types.is_string_view(type_.value_type)
    ):
        chunks = [
            pa.DictionaryArray.from_arrays(c.indices, as_text(c.dictionary), ordered=type_.ordered)
            for c in values.chunks
        ]
        return pa.chunked_array(chunks, pa.dictionary(type_.index_type, pa.string(), type_.ordered))
    return values


@lru_cache(maxsize=256)
def _fits_parquet(schema: bytes) -> bool:
    try:
        pq.ParquetWriter(pa.MockOutputStream(), pa.ipc.read_schema(pa.py_buffer(schema))).close()
    except (pa.ArrowException, OSError):
        return False
    return True


def storable_type(type_: pa.DataType) -> pa.DataType:
    """The type in which a column is written: its own, or text if Parquet has nothing like it."""
    if pa.types.is_dictionary(type_):  # partitions differ in their indices, and may be all null
        is_words = is_text(type_.value_type) or pa.types.is_null(type_.value_type)
        return pa.dictionary(
            pa.int32(), pa.string() if is_words else type_.value_type, type_.ordered
        )
    if not type_.num_fields and not pa.types.is_struct(type_) and not pa.types.is_interval(type_):
        return type_
    return (
        type_ if _fits_parquet(pa.schema([("c", type_)]).serialize().to_pybytes()) else pa.string()
    )


def converted(values: Any, type_: pa.DataType) -> Any:
    """An array or a chunked array in another type. Raises Arrow's error if a value would be lost."""
    if values.type == type_:
        return values
    if is_text(type_):
        return as_text(values).cast(type_)
    if pa.types.is_dictionary(type_) and not pa.types.is_dictionary(values.type):
        values = converted(values, type_.value_type).dictionary_encode()
    return values.cast(type_)


def null_where(mask: Any, values: Any) -> Any:
    """The values, with nulls where `mask` holds. With a plain None, PyArrow 21 garbles sliced text."""
    return pc.if_else(mask, pa.nulls(len(values), values.type), values)
