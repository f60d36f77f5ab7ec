"""A start that the user gives: memberships for every row, or means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from dunsup.engine.batch import Batch
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import DataError
from dunsup.kernels.gaussian import MOMENTS, WEIGHT
from dunsup.kernels.jit import Array
from dunsup.kernels.nearest import nearest
from dunsup.mixture.em import Space, sums_given
from dunsup.mixture.starts import Start, hard_start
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
        return sums_given(self.space.place(batch.values), shares, self.means, self.diagonal)


def given_start(
    init: Any, training: Training, points: WeightedRows, space: Space, diagonal: bool
) -> Start:
    """The start for an `init` of shape (rows, k) or (k, features)."""
    init, d, n = np.asarray(init, float), training.recipe.width, sum(training.passes.lengths)
    if (
        init.ndim == 2
        and len(init) == n
        and (init >= 0).all()
        and np.allclose(init.sum(axis=1), 1, atol=1e-3)
    ):
        means = np.zeros((init.shape[1], d))
        for _ in range(2):  # the first pass finds the means that the second is centred on
            summarise = _SumsGiven(init, training.passes.starts, space, means, diagonal)
            sums = training.rows.reduce(summarise, "Starting")
            means = means + sums[:, MOMENTS : MOMENTS + d] / np.maximum(sums[:, [WEIGHT]], 1e-300)
        return Start(summarise.means, sums)
    if init.ndim != 2 or init.shape[1] != d or len(init) >= n or not np.isfinite(init).all():
        raise DataError(
            f"init must be {n:,} rows of memberships that each sum to 1, or a mean of {d} "
            f"feature(s) for each component. Its shape is {init.shape}."
        )
    labels = nearest(points.values, training.recipe.from_original(init), training.recipe.factor)
    return hard_start(space.place(points.values), points.weights, labels, len(init), diagonal)
