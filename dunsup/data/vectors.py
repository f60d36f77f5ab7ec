"""List columns and Spark's vectors as matrices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.kinds import is_spark_vector, kind_of
from dunsup.errors import DataError
from dunsup.kernels.jit import Array

MOST_FEATURES = 100_000


def floats(values: pa.Array | pa.ChunkedArray) -> Array:
    """Numbers of any Arrow type as a NumPy array of some numeric type, with NaN for null."""
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        values = values.cast(pa.float64(), safe=False)
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _lengths(vectors: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not is_spark_vector(vectors.type):
        return pc.list_value_length(vectors)
    _, size, _, values = vectors.flatten()
    return pc.coalesce(size, pc.list_value_length(values))  # only sparse rows have a size


def vector_length(vectors: pa.ChunkedArray, name: str) -> int:
    """The length of the first vector."""
    lengths = _lengths(vectors).drop_null()
    length = int(lengths[0].as_py()) if len(lengths) else 0
    if not 0 < length <= MOST_FEATURES:
        raise DataError(
            f"Column {name!r} starts with a vector of length {length:,}, and features need 1 to "
            f"{MOST_FEATURES:,}. Leave it out with exclude=."
        )
    return length


def vector_matrix(column: pa.ChunkedArray, length: int, name: str) -> Array:
    """(n, length) values. A null vector is all NaN, and what a sparse one leaves out is zero."""
    vectors = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if kind_of(vectors.type) != "vector":
        raise DataError(f"Column {name!r} starts with vectors and goes on with other values.")
    vectors = getattr(vectors, "storage", vectors)  # a tensor
    lengths = _lengths(vectors)
    if other := [n for n in pc.min_max(lengths).as_py().values() if n not in (None, length)]:
        raise DataError(
            f"Column {name!r} holds vectors of lengths {length} and {other[0]}. All must have the "
            "same length: pad or filter them, or leave the column out with exclude=."
        )
    if is_spark_vector(vectors.type):
        return _spark_matrix(vectors, length)
    values = floats(vectors.flatten()).reshape(-1, length)
    if not vectors.null_count:
        return values
    matrix = np.full((len(vectors), length), np.nan)
    matrix[vectors.is_valid().to_numpy(zero_copy_only=False)] = values
    return matrix


def _spark_matrix(vectors: pa.StructArray, length: int) -> Array:
    _, size, indices, values = vectors.flatten()
    sparse = size.is_valid().to_numpy(zero_copy_only=False)
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(vectors)), counts)
    columns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    columns[sparse[rows]] = indices.filter(size.is_valid()).flatten().to_numpy()
    matrix = np.zeros((len(vectors), length))
    matrix[rows, columns] = floats(values.flatten())
    matrix[vectors.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return matrix
