"""From the `metric` parameter to a fitted `FittedMetric`."""

from typing import Any

import numpy as np

from dunsup.data.encode import UNSEEN
from dunsup.errors import check_choice
from dunsup.kernels.jit import Array
from dunsup.metric import FORMULAS, FittedMetric
from dunsup.pairwise.gower import Gower
from dunsup.prepare.features import Typing
from dunsup.prepare.options import Options
from dunsup.prepare.training import Training


def metric_name(metric: Any) -> str:
    """The canonical name of a metric."""
    if isinstance(metric, Gower):
        return "gower"
    check_choice("metric", metric, [*FORMULAS, "jaccard", "precomputed"])
    return "binary" if metric == "jaccard" else str(metric)


def check_metric(metric: Any, options: Options) -> None:
    """Refuse the shared parameters that have no meaning with a metric."""
    name = metric_name(metric)
    if options.missing == "em" and name != "gower":
        raise ValueError(
            f"missing='em' has no meaning with metric={name!r}. Use metric='gower', which compares rows "
            "on the columns that both have, or KMeans, GaussianMixture or LatentClass."
        )
    senseless = {
        "gower": ["normalize"],
        "binary": ["scale"],
        "precomputed": [
            "columns",
            "exclude",
            "log",
            "clip",
            "one_hot",
            "scale",
            "column_weights",
            "normalize",
        ],
    }
    for parameter in senseless.get(name, ()):
        if getattr(options, parameter) is not getattr(Options, parameter):
            raise ValueError(f"{parameter} has no meaning with metric={name!r}. Leave it out.")


def _gower(metric: Any) -> Gower:
    return metric if isinstance(metric, Gower) else Gower()


def typing_of(metric: Any) -> Typing | None:
    """How a `Training` should read the columns, if the metric takes more than numbers."""
    return _gower(metric).typing if isinstance(metric, Gower) or metric == "gower" else None


def compares_units(metric: Any) -> bool:
    """Whether a column in large units would decide the result."""
    return metric_name(metric) in ("euclidean", "manhattan", "chebyshev")


def fit_metric(metric: Any, training: Training, others: Array | None = None) -> FittedMetric:
    """The metric, frozen on a surveyed training. Gower's ranges also cover the `others` rows."""
    name, recipe = metric_name(metric), training.recipe
    if name != "gower":
        return FittedMetric(name, recipe.shift, recipe.factor)
    low, high = training.moments.low, training.moments.high
    if others is not None and len(others):
        known = np.where(others == UNSEEN, np.nan, others)
        low, high = np.fmin(low, np.fmin.reduce(known)), np.fmax(high, np.fmax.reduce(known))
    factor, weights, asymmetric = _gower(metric).scales(training, low, high)
    shift = np.where(np.isfinite(low) & ~asymmetric, low, 0.0)
    return FittedMetric(name, shift, factor, weights, asymmetric)
