"""`stability`: whether clusters show again in resampled rows."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import clone

from dunsup.apply import through
from dunsup.base import estimators_of
from dunsup.data.excerpts import Excerpt
from dunsup.data.inputs import as_source
from dunsup.data.source import as_table
from dunsup.engine.batch import row_draws
from dunsup.engine.rows import Rows
from dunsup.errors import DunsupWarning, check_count
from dunsup.evaluate.inspection import require_clusterer
from dunsup.prepare.weights import RawBatch, Weights, count_rows
from dunsup.previous import jaccard
from dunsup.steps import chain_of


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
