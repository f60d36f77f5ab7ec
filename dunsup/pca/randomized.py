"""Randomized PCA for wide data, by block Krylov iteration (Musco and Musco 2015).

Each pass is one power iteration, O(n d b) for a block of b directions. All the blocks so far
are kept, as in block Lanczos, which converges in far fewer passes than keeping only the last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dunsup.engine.batch import Batch
from dunsup.engine.blas import serial_blas
from dunsup.engine.resources import memory_limit
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import pooled
from dunsup.kernels.sparse_linear import sparse_power

#: A component has converged when the part of its image outside the basis is this small a share.
_RESIDUAL = 1e-3
#: The basis takes this share of the memory, or this many bytes, and then restarts from its best directions.
_BASIS_SHARE, _BASIS_BYTES = 0.25, 320 << 20
#: Cholesky's factor orthonormalises a block whose condition number is under this, or at once under its root.
_WELL_CONDITIONED = 1e5


@dataclass(frozen=True)
class PowerStep:
    """Multiplies directions by the scatter matrix of the centred rows."""

    mean: Array  # (d,)
    directions: Array  # (b, d)
    centre_first: bool  # False saves a copy where the mean is too small to cost precision

    def __call__(self, batch: Batch) -> Array:
        rows, dtype = batch.values, batch.values.dtype
        mean = self.mean
        if self.centre_first:
            rows, mean = rows - mean.astype(dtype), mean - mean.astype(dtype)
        scores = rows @ self.directions.T.astype(dtype) - (self.directions @ mean).astype(dtype)
        if batch.given_weights is not None:
            scores *= batch.given_weights[:, None]
        return np.asarray(scores.T @ rows - np.outer(scores.sum(axis=0, dtype=float), mean))


@dataclass(frozen=True)
class SparsePowerStep:
    """The same for sparse rows, with a line of the table for each column that varies, and one for the rest."""

    mean: Array  # (d,)
    lines: Array  # (d,)
    table: Array

    def __call__(self, batch: Batch) -> Array:
        return sparse_power(batch.values, batch.weights, self.mean, self.lines, self.table)


class Leading(NamedTuple):
    """The leading eigenpairs of a scatter matrix."""

    values: Array  # (k,)
    vectors: Array  # (k, d)
    converged: bool


def block_size(count: int, d: int, multiple: int = 8) -> int:
    """Directions per pass for `count` components."""
    return min(d, -(-(count + max(4, count // 5)) // multiple) * multiple)


def leading(
    multiply: Callable[[Array], Array],
    start: Array,
    enough: Callable[[Array], int],
    most_directions: int,
    random: np.random.Generator,
    least_gain: float = 0.0,
) -> Leading:
    """Iterate from the (b, d) `start` until the leading pairs converge, or `most_directions` are spent.

    `multiply` takes directions through the matrix. `enough` says from the eigenvalues so far how
    many components are wanted, which may be more than there are yet. A pass that adds under
    `least_gain` of their variance also counts as convergence.
    """
    d, block, spent, kept = start.shape[1], start, 0, 0.0
    room = int(
        min(_BASIS_SHARE * memory_limit(), max(_BASIS_BYTES, 32 * start.nbytes // 8)) / 8 / d
    )
    blocks, small = list[Array](), np.empty((0, 0))
    while True:
        with serial_blas.lifted(d):
            blocks.append(block := _orthonormal(block[: d - len(small)], blocks))
        image, spent = multiply(block), spent + len(block)
        with serial_blas.lifted(d):
            column = _projected_out(image, blocks)
            small = np.block([[small, column[:, : len(small)].T], [column]])
            values, turn = np.linalg.eigh(small)
            values, turn = np.maximum(values[::-1], 0), turn[:, ::-1].T
            count, last = enough(values), turn[:, -len(block) :]
            residuals = np.sqrt(
                np.abs((last[:count] @ (image @ image.T) * last[:count]).sum(axis=1))
            )
            settled = (residuals <= _RESIDUAL * values[:count] + 1e-14 * values[0]).all()
            gain, kept = values[:count].sum() - kept, values[:count].sum()
            converged = len(small) == d or (
                count <= len(values) and bool(settled or gain < least_gain * kept)
            )
            if converged or (spent >= most_directions and count <= len(values)):
                return Leading(values[:count], _combined(turn[:count], blocks), converged)
            width = max(len(block), min(count, 2 * len(block)))
            if len(small) + width > max(room, 2 * count + 2 * width):
                blocks, small = (
                    [_combined(turn[: count + width], blocks)],
                    np.diag(values[: count + width]),
                )
        # A residual of zero has no direction, so it gets a random one.
        is_empty = np.einsum("ij,ij->i", image, image) <= (1e-15 * values[0]) ** 2
        image[is_empty] = random.normal(size=(np.count_nonzero(is_empty), d))
        block = (
            np.vstack([image, random.normal(size=(width - len(image), d))])
            if width > len(image)
            else image
        )


def _combined(weights: Array, blocks: list[Array]) -> Array:
    parts = np.split(weights, np.cumsum([len(block) for block in blocks[:-1]]), axis=1)
    return np.asarray(sum(part @ block for part, block in zip(parts, blocks, strict=True)))


def _projected_out(rows: Array, blocks: list[Array]) -> Array:
    """Take out of `rows`, in place, their parts along the blocks, and return those. The last are the largest."""
    parts, along = [np.empty((len(rows), 0))], pooled(rows.shape)
    for block in reversed(blocks):
        parts.append(rows @ block.T)
        rows -= np.matmul(parts[-1], block, out=along)
    return np.hstack(parts[::-1])


def _orthonormal(rows: Array, blocks: list[Array]) -> Array:
    """Rows that span the same, beside the blocks."""
    for _ in range(3):
        before = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        _projected_out(rows, blocks)
        lower, failed = lapack.dpotrf(
            rows @ rows.T / np.outer(before, before), lower=True, clean=True
        )
        if not failed and np.abs(inverse := np.linalg.inv(lower)).max() < _WELL_CONDITIONED:
            rows = np.matmul(inverse / before, rows, out=pooled(rows.shape))
            if np.abs(inverse).max() < _WELL_CONDITIONED**0.5:
                break
        else:
            rows = np.ascontiguousarray(np.linalg.qr(rows.T)[0].T)
    return rows
