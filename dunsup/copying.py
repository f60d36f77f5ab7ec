"""The warning for a clustering of mixed data that only repeats its categorical columns."""

from collections.abc import Callable

import numpy as np

from dunsup.errors import listed
from dunsup.kernels.groups import group_moments
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows
from dunsup.prepare.training import Training

#: The rows that are looked at, and the fewest that can tell.
_ROWS, _FEWEST_ROWS = 3000, 200
#: Clusters copy categories if those remove this share of the errors in guessing them, while the
#: clusters explain less than that share of the numbers' variance.
_PREDICTED, _EXPLAINED = 0.75, 0.25


def check_not_copying(training: Training, label: Callable[[Array], Array]) -> None:
    """Warn, judging by the fit's own sample."""
    recipe = training.recipe
    coded = [j for j, kind in enumerate(recipe.kinds) if kind == "category"]
    assert training.latest_sample
    rows = training.latest_sample.head(_ROWS).drawn.values
    if (
        len(coded) == len(recipe.inputs)
        or len(rows) < _FEWEST_ROWS
        or training.binding.encoder.is_sparse
    ):
        return
    labels, matrix = (
        label(rows).astype(np.int32) + 1,
        rows.csr if isinstance(rows, SparseRows) else rows,
    )
    own = [matrix[:, np.flatnonzero(recipe.origins == j)] for j in coded]
    codes = [
        part.argmax(axis=1) if j in recipe.one_hot else part[:, 0]
        for j, part in zip(coded, own, strict=True)
    ]
    cells = np.unique(np.nan_to_num(np.column_stack(codes), nan=-1), axis=0, return_inverse=True)[1]
    k = labels.max() + 1
    others = np.bincount(cells * k + labels, minlength=(cells.max() + 1) * k).reshape(-1, k)[cells]
    others[np.arange(len(labels)), labels] -= 1  # a row must not vouch for itself
    errors, blind = np.sum(others.argmax(axis=1) != labels), len(labels) - np.bincount(labels).max()
    numbers = matrix[:, np.flatnonzero(~np.isin(recipe.origins, coded))]
    numbers = numbers.toarray() if isinstance(rows, SparseRows) else numbers
    within = group_moments(numbers, np.ones(len(labels)), labels, k)[2].sum(axis=0)
    whole = group_moments(numbers, np.ones(len(labels)), 0 * labels, 1)[2, 0]
    explained = 1 - np.mean(within[whole > 0] / whole[whole > 0]) if whole.any() else 1.0
    if errors < (1 - _PREDICTED) * blind and explained < _EXPLAINED:
        training.warn(
            f"The clusters mostly copy the categories: {listed(repr(recipe.inputs[j]) for j in coded)} alone "
            f"predict {1 - errors / len(labels):.0%} of the labels, and the numbers hardly count. Try LatentClass, "
            "or FAMD before KMeans, which balance the two kinds of column."
        )
