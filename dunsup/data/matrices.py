"""Sparse and named matrices as sources: SciPy's, Dask's, pandas's sparse columns and AnnData.

Each is a table whose rows are one column of vectors, as Spark stores them, beside any others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.arrays import DaskArraySource
from dunsup.data.frames import FrameSource, TableSource
from dunsup.data.names import Numbered
from dunsup.data.source import (
    Chunk,
    Opener,
    Request,
    Role,
    Source,
    check_unique,
    even_cuts,
    label_name,
)
from dunsup.data.vectors import MOST_SPARSE_FEATURES, check_indices
from dunsup.engine.graphs import Blocks
from dunsup.errors import DataError

#: A frame with fewer sparse columns is read as any other.
_MANY_SPARSE_COLUMNS = 64
_COLUMN = "X"


def is_sparse(matrix: Any) -> bool:
    """Whether this is SciPy's sparse matrix, or another library's that converts to one."""
    return hasattr(type(matrix), "tocsr")


def _as_csr(matrix: Any) -> Any:
    """SciPy's own conversions trust the indices, so those are checked first."""
    what, (n, d) = "The matrix", matrix.shape
    if getattr(matrix, "format", None) in ("csr", "csc"):
        check_indices(matrix.indices, d if matrix.format == "csr" else n, what)
        ends = matrix.indptr
        if (
            ends[0]
            or (np.diff(ends) < 0).any()
            or ends[-1] > min(len(matrix.data), len(matrix.indices))
        ):
            raise DataError("The sparse matrix is damaged: its indptr does not match its entries.")
    for indices, length in zip(getattr(matrix, "coords", ()), (n, d), strict=False):
        check_indices(indices, length, what)
    return matrix.tocsr()


def _vectors(matrix: Any) -> pa.Array:
    if matrix.dtype.kind not in "biuf":
        raise DataError(f"The matrix holds {matrix.dtype}, and real numbers are needed.")
    (n, d), dtype = matrix.shape, np.float32 if matrix.dtype == np.float32 else np.float64
    if not is_sparse(matrix):
        return pa.FixedSizeListArray.from_arrays(np.asarray(matrix, dtype).ravel(), d)
    matrix = _as_csr(matrix)
    starts = pa.array(matrix.indptr, pa.int64())
    lists = np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, dtype)
    fields = [
        np.zeros(n, np.int8),
        np.full(n, d, np.int32),
        *(pa.LargeListArray.from_arrays(starts, v) for v in lists),
    ]
    return pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])


def _table_of(frame: pd.DataFrame | None, role: Role) -> tuple[dict[str, Any], dict[str, Role]]:
    """A frame's columns, and its index if that says anything."""
    if frame is None:
        return {}, {}
    source = FrameSource(frame)
    columns = {name: source.column(name) for name in source.roles}
    return columns, {name: role if own == "data" else own for name, own in source.roles.items()}


class _Matrix(Source):
    def _describe(self, matrix: Any, names: Sequence[Any] | None, roles: dict[str, Role]) -> str:
        if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MOST_SPARSE_FEATURES:
            raise DataError(
                f"The matrix has the shape {matrix.shape}. It needs two axes, and 1 to {MOST_SPARSE_FEATURES:,} feature(s)."
            )
        self.named = names is not None
        self.matrix_names = Numbered("x", "", matrix.shape[1])
        column = _COLUMN
        if names is not None:
            self.matrix_names = tuple(map(label_name, names))
            check_unique(self.matrix_names)
            hidden = roles.keys() & self.matrix_names  # a name stands for the matrix's column first
            roles = {name: role for name, role in roles.items() if name not in hidden}
        while column in roles or column in self.matrix_names:
            column += "_"
        self.matrix_column, self.roles = column, {column: "data", **roles}
        return column


class MatrixSource(_Matrix, TableSource):
    """A matrix in memory. The `others` are features by default if their `role` is "data"."""

    def __init__(
        self,
        matrix: Any,
        names: Sequence[Any] | None = None,
        others: pd.DataFrame | None = None,
        role: Role = "partition",
    ) -> None:
        columns, roles = _table_of(others, role)
        column = self._describe(matrix, names, roles)
        self.table, self._locations = pa.table(columns | {column: _vectors(matrix)}), ()
        self.index = None if others is None else others.index
        if is_sparse(matrix):
            self.matrix_entries, self.may_be_dense = (
                max(matrix.nnz / max(matrix.shape[0], 1), 1.0),
                role == "data",
            )


