"""What sets each cluster apart, as scores and in words."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from dunsup.describe import figure
from dunsup.evaluate.inspection import Inspection, in_units
from dunsup.evaluate.tallies import MOST_LISTED, level_hashes
from dunsup.kernels.jit import Array
from dunsup.kernels.ranks import mid_ranks

#: How far from the whole, in its standard deviations, a cluster must be for that to be mentioned.
_NOTABLE = 0.3
#: A median speaks for a cluster if it stands out this many times as far as the mean: a long tail
#: then hides the difference.
_UNDERSTATED = 1.5
#: Among many levels, one that less than this share of a cluster has does not describe it.
_LEAST_SHARE = 0.15
#: Two reasons that correlate this well say the same thing.
_TWINS = 0.9
#: The reasons that are given for a cluster, and those that are considered.
_REASONS, _CANDIDATES = 3, 24
#: The rows that ranks and correlations come from, and the steps in which ranks are told apart.
_EVEN_ROWS, _RANK_STEPS = 1000, 40
_TOP_TERMS = 10


class Contrasts(NamedTuple):
    """Each is (groups, numeric columns): the distance from the whole, in its standard deviations."""

    of_means: Array
    of_medians: Array  # by the median's rank among all rows, as a normal score
    by_median: Array  # whether the median says more

    @property
    def best(self) -> Array:
        """The one that says more."""
        return np.where(self.by_median, self.of_medians, self.of_means)


def _even_rows(found: Inspection, most: int) -> Array:
    """Sampled rows that stand for equal shares of the whole."""
    order = np.argsort(found.keys)
    reached, count = np.cumsum(found.weights[order]), min(most, len(order))
    return order[reached.searchsorted((np.arange(count) + 0.5) * (reached[-1] / count))]


def contrasts(found: Inspection) -> Contrasts:
    """How far each group's numbers are from those of all rows."""
    means, spreads, medians = found.moments.means(), found.moments.spreads()[-1], found.medians
    varying = spreads > 1e-14 * np.abs(means[-1])
    of_means = np.nan_to_num((means[:-1] - means[-1]) / np.where(varying, spreads, np.inf))
    ordered = np.sort(found.numbers[_even_rows(found, _EVEN_ROWS)], axis=0)
    places = (np.arange(_RANK_STEPS)[:, None] + 0.5) / _RANK_STEPS * np.isfinite(ordered).sum(0)
    steps = np.take_along_axis(ordered, places.astype(int), 0)
    balance = (medians[:-1, None] > steps).sum(axis=1) - (medians[:-1, None] < steps).sum(axis=1)
    of_medians = ndtri(0.5 + balance / (2 * _RANK_STEPS + 2))
    by_median = np.abs(of_medians) > np.maximum(_UNDERSTATED * np.abs(of_means), 2 * _NOTABLE)
    by_median[:, found.logged] = np.abs(of_medians[:, found.logged]) >= _NOTABLE
    return Contrasts(of_means, of_medians, by_median & (medians[:-1] != medians[-1]))


def level_contrasts(shares: Array) -> Array:
    """(groups, levels) from the shares (groups + 1, levels), as for a column of 0 and 1."""
    return np.asarray(
        (shares[:-1] - shares[-1]) / np.sqrt(shares[-1] * (1 - shares[-1]).clip(0) + 1e-12)
    )


def top_terms(found: Inspection) -> list[list[str]]:
    """For each group, the terms whose means most exceed the whole's. Then the whole's commonest."""
    if found.term_sums is None:
        return [[] for _ in range(len(found.sizes) + 1)]
    whole, terms = found.term_sums.sum(axis=0) / found.sizes.sum(), []
    for group, size in enumerate(found.sizes):
        own = found.term_sums[[group]]
        terms.append((own.indices, own.data / (size or 1) - whole[own.indices]))
    terms.append((used := np.flatnonzero(whole), whole[used]))
    return [
        [
            found.term_names[numbers[j]]
            for j in np.lexsort((numbers, -excess))[:_TOP_TERMS]
            if excess[j] > 0
        ]
        for numbers, excess in terms
    ]


#: A numeric column's number and -1, or a categorical column's number and that of a level.
_Reason = tuple[int, int]


def _twin_test(found: Inspection) -> Callable[[_Reason, _Reason], bool]:
    """Whether two reasons go together in all rows, by their values or by their ranks."""
    rows = _even_rows(found, _EVEN_ROWS)

    @cache
    def directions(j: int, level: int) -> Array:
        if level < 0:
            values = found.numbers[rows, j].astype(float)
            values[~np.isfinite(values)] = found.medians[-1, j]
        else:
            values = found.level_hashes[rows, j] == level_hashes(
                found.levels[j].levels[level : level + 1]
            )
        both = np.array([values, mid_ranks(values[:, None], np.ones(len(rows)))[:, 0]])
        both -= both.mean(axis=1, keepdims=True)
        return np.asarray(both / (np.linalg.norm(both, axis=1, keepdims=True) + 1e-300))

    return cache(lambda a, b: np.abs((directions(*a) * directions(*b)).sum(axis=1)).max() >= _TWINS)


def distinctions(found: Inspection, most: int | None = None) -> list[list[str]]:
    """For each group, or the first `most`, up to three phrases on what sets it apart, strongest first."""
    numeric, means, are_twins = contrasts(found), found.moments.means(), _twin_test(found)
    scores, levels = [np.abs(numeric.best)], [np.full(numeric.best.shape, -1)]
    for counted in found.levels:
        lifts = np.column_stack([np.zeros(len(found.sizes)), level_contrasts(counted.shares)])
        if len(counted.levels) > MOST_LISTED:
            lifts[:, 1:][counted.shares[:-1] < _LEAST_SHARE] = 0
        scores.append(lifts.max(axis=1, keepdims=True))
        levels.append(lifts.argmax(axis=1, keepdims=True) - 1)
    strengths, level_numbers = np.hstack(scores), np.hstack(levels).tolist()
    columns = [*range(len(found.numeric)), *range(len(found.categorical))]

    def phrase(group: int, j: int, level: int) -> str:
        if level >= 0:
            value, shares = found.levels[j].levels[level].as_py(), found.levels[j].shares[:, level]
            return f"{found.categorical[j].name} is {value} ({shares[group]:.0%} against {shares[-1]:.0%})"
        feature, by_median = found.numeric[j], numeric.by_median[group, j]
        averages = (found.medians if by_median else means)[[group, -1], j]
        words = ("late", "early") if pa.types.is_timestamp(feature.type) else ("high", "low")
        ours, whole = map(figure, in_units(averages, feature))
        kind = "median " if by_median else ""
        return (
            f"{words[int(averages[0] < averages[1])]} {feature.name} ({kind}{ours} against {whole})"
        )

    phrases = []
    strongest = np.argsort(-strengths.round(9), axis=1, kind="stable")[:most, :_CANDIDATES].tolist()
    for group, (order, terms) in enumerate(zip(strongest, top_terms(found), strict=False)):
        given: list[_Reason] = []
        for at in order:
            if strengths[group, at] < _NOTABLE or len(given) + bool(terms) == _REASONS:
                break
            reason = columns[at], level_numbers[group][at]
            if not any(are_twins(other, reason) for other in given):
                given.append(reason)
        own = [phrase(group, *reason) for reason in given]
        phrases.append([f"much of {', '.join(terms[:5])}"] * bool(terms) + own)
    return phrases
