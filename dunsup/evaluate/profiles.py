"""`profile`: what each cluster is like, in the columns' own units."""

from typing import Any

import numpy as np
import pandas as pd

from dunsup.data.inputs import as_source
from dunsup.evaluate.distinctions import distinctions, top_terms
from dunsup.evaluate.inspection import Inspection, in_units, inspect, require_clusterer
from dunsup.evaluate.labellings import is_model
from dunsup.prepare.recipe import signed_exp
from dunsup.steps import own_part

#: Medians come from a sample of about this many numbers, within these bounds on its rows.
_MEDIAN_FLOATS, _MEDIAN_ROWS = 1 << 21, (5000, 50_000)


def profile_size(estimator: Any) -> int:
    """The rows that are sampled for a profile."""
    return int(np.clip(_MEDIAN_FLOATS // (estimator._recipe.width + 10), *_MEDIAN_ROWS))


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
    averages = found.moments.means(), found.moments.spreads(), found.medians
    means, spreads, medians = (each[shown].T for each in averages)
    geometric = dict(zip(found.logged, signed_exp(found.log_means[shown].T), strict=True))
    for j, feature in enumerate(found.numeric):
        table[f"{feature.name}_mean"] = in_units(means[j], feature)
        if j in geometric:
            table[f"{feature.name}_geometric_mean"] = geometric[j]
        table[f"{feature.name}_median"] = in_units(medians[j], feature)
        table[f"{feature.name}_std"] = in_units(spreads[j], feature, spread=True)
    for j, feature in enumerate(found.categorical):
        shares = np.column_stack([np.zeros(len(sizes)), found.levels[j].shares])[shown]
        levels = [None, *found.levels[j].levels.to_pylist()]
        table[f"{feature.name}_top"] = [levels[level] for level in shares.argmax(axis=1)]
        table[f"{feature.name}_top_share"] = shares.max(axis=1)
        table |= {f"{feature.name}={level}": own[shown] for level, own in found.levels[j].listed()}
    is_short = np.bincount(found.groups, minlength=clusters + 1) < found.counts
    table["medians_from_sample"] = np.append(is_short, is_short.any())[shown]
    labels = [*(shown[:-1] - 1).tolist(), "all"]
    return pd.DataFrame(table, pd.Index(labels, object, name="cluster"))


def profile(model: Any, data: Any, columns: Any = None, sample_weight: Any = None) -> pd.DataFrame:
    """Describe each cluster, and the whole, in one pass.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, column name, or labels of shape (rows,)
        The clustering to describe.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    columns : names or globs, optional
        Features or not. By default, all but identifiers and the index.
    sample_weight : array of shape (rows,), or column name, optional
        A weight counts as that many repeats of its row.

    Returns
    -------
    DataFrame with a row for each cluster, for -1 if any row is unassigned, and for "all"
        It has `size`, `share` and `distinguished_by`; `NAME_mean`, `NAME_median` and `NAME_std`
        for numbers and times; and `NAME_top`, `NAME_top_share` and a share `NAME=LEVEL` for each of
        up to 12 levels for categories. A column in `log` also has `NAME_geometric_mean`, which is the
        kind of centre that `summary()` shows for it. A sparse vector gives `top_terms`:
        the elements whose means most exceed the whole's. Missing values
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
    size = profile_size(require_clusterer(model, "profile"))
    return profile_of(inspect(*own_part(model, data), size, columns, None, sample_weight))
