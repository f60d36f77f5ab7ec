"""Cross-validation of PCA by the eigenvector method (Bro, Kjeldahl, Smilde and Kiers 2008).

Holding out rows alone always favours more components. So each value of a held-out row is
predicted from the row's other values. That error is a function of each fold's scatter, so one
pass serves every fold and every number of components.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.merging import merge_all
from dunsup.kernels.jit import Array
from dunsup.pca.tsqr import Scatter, decompose
from dunsup.prepare.moments import Moments, moments

FOLDS = 7


def scatter_by_fold(
    scatter: Callable[[Batch, Moments], Scatter | None], seed: int, batch: Batch, _: object
) -> tuple[Scatter | None, ...]:
    """Deal a batch's rows out at random, and summarise each fold's."""
    random, weights = batch.random(seed), batch.given_weights
    dealt = random.permutation(len(batch.values))
    folds = (np.sort(dealt[fold::FOLDS]) for fold in random.permutation(FOLDS))
    batches = (Batch(batch.values[r], None if weights is None else weights[r]) for r in folds)
    return tuple(scatter(each, seen) if (seen := moments(each)) else None for each in batches)


def held_out_errors(folds: Sequence[Scatter | None], factor: Array) -> Array:
    """The sum of squared errors with 0, 1, ... components, as far as every fold can go."""
    found, present = [], [fold for fold in folds if fold is not None]
    for test in present:
        train = merge_all(*(fold for fold in present if fold is not test))
        values, vectors = decompose(train.root() * factor, len(factor))
        residual = (
            np.vstack([test.root(), np.sqrt(test.weight) * (test.mean - train.mean)]) * factor
        )
        left, errors = np.ones(len(factor)), [np.sum(residual**2)]
        for vector in vectors[: min(np.count_nonzero(values), np.count_nonzero(factor) - 1)]:
            residual -= np.outer(residual @ vector, vector)
            left -= vector**2  # leaving a value out of the fit divides its residual by this
            errors.append(np.einsum("ij,ij->j", residual, residual) @ np.maximum(left, 1e-9) ** -2)
        found.append(errors)
    return np.array([sum(errors) for errors in zip(*found, strict=False)])
