"""`profile`: what each cluster is like, in the columns' own units."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.inputs import as_source
from dunsup.data.select import FeatureColumn
from dunsup.describe import figure
from dunsup.engine.threads import in_slabs
from dunsup.evaluate.inspection import Inspection, inspect, require_clusterer
from dunsup.evaluate.labellings import is_model
from dunsup.kernels.jit import Array
from dunsup.kernels.ranks import quantiles
from dunsup.steps import own_part

#: How far from the whole, in its standard deviations, a cluster must be for that to be mentioned.
_NOTABLE = 0.3
_TOP_TERMS = 10
_MEDIAN_FLOATS = 1 << 21
_MOST_SECONDS = 9e12  # that pandas can hold as a time


def in_units(seconds: Array, feature: FeatureColumn, spread: bool = False) -> Any:
    """Numbers as they are, and times as times."""
    if feature.kind != "time":
        return seconds
    seconds = np.where(np.abs(seconds) < _MOST_SECONDS, seconds, np.nan)
    ticks = np.where(np.isnan(seconds), np.iinfo(np.int64).min, np.round(seconds)).astype(np.int64)
    if spread or pa.types.is_duration(feature.type) or pa.types.is_time(feature.type):
        return pd.to_timedelta(ticks.view("m8[s]"))
    zone = getattr(feature.type, "tz", None)
    moments = pd.to_datetime(ticks.view("M8[s]"), utc=bool(zone))
    return moments.tz_convert(zone) if zone else moments


def means_and_spreads(found: Inspection) -> tuple[Array, Array]:
    """Each (groups + 1, numeric columns), where the last row is the whole."""
    moments = found.moments.with_whole
    with np.errstate(divide="ignore", invalid="ignore"):
        variances = np.where(moments.weight > 1, moments.squares / (moments.weight - 1), np.nan)
    return np.where(moments.weight > 0, moments.mean, np.nan), np.sqrt(variances)


def contrasts(found: Inspection) -> Array:
    """(groups, numeric columns) each mean's distance from the whole's, in standard deviations."""
    means, spreads = means_and_spreads(found)
    varying = spreads[-1] > 1e-14 * np.abs(means[-1])
    return np.nan_to_num((means[:-1] - means[-1]) / np.where(varying, spreads[-1], np.inf))


def _shares(found: Inspection, j: int) -> Array:
    """(groups + 1, levels) for one categorical column."""
    counts, totals = found.levels[j].counts, found.levels[j].totals
    return (
        np.vstack([counts, counts.sum(axis=0)])
        / np.maximum(np.append(totals, totals.sum()), 1e-300)[:, None]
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


def distinctions(found: Inspection) -> list[list[str]]:
    """For each group, up to three phrases on what sets it apart, strongest first."""
    phrases: list[list[tuple[float, str]]] = [[] for _ in found.sizes]
    for own_phrases, terms in zip(phrases, top_terms(found), strict=False):
        own_phrases += [(np.inf, f"much of {', '.join(terms[:5])}")] * bool(terms)
    means, scores = means_and_spreads(found)[0], contrasts(found)
    strongest = np.argsort(-np.abs(scores), axis=1)[:, :3]
    for group, own in enumerate(scores.tolist()):
        for j in (j for j in strongest[group].tolist() if abs(own[j]) >= _NOTABLE):
            feature = found.numeric[j]
            words = ("late", "early") if pa.types.is_timestamp(feature.type) else ("high", "low")
            ours, whole = map(figure, in_units(np.array([means[group, j], means[-1, j]]), feature))
            text = f"{words[own[j] < 0]} {feature.name} ({ours} against {whole})"
            phrases[group].append((abs(own[j]), text))
    for j, feature in enumerate(found.categorical):
        shares = _shares(found, j)
        lifts = (shares[:-1] - shares[-1]) / np.sqrt(shares[-1] * (1 - shares[-1]).clip(0) + 1e-12)
        lifts[shares[:-1] < 0.15] = 0  # a level that few of the cluster have does not describe it
        for group, level in enumerate(lifts.argmax(axis=1) if lifts.size else ()):
            value = found.levels[j].levels[level].as_py()
            text = f"{feature.name} is {value} ({shares[group, level]:.0%} against {shares[-1, level]:.0%})"
            phrases[group].append((lifts[group, level], text))
    return [
        [text for score, text in sorted(own, reverse=True)[:3] if score >= _NOTABLE]
        for own in phrases
    ]


def _medians(found: Inspection) -> Array:
    """(groups + 1, numeric columns), from the sample."""
    (m, d), weights, count = found.numbers.shape, found.weights, len(found.sizes)

    def of(columns: slice) -> Array:
        return quantiles(found.numbers[:, columns], weights, [0.5], found.groups, count)[0]

    slab = min(16, (d + 1) // 2) if m > 2000 else d
    return np.hstack(in_slabs(of, d, 50 * m, slab)) if d else np.empty((count + 1, 0))


def profile_of(found: Inspection) -> pd.DataFrame:
    """The table for an inspection."""
    sizes, clusters = np.append(found.sizes, found.sizes.sum()), len(found.sizes) - 1
    unassigned = [0] if found.counts[0] else []
    shown = np.array([*range(1, clusters + 1), *unassigned, clusters + 1])
    phrases = [*map("; ".join, distinctions(found)), ""]
    table: dict[str, Any] = {
        "size": sizes[shown].astype(np.int64 if (found.sizes == found.counts).all() else float),
        "share": sizes[shown] / sizes[-1],
        "distinguished_by": [phrases[group] for group in shown],
    }
    if len(found.cluster_names):
        table = {
            "cluster_name": [[None, *found.cluster_names, None][group] for group in shown]
        } | table
    if found.term_sums is not None:
        terms = top_terms(found)
        table["top_terms"] = [", ".join(terms[group]) for group in shown]
    means, spreads, medians = (a[shown].T for a in (*means_and_spreads(found), _medians(found)))
    for j, feature in enumerate(found.numeric):
        table[f"{feature.name}_mean"] = in_units(means[j], feature)
        table[f"{feature.name}_median"] = in_units(medians[j], feature)
        table[f"{feature.name}_std"] = in_units(spreads[j], feature, spread=True)
    for j, feature in enumerate(found.categorical):
        shares = np.column_stack([np.zeros(len(sizes)), _shares(found, j)])[shown]
        levels = [None, *found.levels[j].levels.to_pylist()]
        table[f"{feature.name}_top"] = [levels[level] for level in shares.argmax(axis=1)]
        table[f"{feature.name}_top_share"] = shares.max(axis=1)
    is_short = np.bincount(found.groups, minlength=clusters + 1) < found.counts
    table["medians_from_sample"] = np.append(is_short, is_short.any())[shown]
    labels = [*(shown[:-1] - 1).tolist(), "all"]
    return pd.DataFrame(table, pd.Index(labels, object, name="cluster"))


def profile(model: Any, data: Any, columns: Any = None, sample_weight: Any = None) -> pd.DataFrame:
    """Describe each cluster, and the whole, in one pass.

    Parameters
    ----------
    model : fitted clusterer or a Pipeline that ends in one; or labels, as an array or a column's name
    data : any input
    columns : names or globs, optional
        Features or not. By default, all but identifiers and the index.
    sample_weight : array or column name, optional

    Returns
    -------
    DataFrame with a row for each cluster, for -1 if any row is unassigned, and for "all"
        It has `size`, `share` and `distinguished_by`; `NAME_mean`, `NAME_median` and `NAME_std`
        for numbers and times; and `NAME_top` and `NAME_top_share` for categories. A sparse
        vector gives `top_terms`: the elements whose means most exceed the whole's. Missing values
        are skipped. All is exact but the medians, where `medians_from_sample` says so, and the
        shares of a column with over 2,000 levels, which can be too low.

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> shops = pd.DataFrame({"sales": [1, 2, 3, 50, 52], "region": list("NNSSS")})
    >>> table = du.profile(du.KMeans(2, columns="sales").fit(shops), shops)
    >>> table.loc[1, "distinguished_by"]
    'high sales (51 against 21.6); region is S (100% against 60%)'
    """
    if not is_model(model):
        found = inspect(None, as_source(data), 20_000, columns, None, sample_weight, labels=model)
        table = profile_of(found).drop(columns="cluster_name")
        return table.rename(index=dict(enumerate(found.cluster_names)))
    features = require_clusterer(model, "profile")._recipe.width
    size = int(np.clip(_MEDIAN_FLOATS // (features + 10), 5000, 50_000))
    return profile_of(inspect(*own_part(model, data), size, columns, None, sample_weight))
