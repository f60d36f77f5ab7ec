"""Judging drift by the size of a change, from tallies that any pass can make on its way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from dunsup.describe import as_html
from dunsup.errors import DunsupWarning, listed
from dunsup.kernels.jit import Array
from dunsup.monitoring.reference import Measure, Reference, with_missing
from dunsup.prepare.recipe import Cleaned, Recipe

#: The population stability index from which credit scoring speaks of a major shift.
LARGE_PSI = 0.2
#: The outlier score that 1% of the training rows pass, and the share of rows past it that is a change.
_OUTLYING_SCORE, _MANY_OUTLIERS = 0.99, 0.05
#: On top of those, a change must be larger than sampling would make it this seldom.
_CHANCE = 1e-4


class DriftWarning(DunsupWarning):
    """The rows differ from those that the model was fitted on."""


@dataclass(frozen=True)
class Drift:
    """How far some rows are from those that a model was fitted on.

    Attributes
    ----------
    drifted : bool
        Whether any change is large.
    by_feature : DataFrame, by source column, largest change first
        `psi` is the population stability index, with missing values and new levels as bins.
    by_cluster : DataFrame, by cluster
        `share` of the rows, and `training_share`. It is empty for a PCA.
    outlier_share : float
        Of rows with an outlier score over 0.99, which is 1% of the training rows.
    reasons : list of str
        The large changes, in words.
    """

    drifted: bool
    by_feature: pd.DataFrame
    by_cluster: pd.DataFrame
    outlier_share: float
    reasons: list[str]

    def __str__(self) -> str:
        if not self.drifted:
            return "The data is like that which the model was fitted on."
        return f"The data has drifted since the fit: {'; '.join(self.reasons)}. Check the units and the source, or refit."

    def __repr__(self) -> str:
        return f"Drift(drifted={self.drifted}, outlier_share={self.outlier_share:.3f}, reasons={self.reasons})"

    def _repr_html_(self) -> str:
        return as_html(
            f"{self} Outliers are {self.outlier_share:.1%} of the rows.",
            self.by_feature.round(3),
            self.by_cluster,
        )


@dataclass(frozen=True)
class Watch:
    """Tallies one step's cleaned rows: `least` of them, or one in `stride` if that is more."""

    reference: Reference
    recipe: Recipe
    has_inputs: bool  # whether these are the source's own columns
    oddness: Measure | None
    label: Measure | None
    k: int
    least: int
    stride: int

    def __call__(self, cleaned: Cleaned, length: int) -> tuple[Any, ...]:
        rows, n = cleaned.values, len(cleaned.values)
        if n > (size := max(self.least, n // self.stride)):
            rows = rows[np.sort(np.random.default_rng(n).integers(n, size=size))]
        weights, counts, sizes, outliers = (
            np.full(len(rows), n / max(len(rows), 1)),
            None,
            None,
            0.0,
        )
        if self.has_inputs:
            counts = self.reference.bins.histogram(self.recipe, rows, weights)
        if self.label and n:
            sizes = np.bincount(self.label(rows) + 1, weights, self.k + 1)[1:]
        if self.oddness and n:
            outliers = weights @ (self.reference.scores(self.oddness(rows)) > _OUTLYING_SCORE)
        return counts, cleaned.missing, sizes, outliers, np.array([length, n, len(rows)])


def _psi(before: Array, counts: Array, rows_before: int, rows: int) -> tuple[Array, Array]:
    """For each line: the index, and whether it is large beyond doubt. An empty bin gets half a row."""
    after, floor = (
        counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300),
        0.5 / min(rows_before, rows),
    )
    psi = ((after - before) * np.log(np.maximum(after, floor) / np.maximum(before, floor))).sum(
        axis=1
    )
    bins = np.count_nonzero(before + after, axis=1)
    return psi, psi > LARGE_PSI + chdtri(np.maximum(bins - 1, 1), _CHANCE / len(psi)) * (
        1 / rows_before + 1 / rows
    )


def judged(watches: Sequence[Watch | None], tallies: Sequence[Any], training_sizes: Array) -> Drift:
    """From the merged tallies of each step. `training_sizes` is empty for a PCA."""
    first, last = watches[0], watches[-1]
    assert first and last
    (counts, missing, *_, (length, _, seen)), (_, _, sizes, outliers, (_, usable, scored)) = (
        tallies[0],
        tallies[-1],
    )
    counts = with_missing(counts, first.recipe, np.zeros(0) if missing is None else missing, length)
    psi, is_large = _psi(first.reference.shares, counts, first.reference.rows, seen or length or 1)
    names = (
        [next(iter(first.recipe.vectors), "X")]
        if first.reference.bins.is_vector
        else list(first.recipe.inputs)
    )
    holes = counts[:, -1] / np.maximum(counts.sum(axis=1), 1e-300)
    table = {
        "psi": psi,
        "drifted": is_large,
        "missing": holes,
        "training_missing": first.reference.shares[:, -1],
    }
    by_feature = pd.DataFrame(table, pd.Index(names, name="column")).sort_values(
        "psi", ascending=False, kind="stable"
    )
    moved = [
        f"{name!r} (PSI {value:.2f})" for name, value in by_feature.psi[by_feature.drifted].items()
    ]
    reasons = [f"the distribution changed in {listed(moved, 5)}"] * bool(moved)
    before, sizes = (
        training_sizes / (training_sizes.sum() or 1),
        0 * training_sizes if sizes is None else sizes,
    )
    shares = {"share": sizes / (sizes.sum() or 1), "training_share": before}
    if (
        scored
        and len(before)
        and (found := _psi(before[None], sizes[None], last.reference.rows, scored))[1][0]
    ):
        reasons.append(f"the clusters' shares changed (PSI {found[0][0]:.2f})")
    share = float(outliers / max(usable, 1))
    if share > _MANY_OUTLIERS + chdtri(1, _CHANCE) * (1 / max(scored, 1) + 1 / last.reference.rows):
        reasons.append(f"{share:.0%} of the rows are outliers, where 1% were")
    return Drift(
        bool(reasons), by_feature, pd.DataFrame(shares).rename_axis("cluster"), share, reasons
    )
