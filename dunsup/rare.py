"""Samples that never miss a small, distant group, by stratifying on a method's own metric.

A row's stratum is its nearest of a few reference rows, and how far beyond the usual it lies from
that. One pass keeps some rows of each small stratum. They replace whatever a sample drew from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.jit import Array, frozen
from dunsup.metric import FittedMetric
from dunsup.prepare.training import Training

#: Half the references are typical rows. The others are farthest-first, so no group hides a smaller one.
_REFERENCES, _PILOT_ROWS = 48, 4000
#: Rows are far from this multiple of the pilot's 99th percentile on, in bands that grow by this ratio.
_FAR, _BAND_RATIO, _BANDS = 1.2, 1.5, 32
#: A stratum is rare if a sample expects fewer rows of it than this, which it could miss once in 20,000.
_EXPECTED_ROWS = 10
#: No stratum is rare above this share of all rows, and rare rows take at most that share of a sample.
_MOST_SHARE, _MOST_OF_SAMPLE = 0.005, 0.25

#: From (n, d) rows and points to each row's nearest point, and how far it is.
Closest = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class _Strata:
    closest: Closest
    points: Array
    near: float

    def __call__(self, rows: Array) -> Array:
        nearest, gaps = self.closest(rows, self.points)
        strata, far = np.maximum(nearest, 0), np.flatnonzero(gaps > self.near)
        bands = (np.log(gaps[far]) - np.log(self.near)) / np.log(_BAND_RATIO) + 1
        strata[far] += _REFERENCES * np.minimum(bands, _BANDS - 1).astype(strata.dtype)
        return strata


@dataclass(frozen=True)
class _Kept:
    """The `quota` rows with the lowest keys in each small stratum, and every stratum's weight."""

    rows: WeightedRows
    strata: Array
    keys: Array
    totals: Array
    quota: int

    def merge(self, other: Self) -> "_Kept":
        strata, keys = np.append(self.strata, other.strata), np.append(self.keys, other.keys)
        both = _Kept(
            self.rows.beside(other.rows), strata, keys, self.totals + other.totals, self.quota
        )
        return both.among(both.ranks() < self.quota)

    def ranks(self) -> Array:
        """Each row's rank by key within its stratum."""
        order, ranks = np.lexsort((self.keys, self.strata)), np.empty(len(self.keys), np.intp)
        ranks[order] = np.arange(len(order)) - self.strata[order].searchsorted(self.strata[order])
        return ranks

    def among(self, is_chosen: Array) -> "_Kept":
        rows = np.flatnonzero(is_chosen)
        return replace(
            self, rows=self.rows.take(rows), strata=self.strata[rows], keys=self.keys[rows]
        )


def _keep(stratify: _Strata, is_small: Array, quota: int, seed: int, batch: Batch) -> _Kept | None:
    if not len(batch.values):
        return None
    strata = stratify(batch.values)
    rows = np.flatnonzero(is_small[strata])
    small = WeightedRows(batch.values[rows], batch.weights[rows], batch.places(rows))
    keys = batch.random(seed).exponential(size=len(rows)) / small.weights
    kept = _Kept(
        small, strata[rows], keys, np.bincount(strata, batch.given_weights, len(is_small)), quota
    )
    return kept.among(kept.ranks() < quota)


class RareRows:
    """Some rows of each rare stratum. `pilot` is a sample that stands for the data.

    They come from a pass over a `training`, or else from the pilot itself.
    """

    def __init__(
        self,
        fitted_metric: FittedMetric,
        pilot: WeightedRows,
        training: Training | None = None,
        quota: int = _EXPECTED_ROWS,
        closest: Closest | None = None,
    ) -> None:
        seed = training.seed if training else 0
        luck = np.random.default_rng([seed, 11]).exponential(size=len(pilot))
        some = pilot.take(np.argsort(luck / pilot.weights)[:_PILOT_ROWS])
        self._stratify = _strata_of(
            some.values, fitted_metric.points_of(some), closest or fitted_metric.closest
        )
        counts = np.bincount(self._stratify(some.values), minlength=_REFERENCES * _BANDS)
        is_small = (
            counts < 2 * _MOST_SHARE * len(some) + _EXPECTED_ROWS
        )  # the others need only counting
        summarise = partial(_keep, self._stratify, is_small, quota, seed + 11)
        kept = (
            training.rows.reduce(summarise, "Finding rare rows")
            if training
            else pilot.reduce(summarise)
        )
        places = kept.rows.positions
        positions = None if pilot.positions is None or training else pilot.positions[places]
        positions = training.passes.positions(places) if training else positions
        self._kept = replace(kept, rows=replace(kept.rows, positions=positions))
        self._shares = np.where(is_small, kept.totals / kept.totals.sum(), np.inf)

    def _for_size(self, size: int) -> _Kept:
        """The rows that a sample of this size needs. If they are too many, the farthest come first."""
        kept, limit = self._kept, min(_MOST_SHARE, self._kept.quota / size)
        kept = kept.among(self._shares[kept.strata] < limit)
        order = np.lexsort((self._shares[kept.strata], -(kept.strata // _REFERENCES), kept.ranks()))
        return kept.among(order.argsort() < int(_MOST_OF_SAMPLE * size))

    def into(self, sample: WeightedRows, size: int | None = None) -> WeightedRows:
        """The sample with its rare strata replaced, and with its own size and total weight.

        With a `size`, it gets the rare rows that a sample of that size would, and loses no others.
        """
        rare = self._for_size(size or len(sample))
        if not len(rare.keys):
            return sample
        bulk = np.flatnonzero(~np.isin(self._stratify(sample.values), rare.strata))
        if size is None:
            luck = np.random.default_rng(len(sample)).exponential(size=len(bulk))
            bulk = bulk[np.argsort(luck / sample.weights[bulk])[: len(sample) - len(rare.keys)]]
        total, strata = sample.weights.sum(), np.unique(rare.strata)
        own = np.bincount(rare.strata, rare.rows.weights)[rare.strata]
        weights = np.append(
            sample.weights[bulk] * ((1 - self._shares[strata].sum()) / sample.weights[bulk].sum()),
            rare.rows.weights / own * self._shares[rare.strata],
        )
        both = replace(sample.take(bulk).beside(rare.rows), weights=frozen(weights * total))
        return both if both.positions is None else both.take(both.positions.argsort())


def _strata_of(rows: Array, points: Array, closest: Closest) -> _Strata:
    """`rows` are in a random order."""
    chosen = list(range(min(_REFERENCES // 2, len(rows))))
    gaps = np.nan_to_num(closest(rows, points[chosen])[1])
    while len(chosen) < _REFERENCES and gaps.max() > 0:
        chosen.append(int(gaps.argmax()))
        gaps = np.fmin(gaps, closest(rows, points[chosen[-1:]])[1])
    return _Strata(closest, points[chosen], max(_FAR * float(np.quantile(gaps, 0.99)), 1e-300))
