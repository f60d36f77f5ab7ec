"""`compare` two clusterings, `stability` under resampling, and `drift`."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import clone

from dunsup.apply import through
from dunsup.base import Clusterer, estimators_of
from dunsup.data.excerpts import Excerpt
from dunsup.data.inputs import as_source
from dunsup.data.source import Request, as_table
from dunsup.describe import as_html, titles
from dunsup.engine.batch import row_draws
from dunsup.engine.merging import merge_all
from dunsup.engine.rows import Rows
from dunsup.errors import DataError, DunsupWarning, check_count
from dunsup.evaluate.inspection import require_clusterer
from dunsup.evaluate.labellings import Labelling, as_labels, count_pairs, is_model, pair_counts
from dunsup.kernels.jit import Array
from dunsup.monitoring.drifts import Drift
from dunsup.prepare.weights import RawBatch, Weights, count_rows
from dunsup.previous import jaccard
from dunsup.scoring.chain import Chain
from dunsup.steps import chain_of, drift_from, own_part, steps_of, watched

#: `drift` tallies this many rows of each batch, or one in that many.
_WATCHED = 4096, 16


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


def _some_rows(share: float, seed: int, batch: RawBatch) -> list[pa.Table]:
    is_drawn = row_draws(seed, batch.block, batch.start).random(batch.length) < share
    return [as_table(batch.chunk, batch.columns).filter(is_drawn)]


def stability(
    model: Any, data: Any, n_resamples: int = 20, sample_size: int = 3000, random_state: int = 0
) -> pd.Series:
    """Each cluster's mean Jaccard index with its best match in fits to resamples (Hennig 2007).

    From 0.75 a cluster is stable, and under 0.5 it has dissolved. The result has the shape (clusters,).
    The resamples are bootstrap draws from about `sample_size` rows of `data`.

    Parameters
    ----------
    model : fitted clusterer or Pipeline
        A Pipeline must end in a clusterer.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    n_resamples : int, default=20
        How many fits to compare with.
    sample_size : int, default=3000
        About how many rows they draw from.
    random_state : int, default=0
        The seed of the sample.

    Examples
    --------
    >>> import dunsup as du
    >>> rows = [[0.0], [1.0], [20.0], [21.0]] * 20
    >>> du.stability(du.KMeans(2).fit(rows), rows).tolist()
    [1.0, 1.0]
    """
    last, source = require_clusterer(model, "stability"), as_source(data)
    chain, k = chain_of(model, source), len(last.cluster_sizes_)
    passes, reader = Weights(source, None).open(
        replace(chain.request(), columns=chain.columns if source.named else tuple(source.roles))
    )
    count_rows(passes, reader)
    share = check_count("sample_size", sample_size) / max(sum(passes.lengths), 1)
    table = pa.concat_tables(
        Rows(passes, reader).reduce(partial(_some_rows, share, random_state), "Sampling"),
        promote_options="permissive",
    ).combine_chunks()
    sample, random, found = Excerpt(table, source), np.random.default_rng(random_state), []
    labels = model.predict(sample)
    for seed in range(check_count("n_resamples", n_resamples)):
        weights = np.bincount(random.integers(len(table), size=len(table)), minlength=len(table))
        *before, again = steps = [
            clone(each)._as_chosen_by(each) if each is not last else each._with_size(k)
            for each in estimators_of(model)
        ]
        steps[0].set_params(
            columns=list(chain.columns)
            if len(chain.columns) < len(estimators_of(model)[0]._recipe.inputs)
            and source.matrix_entries
            else list(estimators_of(model)[0]._recipe.inputs),
            exclude=None,
        )
        with warnings.catch_warnings(action="ignore", category=DunsupWarning):
            scores = through(before, sample, weights)
            others = (
                again.set_params(random_state=seed)
                .fit(scores, sample_weight=weights)
                .predict(scores)
            )
        counts = np.zeros((k + 1, k + 1))
        np.add.at(counts, (labels, others), weights > 0)
        found.append(
            np.where(counts[:-1, :-1].any(axis=1), jaccard(counts[:-1, :-1]).max(axis=1), np.nan)
        )
    return pd.DataFrame(found).mean().rename("stability").rename_axis("cluster")


def _tallies(chain: Chain, batch: RawBatch) -> Any:
    chain(batch.chunk, found := list[Any]())
    return merge_all(*found)


def _nothing(rows: Any) -> list[Any]:
    return []


def drift(model: Any, data: Any) -> Drift:
    """How far `data` is from the rows that `model` was fitted on, in one pass and without those rows.

    It judges by the size of a change, so a great many rows from the same source raise no alarm. Of a
    large input it tallies a sample of each batch. New levels are counted, whatever `unknown` is.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        A Pipeline may have any number of steps.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.

    Examples
    --------
    >>> import dunsup as du, numpy as np
    >>> miles = np.random.default_rng(0).gamma(9, size=(4000, 2))
    >>> model = du.KMeans(3).fit(miles[:2000])
    >>> du.drift(model, miles[2000:]).drifted, du.drift(model, miles * [1, 1.609]).by_feature.index[0]
    (False, 'x1')
    """
    model, source = own_part(model, data)
    for estimator in estimators_of(model):
        estimator._require_reference("drift")
    steps = watched(model, steps_of(model), *_WATCHED)
    recipe = steps[0].recipe
    steps[0] = replace(
        steps[0],
        recipe=replace(
            recipe,
            unknown="ignore",
            missing="drop" if recipe.missing == "error" else recipe.missing,
        ),
    )
    chain = Chain([*steps[:-1], replace(steps[-1], function=_nothing, outputs=())], source)
    tallies = Rows(*Weights(source, None).open(chain.request())).reduce(
        partial(_tallies, chain), "Checking for drift"
    )
    if not tallies[0][-1][0]:
        raise DataError(f"The data has no rows.{source.why_empty()}")
    found = drift_from(model, tallies)
    assert found
    return found
