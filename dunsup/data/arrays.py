"""NumPy and Dask arrays as sources."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from dunsup.data.conversion import native
from dunsup.data.graphs import graph_of, shuffles_in
from dunsup.data.lineage import files_read_by
from dunsup.data.source import Opener, Request, Role, Source, even_cuts
from dunsup.engine.graphs import Blocks
from dunsup.errors import DataError
from dunsup.kernels.jit import Array


def _chunks(columns: list[int] | None, batch_rows: int, block: Any) -> Iterator[Array]:
    if np.ma.isMaskedArray(block):
        block = np.ma.filled(block.astype(float), np.nan)
    for rows in even_cuts(len(block), batch_rows):
        yield np.asarray(block[rows] if columns is None else block[rows].take(columns, axis=1))


@lru_cache(maxsize=16)
def _layout(width: int, dtype: Any) -> tuple[dict[str, Role], tuple[str, ...], pa.DataType]:
    names = tuple(f"x{j}" for j in range(width))
    return dict.fromkeys(names, "data"), names, pa.from_numpy_dtype(dtype)


class ArraySource(Source):
    """A two-dimensional array in memory."""

    lazy = False
    named = False

    def __init__(self, array: Any) -> None:
        self.array = array
        self.signature = array.shape[1], array.dtype
        self.roles, self._names, self._type = _layout(*self.signature)

    def type_of(self, column: str) -> pa.DataType:
        return self._type

    def peek(self, column: str) -> pa.ChunkedArray:
        return pa.chunked_array([np.asarray(self.array[:100, int(column[1:])])])

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        n = len(self.array)
        parts = [self.array[rows] for rows in even_cuts(n, request.block_rows(n))]
        return Blocks(parts, [len(part) for part in parts], True, False), self.opener(request)

    def opener(self, request: Request) -> Opener:
        """The function that reads the chunks of one block."""
        whole = request.columns == self._names
        columns = None if whole else [int(name[1:]) for name in request.columns]
        return partial(_chunks, columns, request.batch_rows)


class DaskArraySource(ArraySource):
    """A Dask array. Its row chunks are the blocks."""

    lazy = True
    description = "a Dask array"

    def __init__(self, array: Any) -> None:
        if array.ndim != 2:
            raise DataError(
                f"Expected a 2D array, got {array.ndim}D. Reshape your data: array[:, None] "
                "makes one column."
            )
        if np.isnan(array.shape[1]):
            array = array.copy().compute_chunk_sizes()
        if array.dtype.kind not in "biuf":
            if array.dtype.kind != "O":
                raise DataError(f"The array holds {array.dtype}, and numbers are needed.")
            array = array.astype(float)
        array = array.astype(native(array.dtype))
        super().__init__(array.rechunk({1: -1}) if array.numblocks[1] > 1 else array)

    @property
    def collection(self) -> Any:
        return self.array

    def peek(self, column: str) -> pa.ChunkedArray:
        return pa.chunked_array([self.array.blocks[0].compute()[:100, int(column[1:])]])

    def blocks(self, request: Request) -> tuple[Blocks, Opener]:
        counts = [None if np.isnan(n) else int(n) for n in self.array.chunks[0]]
        graph, parts = graph_of(self.array)
        blocks = Blocks(
            parts, counts, None not in counts, True, graph, ordered=not shuffles_in(graph)
        )
        return blocks, self.opener(request)

    def locations(self) -> Sequence[str]:
        return files_read_by(self.array)
