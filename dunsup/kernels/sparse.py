"""Sparse rows, with the few methods of an array that the engine needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dunsup.kernels.jit import Array, frozen, kernel
from dunsup.stored import stored


@stored("SparseRows", "starts", "columns", "data", "width")
@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows. Kernels trust that each row's columns rise, and lie within the width."""

    starts: Array  # (n + 1,) int64, from 0
    columns: Array  # (entries,) int32
    data: Array  # (entries,) float32 or float64
    width: int

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """From a SciPy matrix whose indices are in range, or the nonzeros of an array. Duplicates add."""
        if isinstance(matrix, cls):
            return matrix
        from scipy.sparse import csr_array

        matrix = csr_array(matrix)
        if not matrix.has_canonical_format:
            (matrix := matrix.copy()).sum_duplicates()
        starts, columns = np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32)
        return cls(starts, columns, matrix.data, matrix.shape[1])

    @classmethod
    def whole(cls, values: Array) -> "SparseRows":
        """With an entry for every value of an (n, d) array, zeros too."""
        n, d = values.shape
        return cls(
            np.arange(n + 1) * d, np.tile(np.arange(d, dtype=np.int32), n), values.ravel(), d
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: Any) -> "SparseRows":
        if isinstance(rows, slice) and rows.step is None:
            first, stop, _ = rows.indices(len(self))
            starts = self.starts[first : max(first, stop) + 1]
            own = slice(starts[0], starts[-1])
            return SparseRows(starts - starts[0], self.columns[own], self.data[own], self.width)
        rows = np.arange(len(self))[rows]
        counts = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], counts.cumsum()])
        entries = np.repeat(self.starts[rows] - starts[:-1], counts) + np.arange(starts[-1])
        return SparseRows(starts, self.columns[entries], self.data[entries], self.width)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, width)."""
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the entries."""
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        """Of all three arrays."""
        return self.starts.nbytes + self.columns.nbytes + self.data.nbytes

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """For a kernel."""
        return frozen(self.starts), frozen(self.columns), frozen(self.data)

    @property
    def row_numbers(self) -> Array:
        """(entries,)."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def csr(self) -> Any:
        """As SciPy's array."""
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32) if self.starts[-1] < 1 << 31 else self.starts
        return csr_array((self.data, self.columns, starts), self.shape)

    @cached_property
    def is_full(self) -> Array:
        """(width,) the columns that every row has. Only these can have a mean that dwarfs their spread."""
        is_full = np.zeros(self.width, bool)
        is_full[_full_columns(*self.arrays[:2])] = True
        return frozen(is_full)

    def astype(self, dtype: Any, copy: bool = False) -> "SparseRows":
        """With entries of another type."""
        return self.with_data(self.data.astype(dtype, copy=copy))

    def with_data(self, data: Array) -> "SparseRows":
        """With other values in the same places."""
        return replace(self, data=data)

    def row_sums(self, terms: Array) -> Array:
        """(n,) from a term for each entry."""
        return np.bincount(self.row_numbers, terms, len(self))

    def is_sound(self) -> bool:
        """Whether a kernel can trust it."""
        shapes: Any = (
            self.starts.ndim,
            self.columns.ndim,
            self.data.shape,
            self.starts.dtype,
            self.columns.dtype,
        )
        if shapes != (1, 1, self.columns.shape, np.int64, np.int32) or not len(self.starts):
            return False
        return bool(_is_sound(*self.arrays[:2], self.width))


def stacked(pieces: Sequence[SparseRows]) -> SparseRows:
    """The rows of each in turn."""
    offsets = np.cumsum([0, *(len(piece.data) for piece in pieces)])
    starts = np.concatenate(
        [[0], *(p.starts[1:] + at for p, at in zip(pieces, offsets, strict=False))]
    )
    columns, data = (
        np.concatenate([p.columns for p in pieces]),
        np.concatenate([p.data for p in pieces]),
    )
    return SparseRows(starts, columns, data, pieces[0].width)


def dense(rows: Any) -> Array:
    """A few rows of either kind, as an array."""
    return np.asarray(rows.csr.toarray() if isinstance(rows, SparseRows) else rows)


def expand_levels(rows: SparseRows, is_coded: Array, firsts: Array, width: int) -> SparseRows:
    """Column j moves to `firsts[j]`. If it `is_coded`, a 1 goes that many places further, or nowhere."""
    starts, columns, data = (
        np.zeros_like(rows.starts),
        np.empty_like(rows.columns),
        np.empty_like(rows.data),
    )
    _expand(*rows.arrays, is_coded, firsts, starts, columns, data)
    return SparseRows(starts, columns[: starts[-1]], data[: starts[-1]], width)


@kernel
def _expand(
    starts: Array,
    columns: Array,
    data: Array,
    is_coded: Array,
    firsts: Array,
    ends: Array,
    places: Array,
    values: Array,
) -> None:
    count = 0
    for i in range(len(starts) - 1):
        for e in range(starts[i], starts[i + 1]):
            j, x = np.uint64(columns[e]), data[e]
            if not is_coded[j]:
                places[count], values[count], count = firsts[j], x, count + 1
            elif x >= 0:
                places[count], values[count], count = firsts[j] + int(x), 1, count + 1
        ends[i + 1] = count


@kernel
def _is_sound(starts: Array, columns: Array, width: int) -> bool:
    if starts[0] != 0 or starts[-1] != len(columns):
        return False
    for i in range(len(starts) - 1):
        if not starts[i] <= starts[i + 1] <= len(columns):
            return False
        last, is_rising = -1, True
        for column in columns[starts[i] : starts[i + 1]]:
            is_rising, last = is_rising & (column > last), column
        if not is_rising or last >= width:
            return False
    return True


@kernel
def _full_columns(starts: Array, columns: Array) -> Array:
    full = columns[: starts[min(1, len(starts) - 1)]].copy()
    count = len(full)
    for i in range(1, len(starts) - 1):
        if not count:
            break
        kept, e = 0, starts[i]
        for f in range(count):
            while e < starts[i + 1] and columns[e] < full[f]:
                e += 1
            if e < starts[i + 1] and columns[e] == full[f]:
                full[kept], kept = full[f], kept + 1
        count = kept
    return full[:count]
