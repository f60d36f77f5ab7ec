"""Centres that are prepared once, for many searches."""

import threading
from typing import Any, NamedTuple

import numpy as np

from dunsup.kernels.cells import Cells, own_squares, search
from dunsup.kernels.codes import ERROR, PANEL, coded, in_panels
from dunsup.kernels.emit import BYTE_PRODUCTS
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.nearest import nearest, nearest_squares, nearest_sums
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_distances import SparseCenters
from dunsup.kernels.tiles import padded
from dunsup.kernels.touched import touched_sums

#: Coding a row costs as much as this many centres do, and finding its cells this many multiply-adds.
_CODING_COST, _CELL_COST = 128, 32_768
#: In float32 an exact search gains only by skipping cells, which needs this many centres.
_MANY_FLOATS = 4096
#: With fewer features, bytes save little, and are too coarse.
_WIDE = 32
#: Bytes' int32 sums could overflow past this many features.
_MOST_BYTES = 30_000
#: Bytes serve while their error is under this share of the gap between neighbouring centres.
_BYTE_ERROR = 0.08
#: A cell has this many times the root of k centres, which balances finding cells and searching them.
_CELL_SIZE = 1.5
#: Up to this many centres in bytes, cells would cost more than they save an exact and a quick search.
_ONE_CELL, _ONE_QUICK_CELL = 4096, 600
#: Cells need only be compact: a few of Lloyd's steps, on this many centres for each.
_CELL_STEPS, _CENTERS_PER_CELL = 5, 64
#: The codes of the rows that are searched together stay in the CPU's second cache.
_CHUNK_BYTES, _LEAST_CHUNK, _MOST_CHUNK = 1 << 19, 512, 4096
_building = threading.Lock()


def is_worth_indexing(k: int, d: int) -> bool:
    """Whether an index is quicker than `nearest` for k centres of d features."""
    return (k - _CODING_COST) * max(d, 8) >= _CELL_COST


def cells_of(centers: Array, factor: Array, size: float) -> tuple[Array, Array]:
    """The middles of compact cells of about `size` centres, and the (k,) cell of each centre."""
    count = max(1, round(len(centers) / size))
    order = np.random.default_rng(0).permutation(len(centers))
    some, middles = centers[order[: _CENTERS_PER_CELL * count]], centers[order[:count]]
    for _ in range(_CELL_STEPS if count > 1 else 1):
        _, sums = nearest_sums(some, np.ones(len(some)), middles, factor)
        middles = middles + sums[:, :-2] / np.maximum(sums[:, -1:], 1)
    used, cells = np.unique(nearest(centers, middles, factor), return_inverse=True)
    return middles[used], cells


