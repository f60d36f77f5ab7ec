"""`typical_rows`: a few real rows that show what each cluster is like."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dunsup.data.select import FeatureColumn
from dunsup.errors import check_count
from dunsup.evaluate.inspection import Inspection, inspect, require_clusterer
from dunsup.steps import own_part

_SAMPLE_ROWS = 5000
#: A row is compared with up to this many others of its cluster.
_PEERS = 300


def typical_of(
    found: Inspection, count: int, features: Sequence[FeatureColumn], most: int | None = None
) -> pd.DataFrame:
    """The table for an inspection's clusters, or for the first `most`."""
    metric, chosen = found.estimator._fitted_metric(), []
    order = np.lexsort((found.keys, found.groups))
    points = metric.points(found.values, found.positions)
    for members in np.split(order, np.bincount(found.groups).cumsum()[:-1])[1:][:most]:
        if len(members):
            peers = members[:_PEERS]
            gaps = (
                metric.between(found.values[members], points[peers], 1.0) @ found.own_weights[peers]
            )
            chosen.append(
                members[np.unique(gaps.round(9), return_index=True)[1][:count]]
            )  # without copies
    rows = np.concatenate(chosen)
    index = pd.MultiIndex.from_arrays(
        [found.groups[rows] - 1, found.names[rows]], names=["cluster", "row"]
    )
    return pd.DataFrame({x.name: found.column(x)[rows] for x in features}, index).infer_objects()


def typical_rows(
    model: Any, data: Any, n: int = 3, columns: Any = None, labels: str | None = None
) -> pd.DataFrame:
    """For each cluster, the sampled rows that are on average closest to its others, from one pass.

    Parameters
    ----------
    model : fitted clusterer or Pipeline
        A Pipeline must end in a clusterer.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    n : int, default=3
        The rows for each cluster.
    columns : names or globs, optional
        Those to show. By default, all but identifiers and the index.
    labels : str, optional
        The column that names the rows. By default the index, or else the position.

    Returns
    -------
    DataFrame of shape (up to n * clusters, columns), by cluster and row, the most typical first
        A level that is not among its column's 2,000 commonest shows as missing.

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> shops = pd.DataFrame({"sales": [1, 2, 3, 50, 52, 59]}, list("abcdef"))
    >>> du.typical_rows(du.KMeans(2).fit(shops), shops, 1).index.tolist()
    [(0, 'b'), (1, 'e')]
    """
    require_clusterer(model, "typical_rows")
    check_count("n", n)
    found = inspect(*own_part(model, data), _SAMPLE_ROWS, columns, labels)
    return typical_of(found, n, [*found.numeric, *found.categorical])