def _lazy_chunks(column: str, request: Request, pair: Any) -> Iterator[Chunk]:
    block, others = pair
    table = pa.table(others | {column: _vectors(block)}).select(request.columns)
    return (table[rows] for rows in even_cuts(len(table), request.batch_rows))


class LazyMatrixSource(_Matrix):
    """A Dask array of sparse blocks, or one whose columns have names."""

    lazy = True
    description = "a Dask array"

    def __init__(
        self, array: Any, names: Sequence[Any] | None = None, others: pd.DataFrame | None = None
    ) -> None:
        from dask.array.utils import meta_from_array

        self._others, roles = _table_of(others, "partition")
        self._column = self._describe(array, names, roles)
        array = array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array
        self._array = DaskArraySource(array)
        block: Any = (
            self._array.array.blocks[0].compute()
            if is_sparse(meta_from_array(array))
            else np.zeros((1, array.shape[1]), array.dtype)
        )
        self._first = _vectors(block)[:1000]
        if is_sparse(block):
            self.matrix_entries, self.may_be_dense = (
                max(block.nnz / max(block.shape[0], 1), 1.0),
                False,
            )

    def type_of(self, column: str) -> pa.DataType:
        return self._first.type if column == self._column else self._others[column].type

    def peek(self, column: str) -> pa.ChunkedArray:
        values = self._first if column == self._column else self._others[column].drop_null()[:1000]
        return pa.chunked_array([values]) if isinstance(values, pa.Array) else values

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        from dask.task_spec import DataNode, List

        blocks, parts, start = self._array.blocks(replace(request, columns=()))[0], [], 0
        for part, n in zip(blocks.parts, blocks.most_rows, strict=True):
            rows, start = np.arange(start, start + (n or 0)), start + (n or 0)
            others = {
                name: self._others[name].take(rows)
                for name in request.columns
                if name != self._column
            }
            parts.append(List(part, DataNode(None, others)))
        return replace(blocks, parts=parts), partial(_lazy_chunks, self._column, request)

    def locations(self) -> Sequence[str]:
        return self._locations or self._array.locations()

    _locations: Sequence[str] = ()


def frame_source(frame: pd.DataFrame) -> Source:
    """A pandas frame. Many sparse columns become one matrix, since pandas slices them slowly."""
    is_zero = (
        [isinstance(t, pd.SparseDtype) and t.fill_value == 0 for t in frame.dtypes]
        if frame.shape[1] >= _MANY_SPARSE_COLUMNS
        else []
    )
    if sum(is_zero) < _MANY_SPARSE_COLUMNS:
        return FrameSource(frame)
    sparse = frame.loc[:, is_zero]
    return MatrixSource(
        sparse.sparse.to_coo(), sparse.columns, frame.loc[:, np.logical_not(is_zero)], "data"
    )


def anndata_source(data: Any) -> Source:
    """`X` has the features. The columns of `obs` can be kept, profiled or named as features."""
    matrix, obs = data.X, data.obs if isinstance(data.obs, pd.DataFrame) else data.obs.to_memory()
    if matrix is None:
        raise DataError("The AnnData has no X. Set it to the layer that you want.")
    if data.isbacked:
        return open_anndata(str(data.filename), data if data.is_view else None)
    kind = MatrixSource if is_sparse(matrix) or isinstance(matrix, np.ndarray) else LazyMatrixSource
    return kind(matrix, data.var_names, obs)


def open_anndata(path: str, view: Any = None) -> Source:
    """An h5ad file or a Zarr store, or a `view` of some of its rows and columns. `X` is read lazily."""
    try:
        from anndata.experimental import read_elem_lazy
        from anndata.io import read_elem
    except ImportError:
        raise ImportError(
            "Reading AnnData files needs the `anndata` extra: pip install '.[anndata]'."
        ) from None
    import h5py
    import zarr

    store = h5py.File(path, "r") if path.endswith(".h5ad") else zarr.open_group(path, mode="r")
    obs, names, array = (
        read_elem(store["obs"]),
        read_elem(store["var"]).index,
        read_elem_lazy(store["X"]),
    )
    if view is not None:
        array = array[obs.index.get_indexer(view.obs_names)][:, names.get_indexer(view.var_names)]
        obs, names = view.obs, view.var_names
    source = LazyMatrixSource(array, names, obs)
    source.description, source._locations = "an AnnData file", [path]
    return source