def _places(cells: Array) -> tuple[Array, Array]:
    """The centre at each place, or -1, with each cell in whole panels; and the cells' first panels."""
    sizes, order = np.bincount(cells), np.argsort(cells, kind="stable")
    starts = np.cumsum([0, *-(-sizes // PANEL)])
    center_at = np.full(starts[-1] * PANEL, -1, np.int32)
    shifts = starts[:-1] * PANEL - (sizes.cumsum() - sizes)
    center_at[np.arange(len(cells)) + shifts[cells[order]]] = order
    return center_at, starts


class _Built(NamedTuple):
    origin: Array
    shrink: Array
    dtype: Any
    cells: Cells


def _build(centers: Array, factor: Array, quick: bool) -> _Built:
    (k, d), step = centers.shape, len(centers) // 1000 + 1
    origin = np.median(centers[::step], axis=0)  # a distant centre must not blur the others' codes
    reach = (np.maximum(centers.max(axis=0) - origin, origin - centers.min(axis=0)) * factor).max()
    reach = max(reach, 1e-150)
    frame = frozen(padded(origin)), frozen(padded(factor / reach))
    dtype: Any = np.float32
    if BYTE_PRODUCTS and _WIDE <= d <= _MOST_BYTES:
        is_probe = np.arange(k) % (k // 32 + 2) == 0
        gaps = np.sqrt(nearest_squares(centers[is_probe], centers[~is_probe], factor)[1]) / reach
        errors = coded(centers[is_probe], *frame, np.int8).facts[:, ERROR]
        dtype = np.int8 if np.median(errors - _BYTE_ERROR * gaps) < 0 else dtype
    is_one_cell = dtype == np.int8 and k <= (_ONE_QUICK_CELL if quick else _ONE_CELL)
    size = k if is_one_cell else _CELL_SIZE * k**0.5
    middles, cells = cells_of(centers, factor, size)
    (center_at, starts), (middle_at, _) = _places(cells), _places(np.zeros(len(middles), np.intp))
    coded_middles, squares = coded(middles, *frame, dtype), np.empty(k)
    own_squares(centers, cells.astype(np.int32), frozen(middles), frozen(padded(factor)), squares)
    radii = np.zeros(len(middle_at), np.float32)
    np.maximum.at(radii, cells, np.sqrt(squares) / reach + coded_middles.facts[cells, ERROR])
    panels = in_panels(coded(centers, *frame, dtype), center_at, d)
    return _Built(
        *frame,
        dtype,
        Cells(panels, center_at, starts, in_panels(coded_middles, middle_at, d), radii),
    )


def quick_probes(k: int) -> int:
    """The cells that a quick search visits: with embeddings, it then finds 85% to 90% of the labels."""
    return int(np.clip(k**0.5 / 8, 4, 16))


def quick_share(k: int) -> float:
    """The time of a quick search, as a share of an exact one's where that can skip no cell."""
    return min(
        1.0, (4 * _CODING_COST + quick_probes(k) * _CELL_SIZE * k**0.5) / (k + 2 * _CODING_COST)
    )


class CenterIndex:
    """Finds the nearest of (k, d) centres, as `nearest` does. It is built by the first process to use it."""

    def __init__(self, centers: Array, factor: Array) -> None:
        self.centers, self.factor = frozen(np.asarray(centers, float)), frozen(factor)
        self._is_plain = not is_worth_indexing(*centers.shape)
        self._built: dict[bool, _Built] = {}
        self._sparse: SparseCenters | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CenterIndex, (self.centers, self.factor)  # the codes suit only this kind of CPU

    @property
    def for_sparse(self) -> SparseCenters:
        """The same centres, for sparse rows."""
        with _building:
            self._sparse = self._sparse or SparseCenters(self.centers, self.factor)
        return self._sparse

    def labels(self, rows: Any, quick: bool = False) -> Array:
        """(n,) exactly, or if `quick`, the nearest in a few cells."""
        if isinstance(rows, SparseRows):
            return self.for_sparse.squares(rows)[0]
        if self._is_plain:
            return nearest(rows, self.centers, self.factor)
        with _building:
            if quick not in self._built:
                self._built[quick] = _build(self.centers, self.factor, quick)
        origin, shrink, dtype, cells = self._built[quick]
        if dtype == np.float32 and not quick and len(self.centers) < _MANY_FLOATS:
            return nearest(rows, self.centers, self.factor)
        factor = frozen(padded(self.factor))
        probes = quick_probes(len(self.centers)) if quick else 0
        labels, fitting = (
            np.empty(len(rows), np.int32),
            _CHUNK_BYTES // (len(origin) * dtype().itemsize),
        )
        step = min(max(fitting, _LEAST_CHUNK, 2 * len(cells.starts)), _MOST_CHUNK)
        for first in range(0, len(rows), step):
            chunk = frozen(rows[first : first + step])
            found = labels[first : first + step]
            search(
                chunk,
                coded(chunk, origin, shrink, dtype),
                self.centers,
                factor,
                cells,
                probes,
                found,
            )
        return labels

    def squares(self, rows: Any, quick: bool = False) -> tuple[Array, Array]:
        """(n,) labels, and (n,) squared distances to those centres."""
        if isinstance(rows, SparseRows):
            return self.for_sparse.squares(rows)
        if self._is_plain:
            return nearest_squares(rows, self.centers, self.factor)
        labels, squares = self.labels(rows, quick), np.empty(len(rows))
        own_squares(frozen(rows), labels, self.centers, frozen(padded(self.factor)), squares)
        return labels, squares

    def sums(self, rows: Any, weights: Array, quick: bool = False) -> tuple[Array, Any]:
        """(n,) labels, and sums that merge, and as an array are those of `nearest_sums`."""
        if isinstance(rows, SparseRows):
            return self.for_sparse.sums(rows, weights)
        if self._is_plain:
            return nearest_sums(rows, weights, self.centers, self.factor)
        labels = self.labels(rows, quick)
        return labels, touched_sums(rows, weights, labels, self.centers, self.factor)
