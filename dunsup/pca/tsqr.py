"""Tall-skinny QR in one pass (Demmel, Grigori, Hoemmen and Langou 2012). O(n d²).

PCA needs only the R of the centred rows. A batch's Gram matrix gives it quickly, but squares
the condition number, so it is trusted only where that is small. Other batches, and the gaps
between the batches' means, are carried as factors and merged by QR.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh, lapack

from dunsup.engine.batch import Batch
from dunsup.kernels.jit import Array
from dunsup.kernels.scatter import centred_products, centred_rows
from dunsup.prepare.moments import Moments, moments

#: The least share of the largest singular value that a Gram matrix holds to eight digits.
_TRUSTED = 1e-4


def _triangle(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


@dataclass(frozen=True)
class Scatter:
    """Centred rows whose sum of outer products is `gram + factor.T @ factor`."""

    weight: float
    mean: Array  # (d,)
    gram: Array | None  # (d, d); a sum of well-conditioned Gram matrices is well conditioned
    remainder: Array  # (r, d)

    def merge(self, other: Self) -> "Scatter":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * np.sqrt(self.weight * (other.weight / weight))
        remainder = np.vstack([self.remainder, other.remainder, between])
        if len(remainder) > 3 * len(gap) + 32:
            remainder = _triangle(remainder)
        grams = [gram for gram in (self.gram, other.gram) if gram is not None]
        gram = grams[0] + grams[1] if len(grams) == 2 else next(iter(grams), None)
        return Scatter(weight, self.mean + gap * (other.weight / weight), gram, remainder)

    def root(self) -> Array:
        """A matrix with the same singular values and right vectors as the centred rows."""
        if self.gram is None:
            return self.remainder
        # A constant column has a row of zeros, which a pivot of 1 lets through the factorisation.
        diagonal = self.gram.diagonal()
        constant = 0.0 if diagonal.all() else np.diag(diagonal == 0)
        upper = np.linalg.cholesky(self.gram + constant).T - constant
        return np.vstack([upper, self.remainder]) if len(self.remainder) else upper


def scatter(batch: Batch, seen: Moments) -> Scatter | None:
    """Summarise one batch."""
    (n, d), rows, weights = batch.values.shape, batch.values, batch.given_weights
    if not seen.squares.max() < 1e300:  # the survey will refuse these values
        return None
    if n <= 2 * d:
        return Scatter(seen.weight, seen.mean, None, centred_rows(rows, weights, seen.mean))
    gram = centred_products(rows, weights, seen.mean)
    (varying,) = gram.diagonal().nonzero()
    lengths = np.sqrt(gram.diagonal()[varying])
    unit = (
        (gram if len(varying) == d else gram[np.ix_(varying, varying)]) / lengths / lengths[:, None]
    )
    if not len(varying) or _is_well_conditioned(unit):
        return Scatter(seen.weight, seen.mean, gram, np.empty((0, d)))
    centred = centred_rows(
        rows if len(varying) == d else rows[:, varying], weights, seen.mean[varying]
    )
    remainder = np.zeros((len(varying), d))
    remainder[:, varying] = _repaired_root(centred, lengths, unit) * lengths
    return Scatter(seen.weight, seen.mean, None, remainder)


def scatter_alone(batch: Batch) -> Scatter | None:
    """Summarise one batch, outside the survey pass."""
    seen = moments(batch)
    return None if seen is None else scatter(batch, seen)


def _is_well_conditioned(unit: Array) -> bool:
    """Cholesky can succeed and still be 1% wrong, so its success is not the test."""
    try:
        lower = np.linalg.cholesky(unit)
    except np.linalg.LinAlgError:
        return False
    # With a norm of 1, LAPACK estimates a lower bound on the smallest eigenvalue.
    return bool(lapack.dpocon(lower.T, 1.0)[0] > _TRUSTED**2)


def _repaired_root(centred: Array, lengths: Array, unit: Array) -> Array:
    """The root of `unit`, with its weak directions measured again from the rows themselves."""
    values, vectors = np.linalg.eigh(unit)
    weak = max(1, np.count_nonzero(values < _TRUSTED**2 * values[-1]))
    faint, strong, roots = vectors[:, :weak], vectors[:, weak:], np.sqrt(values[weak:])[:, None]
    scores = centred @ (faint / lengths[:, None])
    cross = strong.T @ (centred.T @ scores / lengths[:, None]) / roots
    rest, turn = np.linalg.eigh(scores.T @ scores - cross.T @ cross)
    tail = np.sqrt(np.maximum(rest, 0))[:, None] * (faint @ turn).T
    return np.vstack([roots * strong.T + cross @ faint.T, tail])


def decompose(root: Array, count: int) -> tuple[Array, Array]:
    """The first `count` singular values of `root`, and its (count, d) right vectors.

    Directions with no variance are arbitrary, so they are fixed by a rule that no chunking moves.
    """
    d = root.shape[1]
    if 32 <= d <= 2 * len(root) and count <= d // 2:
        # Many times quicker, and as good to twelve digits while the wanted values are not small.
        squares, axes = eigh(root.T @ root, subset_by_index=(d - count, d - 1), check_finite=False)
        if squares[0] > 1e-4 * squares[-1]:
            return np.sqrt(squares[::-1]), axes.T[::-1]
    if len(root) > 2 * d:
        root = _triangle(root)
    _, values, vectors = np.linalg.svd(root, full_matrices=False) if len(root) else (0, [0.0], root)
    values = np.asarray(values)
    rank = int(np.count_nonzero(values > 1e-14 * np.sqrt(d) * values[0]))
    if rank >= count:
        return values[:count], vectors[:count]
    filler = np.random.default_rng(0).normal(size=(count - rank, d))
    basis = np.linalg.qr(np.vstack([vectors[:rank], filler]).T)[0].T
    return np.append(values[:rank], np.zeros(count - rank)), np.vstack(
        [vectors[:rank], basis[rank:]]
    )
