"""A start that the user gives: memberships for every row, or means."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from dunsup.engine.batch import Batch
from dunsup.errors import DataError
from dunsup.kernels.gaussian import MOMENTS, WEIGHT
from dunsup.kernels.jit import Array
from dunsup.kernels.nearest import nearest
from dunsup.mixture.em import Space, sums_given
from dunsup.mixture.starts import Start
from dunsup.prepare.training import Training


@dataclass(frozen=True)
class _SumsGiven:
    memberships: Array  # (rows of the whole input, k)
    starts: Array
    space: Space
    means: Array
    diagonal: bool

    def __call__(self, batch: Batch) -> Array:
        rows = self.starts[batch.block] + batch.offsets(np.arange(len(batch.values)))
        shares = csc_array(self.memberships[rows] * batch.weights[:, None])
        sums = sums_given(self.space.place(batch.values), shares, self.means, self.diagonal)
        return np.hstack([sums, (shares.T @ self.space.dummies(batch.values)).toarray()])


def _sums_about(space: Space, means: Array, diagonal: bool, batch: Batch) -> Array:
    """Each row belongs to its nearest mean."""
    rows = space.place(batch.values)
    cells = np.arange(len(rows)), nearest(rows, means, np.ones(means.shape[1]))
    return sums_given(
        rows, csc_array((batch.weights, cells), (len(rows), len(means))), means, diagonal
    )


def given_start(init: Any, training: Training, space: Space, diagonal: bool) -> Start:
    """The start for an `init` of shape (rows, k) or (k, features)."""
    init, d, n = np.asarray(init, float), training.recipe.width, sum(training.passes.lengths)
    if (
        init.ndim == 2
        and len(init) == n
        and (init >= 0).all()
        and np.allclose(init.sum(axis=1), 1, atol=1e-3)
    ):
        d = space.guards.shape[-1]
        means = np.zeros((init.shape[1], d))
        for _ in range(2):  # the first pass finds the means that the second is centred on
            summarise = _SumsGiven(init, training.passes.starts, space, means, diagonal)
            sums = training.rows.reduce(summarise, "Starting")
            means = means + sums[:, MOMENTS : MOMENTS + d] / np.maximum(sums[:, [WEIGHT]], 1e-300)
        return Start(summarise.means, sums)
    if (
        space.level_count
        or init.ndim != 2
        or init.shape[1] != d
        or len(init) >= n
        or not np.isfinite(init).all()
    ):
        raise DataError(
            f"init must be {n:,} rows of memberships that each sum to 1, or a mean of {d} "
            f"numeric feature(s) for each component. Its shape is {init.shape}."
        )
    means = space.place(training.recipe.from_original(init))
    return Start(
        means, training.rows.reduce(partial(_sums_about, space, means, diagonal), "Starting")
    )
