"""The maximum-likelihood mean and covariance of rows with holes, by EM (Little and Rubin 2002)."""

from dataclasses import dataclass, replace

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.sampling import growing_sizes
from dunsup.engine.weighted_rows import Reduce
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.gaussian import MOMENTS, WEIGHT
from dunsup.kernels.incomplete import Packed, incomplete_sums, packed
from dunsup.kernels.jit import Array
from dunsup.prepare.moments import Moments
from dunsup.prepare.training import Training

#: A row with m holes costs m³.
MOST_FEATURES = 1000
#: EM starts on samples of these sizes, so that few passes over all rows are needed.
FIRST_ROWS, SAMPLE_ROWS = 10_000, 160_000
#: Added to the correlations' diagonal, since dummies and twin columns make them singular.
_RIDGE = 1e-9
#: EM stops when no standardised moment moves by this share of its sampling error, or by less while a
#: pass has under so many multiply-adds.
_SHARE_OF_ERROR, _CHEAP_PASS, _MOST_STEPS = 0.05, 1e8, 1000


def gaussian(mean: Array, covariance: Array) -> Packed:
    """For the E-step, whose space is the standardised one."""
    scale = reciprocal(np.sqrt(covariance.diagonal()))
    values, vectors = np.linalg.eigh(covariance * scale * scale[:, None] + np.diag(scale == 0))
    root, d = (vectors / np.sqrt(np.maximum(values, _RIDGE))).T, len(mean)
    return packed(
        np.zeros(d, int),
        np.array([mean, scale]),
        np.zeros(1),
        np.zeros((1, d)),
        np.abs(root[None]) if d == 1 else root[None],
        np.empty((1, 0)),
    )


@dataclass(frozen=True)
class _Expect:
    model: Packed

    def __call__(self, batch: Batch) -> Array:
        return incomplete_sums(batch.values, batch.weights, self.model, 1)[0]


def _iterated(
    reduce: Reduce, rows: int, mean: Array, covariance: Array
) -> tuple[Array, Array, bool]:
    d = len(mean)
    tol = _SHARE_OF_ERROR / rows**0.5 * min(1, max(rows * d * d / _CHEAP_PASS, 1e-2) ** 3)
    for _ in range(_MOST_STEPS):
        sums, spread = reduce(_Expect(gaussian(mean, covariance))), np.sqrt(covariance.diagonal())
        move, second = (
            sums[MOMENTS : MOMENTS + d] / sums[WEIGHT],
            sums[MOMENTS + d :].reshape(d, d) / sums[WEIGHT],
        )
        new, units = second - np.outer(move, move), np.outer(spread, spread)
        change = max(
            np.abs(move).max(), np.abs(new * (units > 0) - covariance * reciprocal(units)).max()
        )
        varies = new.diagonal() > _RIDGE  # in a sample, a rare level's dummy can be constant
        mean, covariance = mean + move * spread, new * units * np.outer(varies, varies)
        if change < tol:
            return mean, covariance, True
    return mean, covariance, False


def complete_moments(training: Training) -> tuple[Moments, Array, bool]:
    """The moments and the (d, d) covariance that complete rows would have, and whether EM converged."""
    seen, sample = training.moments, training.sample(SAMPLE_ROWS)
    mean, covariance, d = seen.mean, np.diag(seen.variance), len(seen.mean)
    first = min(FIRST_ROWS, sample.size)
    for size in (first, *growing_sizes(first, sample.size)):
        mean, covariance, converged = _iterated(
            sample.head(size).rows.threaded(20 * d * d).reduce, size, mean, covariance
        )
        if size < seen.rows:  # a column can be constant in a sample
            covariance = covariance + np.diag(
                seen.variance * (covariance.diagonal() < 1e-3 * seen.variance)
            )
    if not sample.complete:
        mean, covariance, converged = _iterated(
            lambda step: training.rows.reduce(step, "EM"), seen.rows, mean, covariance
        )
    return (
        replace(seen, mean=mean, squares=covariance.diagonal() * seen.weight, present=None),
        covariance,
        converged,
    )
