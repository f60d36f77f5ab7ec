"""From any model to the chain that gives its results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dunsup.base import OUTLIER_SCORE, Estimator, estimators_of
from dunsup.data.frames import FrameSource
from dunsup.data.inputs import as_source
from dunsup.data.source import Source
from dunsup.groups.estimator import PerGroup
from dunsup.kernels.jit import Array
from dunsup.monitoring.drifts import Drift, Watch, judged
from dunsup.scoring.chain import Chain, ResultColumns, Step


def _with_more(function: Any, names: Array | None, outliers: Any, rows: Any) -> list[Any]:
    found = function(rows)
    results = list(found) if isinstance(found, tuple) else [found]
    if names is not None:
        results.insert(1, names[results[0]])
    if outliers:
        reference, recipe, oddness, label = outliers
        scores = reference.scores(oddness(rows))
        results += [scores, reference.odd_columns(recipe, rows, scores, label)]
    return results


def steps_of(model: Any, outliers: bool = False, has_names: bool = False) -> list[Step]:
    """The steps that lead from a model's input to the columns that `augment` adds."""
    *before, last = estimators_of(model)
    step, names, more = last._results(), None, None
    outputs = list(step.outputs)
    if has_names or "cluster_names_" in vars(last):
        names = np.array([*last._cluster_names(), None], object)
        outputs.insert(1, ResultColumns("cluster_name", object))
    if outliers:
        more = (
            last._require_reference("outliers=True"),
            last._recipe,
            last._oddness(),
            last._labeller()[0],
        )
        outputs += [OUTLIER_SCORE, ResultColumns("outlier_columns", object)]
    if len(outputs) > len(step.outputs):
        step = replace(
            step, function=partial(_with_more, step.function, names, more), outputs=tuple(outputs)
        )
    return [*(estimator._transformation() for estimator in before), step]


def watched(model: Any, steps: Sequence[Step], least: int, stride: int) -> list[Step]:
    """The steps, of which the first and the last tally drift if the model has a reference."""
    estimators, steps = estimators_of(model), list(steps)
    for j in {0, len(steps) - 1} if all("_reference" in vars(each) for each in estimators) else ():
        own, is_last = estimators[j], j == len(steps) - 1
        label, sizes = own._labeller() if is_last else (None, ())
        watch = Watch(
            own._reference,
            own._recipe,
            j == 0,
            own._oddness() if is_last else None,
            label,
            len(sizes),
            least,
            stride,
        )
        steps[j] = replace(steps[j], watch=watch)
    return steps


def drift_from(model: Any, tallies: Any) -> Drift | None:
    """What a pass of `watched` steps found."""
    if not tallies or tallies[0] is None:
        return None
    watches: Any = [step.watch for step in watched(model, steps_of(model), 0, 1)]
    return judged(watches, tallies, estimators_of(model)[-1]._labeller()[1])


def chain_of(
    model: Any, source: Source, outliers: bool = False, watch: tuple[int, int] | None = None
) -> Chain:
    """For the columns that `augment` adds."""
    if isinstance(model, PerGroup):
        has_names = any(
            "cluster_names_" in vars(each) for each in vars(model).get("models_", {}).values()
        )
        return model._chain(source, partial(steps_of, outliers=outliers, has_names=has_names))
    steps = steps_of(model, outliers)
    return Chain(watched(model, steps, *watch) if watch else steps, source)


def require_in_memory(data: Any, step: Any) -> Any:
    """Data as another library's step takes it."""
    if not isinstance(data, Source) and not as_source(data).lazy and not isinstance(data, str):
        return data
    raise TypeError(
        f"A {type(step).__name__} is not dunsup's, and needs a frame or an array in memory. For lazy input, "
        "use dunsup's own preparation, such as scale=True."
    )


def own_part(model: Any, data: Any) -> tuple[Any, Source]:
    """A Pipeline's steps after any of another library's, and the data with what those give beside it."""
    steps = [step for _, step in getattr(model, "steps", ())]
    foreign = [
        j
        for j, step in enumerate(steps[:-1])
        if not isinstance(step, Estimator | str | None) and not hasattr(step, "steps")
    ]
    if not foreign:
        return model, as_source(data)
    head, tail = model[: foreign[-1] + 1], model[foreign[-1] + 1 :]
    values = head.transform(require_in_memory(data, steps[foreign[-1]]))
    if not isinstance(data, pd.DataFrame) or not isinstance(values, np.ndarray | pd.DataFrame):
        return tail, as_source(values)
    added = values if isinstance(values, pd.DataFrame) else pd.DataFrame(values).add_prefix("x")
    source = FrameSource(data.assign(**{name: column.to_numpy() for name, column in added.items()}))
    source.roles |= {name: "index" for name in added if name not in data}  # no reader's columns
    return tail, source
