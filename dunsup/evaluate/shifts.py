"""`drift`: one pass that sets new rows against those of the fit."""

from dataclasses import replace
from functools import partial
from typing import Any

from dunsup.base import estimators_of
from dunsup.engine.merging import merge_all
from dunsup.engine.rows import Rows
from dunsup.errors import DataError
from dunsup.monitoring.drifts import Drift
from dunsup.prepare.weights import RawBatch, Weights
from dunsup.scoring.chain import Chain
from dunsup.steps import drift_from, own_part, steps_of, watched

#: `drift` tallies this many rows of each batch, or one in that many.
_WATCHED = 4096, 16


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
