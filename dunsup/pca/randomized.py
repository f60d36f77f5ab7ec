"""Randomized PCA for wide data, by block Krylov iteration (Musco and Musco 2015).

Each pass is one power iteration, O(n d b) for a block of b directions. All the blocks so far
are kept, which converges in far fewer passes than keeping only the last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.kernels.jit import Array

#: A component has converged when the part of its image outside the basis is this small a share.
_RESIDUAL = 1e-3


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


class Leading(NamedTuple):
    """The leading eigenpairs of a scatter matrix."""

    values: Array  # (k,)
    vectors: Array  # (k, d)
    converged: bool


def block_size(count: int, d: int) -> int:
    """Directions per pass for `count` components."""
    return min(d, (count + max(4, count // 5) + 7) // 8 * 8)


def leading(
    multiply: Callable[[Array], Array],
    d: int,
    enough: Callable[[Array], int],
    most_directions: int,
    random: np.random.Generator,
) -> Leading:
    """Iterate until the leading pairs converge, or the basis has `most_directions`.

    `multiply` takes (b, d) directions through the matrix. `enough` says from the eigenvalues so
    far how many components are wanted, which may be more than there are yet.
    """
    basis, images = np.empty((0, d)), np.empty((0, d))
    block = random.normal(size=(block_size(enough(np.empty(0)), d), d))
    while True:
        block = _orthogonal_to(basis, block[: d - len(basis)])
        basis, images = np.vstack([basis, block]), np.vstack([images, multiply(block)])
        small = images @ basis.T
        values, turn = np.linalg.eigh((small + small.T) / 2)
        values, turn = np.maximum(values[::-1], 0), turn[:, ::-1].T
        count = enough(values)
        width = min(len(values), max(count, len(block)))
        vectors = turn[:width] @ basis
        block = turn[:width] @ images - values[:width, None] * vectors
        residuals = np.linalg.norm(block[:count], axis=1)
        settled = (residuals <= _RESIDUAL * values[:count] + 1e-14 * values[0]).all()
        converged = len(basis) == d or (count <= len(values) and bool(settled))
        if converged or (len(basis) >= most_directions and count <= len(values)):
            return Leading(values[:count], vectors[:count], converged)
        # A residual of zero has no direction, so each gets a trace of a random one.
        block += 1e-20 * (values[0] or 1.0) * random.normal(size=block.shape)


def _orthogonal_to(basis: Array, block: Array) -> Array:
    for _ in range(2):  # once leaves rounding errors that grow from pass to pass
        block = np.linalg.qr((block - (block @ basis.T) @ basis).T)[0].T
    return block
