"""Passes over new data through a fitted recipe, for results that are totals and not rows."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from dunsup.data.source import Source
from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser, Together
from dunsup.engine.rows import Rows
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.prepare.binding import bind
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.sparsity import Sparsity
from dunsup.prepare.weights import Weights
from dunsup.scoring.chain import Step


def scan(
    recipe: Recipe,
    owner: str,
    source: Source,
    summarise: Summariser,
    label: str,
    sample_weight: Any = None,
    sparsity: Sparsity = "never",
) -> Any:
    """One pass over a source's rows, as a fitted recipe cleans them."""
    weights = Weights(source, sample_weight)
    binding = bind(recipe, source, owner, weights.columns, sparsity)
    rows = Rows(*weights.open(binding.request()), binding.batch)
    summary, missing = rows.reduce(Together([summarise, attrgetter("missing")]), label)
    if missing is not None and missing.any() and recipe.missing == "error":
        raise recipe.missing_error(missing)
    return summary


def total_of(step: Step, source: Source, sample_weight: Any) -> tuple[float, float]:
    """The weighted sum of a step's function over the usable rows, and their total weight."""
    summarise = partial(_weighted_total, step.function)
    total, weight = scan(
        step.recipe, step.owner, source, summarise, "Scoring", sample_weight, step.sparsity
    )
    if not weight:
        raise DataError(f"The data has no usable rows to score.{source.why_empty()}")
    return total, weight


def _weighted_total(function: Callable[[Array], Array], batch: Batch) -> tuple[float, float]:
    total = batch.weights @ function(batch.values) if len(batch.values) else 0.0
    return float(total), float(batch.weights.sum())
