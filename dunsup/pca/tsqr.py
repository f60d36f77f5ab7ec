"""Tall-skinny QR in one pass (Demmel, Grigori, Hoemmen and Langou 2012). O(n d²).

PCA needs only the R of the centred rows. `householder` finds a batch's by QR. `cholesky` takes it
from the Gram matrix, which is several times quicker but squares the condition number, so it is
trusted only where that is small. Other batches, and the gaps between the batches' means, are
carried as factors and merged by QR.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh, lapack

from dunsup.engine.batch import Batch
from dunsup.engine.merging import merge_means
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.kernels.scatter import centred_products, centred_rows
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_linear import sparse_products
from dunsup.prepare.moments import Moments, moments

#: The least share of the largest singular value that a Gram matrix holds to eight digits.
_TRUSTED = 1e-4
#: A slab of this many floats stays in the cache while it is factorised.
_SLAB_FLOATS = 1 << 14
#: A column is determined by others if they leave this share of its variance, as the last dummy is.
_SINGULAR = 1e-11


def _triangle(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


@dataclass(frozen=True)
class Scatter:
    """Centred rows whose sum of outer products is `gram + remainder.T @ remainder`."""

    weight: float
    mean: Array  # (d,)
    gram: Array | None  # (d, d); a sum of well-conditioned Gram matrices is well conditioned
    remainder: Array  # (r, d)
    may_be_singular: bool = False  # the Gram matrix of sparse rows is not checked

    def merge(self, other: Self) -> "Scatter":
        weight, mean, between = merge_means(self.weight, self.mean, other.weight, other.mean)
        remainder = np.vstack([self.remainder, other.remainder, between])
        if len(remainder) > 3 * len(mean) + 32:
            remainder = _triangle(remainder)
        grams = [gram for gram in (self.gram, other.gram) if gram is not None]
        gram = grams[0] + grams[1] if len(grams) == 2 else next(iter(grams), None)
        return Scatter(weight, mean, gram, remainder, self.may_be_singular)

    def root(self) -> Array:
        """A matrix with the same singular values and right vectors as the centred rows."""
        if self.gram is None:
            return self.remainder
        if self.may_be_singular:
            return _pivoted_root(self.gram + self.remainder.T @ self.remainder)
        # A constant column has a row of zeros, which a pivot of 1 lets through the factorisation.
        diagonal = self.gram.diagonal()
        constant = 0.0 if diagonal.all() else np.diag(diagonal == 0)
        upper = np.linalg.cholesky(self.gram + constant).T - constant
        return np.vstack([upper, self.remainder]) if len(self.remainder) else upper


def _pivoted_root(gram: Array) -> Array:
    """Cholesky's factor, without the directions that hold only rounding."""
    lengths = np.sqrt(gram.diagonal().clip(0))
    inverse = reciprocal(lengths)
    upper, pivots, rank, _ = lapack.dpstrf(gram * inverse * inverse[:, None], tol=_SINGULAR)
    return np.asarray(np.triu(upper[:rank])[:, np.argsort(pivots)] * lengths)


def householder(batch: Batch, seen: Moments) -> Scatter | None:
    """Summarise one batch by Householder's QR, a slab of rows at a time."""
    if not seen.squares.max() < 1e300:  # the survey will refuse these values
        return None
    rows = centred_rows(batch.values, batch.given_weights, seen.mean)
    d = rows.shape[1]
    slab = max(_SLAB_FLOATS // d, 8 * d)
    while (whole := len(rows) // slab * slab) > slab:
        triangles = _triangle(rows[:whole].reshape(-1, slab, d))
        rows = np.vstack([triangles.reshape(-1, d), rows[whole:]])
    return Scatter(seen.weight, seen.mean, None, _triangle(rows) if len(rows) > d else rows)


def cholesky(batch: Batch, seen: Moments) -> Scatter | None:
    """Summarise one batch by its Gram matrix, where that is accurate."""
    (n, d), rows, weights = batch.values.shape, batch.values, batch.given_weights
    if not seen.squares.max() < 1e300:  # the survey will refuse these values
        return None
    if isinstance(rows, SparseRows):
        gram = sparse_products(rows, batch.weights, seen.mean, seen.weight)
        return Scatter(seen.weight, seen.mean, gram, np.empty((0, d)), True)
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
    return None if seen is None else cholesky(batch, seen)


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


def decompose(root: Array, count: int, may_square: bool = True) -> tuple[Array, Array]:
    """The first `count` singular values of `root`, and its (count, d) right vectors.

    Directions with no variance are arbitrary, so they are fixed by a rule that no chunking moves.
    """
    d = root.shape[1]
    if may_square and 32 <= d <= 2 * len(root) and count <= d // 2:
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
