"""`compare`: how two clusterings of the same rows agree."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dunsup.clusterers import Clusterer
from dunsup.data.inputs import as_source
from dunsup.data.source import Request
from dunsup.describe import as_html, titles
from dunsup.engine.rows import Rows
from dunsup.errors import DataError
from dunsup.evaluate.labellings import Labelling, as_labels, count_pairs, is_model, pair_counts
from dunsup.kernels.jit import Array
from dunsup.prepare.weights import Weights
from dunsup.previous import jaccard


@dataclass(frozen=True)
class Comparison:
    """How two clusterings of the same rows agree.

    Attributes
    ----------
    table : DataFrame of shape (clusters of a, clusters of b)
        Counts of rows. Unassigned rows are under -1 or NaN, and count in nothing else.
    adjusted_rand : float
        1 for the same clusters, and about 0 for chance.
    by_cluster : DataFrame, by cluster of a
        Its `size`, its best `match` in b, and their `jaccard` index.
    titles : (dict, dict)
        For each side that is a model, from a cluster to what plots call it.
    """

    table: pd.DataFrame
    adjusted_rand: float
    by_cluster: pd.DataFrame
    titles: tuple[dict[int, str], ...] = ({}, {})

    def __repr__(self) -> str:
        return f"Comparison(adjusted_rand={self.adjusted_rand:.4f}, shape={self.table.shape})"

    def _repr_html_(self) -> str:
        return as_html(
            f"The adjusted Rand index is {self.adjusted_rand:.3f}.", self.table, self.by_cluster
        )


def _adjusted_rand(table: Array) -> float:
    """Hubert and Arabie's (1985), from counts, which scikit-learn's does not take."""
    both, first, second, whole = (
        np.sum(x * (x - 1)) for x in (table, table.sum(1), table.sum(0), table.sum())
    )
    chance = first * second / (whole or 1)
    return float((both - chance) / room) if (room := (first + second) / 2 - chance) else 1.0


def _name_of(side: Any, otherwise: str) -> str:
    name = side.name if isinstance(side, pd.Series) else side
    return name if isinstance(name, str) else otherwise


def _titles_of(side: Any) -> dict[int, str]:
    last = side[-1] if hasattr(side, "steps") else side
    return (
        {-1: "unassigned", **dict(enumerate(titles(last)))} if isinstance(last, Clusterer) else {}
    )


def compare(a: Any, b: Any, data: Any = None) -> Comparison:
    """Cross-tabulate two clusterings, in one pass.

    Parameters
    ----------
    a : fitted clusterer or Pipeline, column name, or labels of shape (rows,)
        The clustering on the lines of the table.
    b : the same
        That on its columns.
    data : any input, optional
        Not needed for two arrays.

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> shops = pd.DataFrame({"sales": [1, 2, 3, 50, 52], "region": list("NNNSS")})
    >>> du.compare(du.KMeans(2, columns="sales").fit(shops), "region", shops).adjusted_rand
    1.0
    """
    if not any(is_model(side) or isinstance(side, str) for side in (a, b)):
        counts = pair_counts(as_labels(a), as_labels(b))
    elif data is None:
        raise TypeError("To compare a model or a column, pass the data too.")
    else:
        source = as_source(data)
        sides = [Labelling.of(side, source) for side in (a, b)]
        columns = tuple(dict.fromkeys(sides[0].columns + sides[1].columns))
        width = sum(side.chain.request().width if side.chain else 1 for side in sides)
        passes, reader = Weights(source, None).open(Request(columns, width, 8 * width))
        first, second = (side.placed(passes, reader) for side in sides)
        counts = Rows(passes, reader).reduce(partial(count_pairs, first, second), "Comparing")
    if not counts:
        raise DataError("The data has no rows to compare.")
    names = [_name_of(a, "a"), _name_of(b, "b")]
    pairs = pd.MultiIndex.from_tuples(counts, names=names if names[0] != names[1] else ["a", "b"])
    table = pd.Series(list(counts.values()), pairs).unstack(-1, 0).sort_index().sort_index(axis=1)
    assigned = table.loc[tuple(axis.notna() & ~axis.isin([-1]) for axis in table.axes)]
    if assigned.empty:
        raise DataError("No row has a cluster on both sides.")
    overlap = jaccard(assigned.to_numpy(float))
    best = {
        "size": assigned.sum(axis=1),
        "match": assigned.columns[overlap.argmax(axis=1)],
        "jaccard": overlap.max(axis=1),
    }
    return Comparison(
        table,
        _adjusted_rand(assigned.to_numpy(float)),
        pd.DataFrame(best, assigned.index),
        (_titles_of(a), _titles_of(b)),
    )
