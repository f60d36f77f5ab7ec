"""List columns and Spark's vectors as matrices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.kinds import is_spark_vector, kind_of
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows, dense

MOST_FEATURES, MOST_SPARSE_FEATURES = 100_000, 10_000_000
#: Spark's vectors are worth keeping sparse from this length, and up to this share of entries.
_SPARSE_LENGTH, _SPARSE_SHARE = 64, 0.3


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
    most = MOST_SPARSE_FEATURES if is_spark_vector(vectors.type) else MOST_FEATURES
    if not 0 < length <= most:
        raise DataError(
            f"Column {name!r} starts with a vector of length {length:,}, and features need 1 to "
            f"{most:,}. Leave it out with exclude=."
        )
    return length


def sparse_entries(vectors: pa.ChunkedArray, length: int) -> float:
    """The mean entries of these of Spark's vectors, and at least 1; or 0 if they are best made dense."""
    entries = max(pc.mean(pc.list_value_length(vectors.flatten()[3])).as_py() or 0, 1.0)
    is_sparse = length >= _SPARSE_LENGTH and entries <= _SPARSE_SHARE * length
    return entries if is_sparse or length > MOST_FEATURES else 0.0


def _checked(column: pa.ChunkedArray, length: int, name: str) -> pa.Array:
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
    return vectors


def vector_matrix(column: pa.ChunkedArray, length: int, name: str) -> Array:
    """(n, length) values. A null vector is all NaN, and what a sparse one leaves out is zero."""
    vectors = _checked(column, length, name)
    if is_spark_vector(vectors.type):
        matrix = dense(sparse_matrix(column, length, name))
        matrix[vectors.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return matrix
    values = floats(vectors.flatten()).reshape(-1, length)
    if not vectors.null_count:
        return values
    matrix = np.full((len(vectors), length), np.nan)
    matrix[vectors.is_valid().to_numpy(zero_copy_only=False)] = values
    return matrix


def sparse_matrix(column: pa.ChunkedArray, length: int, name: str) -> SparseRows:
    """Spark's vectors, of either kind, as sparse rows. A null one has a NaN in its first column."""
    vectors = _checked(column, length, name)
    _, size, indices, values = vectors.flatten()
    if values.null_count:
        values = values.fill_null(pa.scalar([None], values.type))
    counts, data = pc.list_value_length(values).to_numpy(), floats(values.flatten())
    starts, is_sparse = np.concatenate([[0], counts.cumsum()]), size.is_valid().to_numpy(False)
    indices = indices.filter(is_sparse) if size.null_count else indices
    columns = indices.flatten().fill_null(-1).to_numpy()
    if not np.array_equal(pc.list_value_length(indices).fill_null(0), counts[is_sparse]):
        raise DataError(
            f"Column {name!r} has a sparse vector whose indices and values differ in number."
        )
    check_indices(columns, length, f"Column {name!r}")
    if size.null_count:
        given, columns = columns, np.arange(len(data)) - np.repeat(starts[:-1], counts)
        columns[np.repeat(is_sparse, counts)] = given
    data = data if data.dtype == np.float32 else data.astype(float, copy=False)
    rows = SparseRows(starts, columns.astype(np.int32, copy=False), data, length)
    return rows if rows.is_sound() else SparseRows.of(rows.csr)


def check_indices(indices: Array, length: int, what: str) -> None:
    """Refuse a sparse index that is out of range."""
    for index in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= index < length:
            raise DataError(
                f"{what} has the sparse index {index:,}, which is out of range for a length of {length:,}."
            )
